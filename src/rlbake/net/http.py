"""HTTP with the user's proxy, CA and credential settings, and with retries."""

import base64
import contextlib
import functools
import netrc
import os
import re
import ssl
import threading
import time
from collections.abc import Callable, Generator, Iterator
from typing import TypeVar

import certifi
import httpx

from rlbake.base.errors import InputError, MachineError

T = TypeVar("T")
ATTEMPTS = 5
_CA_FILES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "CONDA_SSL_VERIFY")
_Origin = tuple[str, str, int | None]
_authorizations: dict[_Origin, str] = {}
_making_client = threading.Lock()


class UnreachableError(MachineError):
    """A host gave no usable answer."""


class NotFoundError(MachineError):
    """A host answered that it has no such file."""


class RefusedError(MachineError):
    """A host wants other credentials."""


def _origin(url: httpx.URL) -> _Origin:
    return url.scheme, url.host, url.port


def _basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def adopt_credentials(address: str, user: str = "", password: str = "") -> str:
    """`address` without its credentials, which from now on go with requests to its host and to no other."""
    try:
        url = httpx.URL(address)
    except httpx.InvalidURL:
        # The parser's own message quotes the part that it could not read, which may be the password.
        raise InputError(
            f"{address} is not a valid address.",
            "In a password, write '/' as %2F, '#' as %23 and '?' as %3F.",
        ) from None
    user, password = url.username or user, url.password or password
    if user or password:
        _authorizations[_origin(url)] = _basic(user, password)
    return str(url.copy_with(username=None, password=None)) if url.userinfo else address


class _UserCredentials(httpx.Auth):
    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        authorization = _authorizations.get(_origin(request.url))
        if authorization is None:
            with contextlib.suppress(OSError, netrc.NetrcParseError):
                if entry := netrc.netrc(os.environ.get("NETRC")).authenticators(request.url.host):
                    authorization = _basic(entry[0], entry[2])
        if authorization:
            request.headers.setdefault("Authorization", authorization)
        yield request


def tls_context() -> ssl.SSLContext:
    """Trusts the system's authorities, and any bundle that the user gave uv, pip, curl or conda."""
    context = ssl.create_default_context()
    bundles = {path for name in _CA_FILES if os.path.isfile(path := os.environ.get(name, ""))}
    try:
        for bundle in bundles or {certifi.where()}:
            context.load_verify_locations(bundle)
        if identity := os.environ.get("SSL_CLIENT_CERT"):
            context.load_cert_chain(identity)
    except ssl.SSLError as error:
        names = ", ".join(name for name in (*_CA_FILES, "SSL_CLIENT_CERT") if name in os.environ)
        raise InputError(f"A certificate file cannot be used: {error}", f"Check {names}.") from None
    return context


@contextlib.contextmanager
def proxy_settings() -> Iterator[None]:
    """Make a client in here. httpx cannot read an IPv6 range in NO_PROXY, as clusters often set."""
    given = {name: os.environ[name] for name in ("NO_PROXY", "no_proxy") if name in os.environ}
    for name, hosts in given.items():
        os.environ[name] = ",".join(host for host in hosts.split(",") if not re.search(r":.*:.*/|\[", host))
    try:
        yield
    except (httpx.InvalidURL, ValueError):
        raise InputError(
            "The proxy settings cannot be read.", "Check HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY."
        ) from None
    finally:
        os.environ.update(given)


@functools.cache
def _client() -> httpx.Client:
    patience = os.environ.get("UV_HTTP_TIMEOUT", "")
    with proxy_settings():
        return httpx.Client(
            verify=tls_context(),
            auth=_UserCredentials(),
            follow_redirects=True,
            timeout=httpx.Timeout(int(patience) if patience.isdigit() else 120, connect=15, pool=None),
            headers={"User-Agent": "rlbake"},
        )


def client() -> httpx.Client:
    """The process's one client. It is safe in threads; do not close it."""
    with _making_client:
        return _client()


def _pause(error: httpx.HTTPError, attempt: int) -> float | None:
    """Seconds to wait before trying again, or None if that cannot help."""
    if isinstance(error, httpx.HTTPStatusError):
        status = error.response.status_code
        if status not in (408, 425, 429) and status < 500:
            return None
        if (asked := error.response.headers.get("Retry-After", "")).isdigit():
            return min(int(asked), 60)
    elif not isinstance(error, httpx.TransportError) or "CERTIFICATE_VERIFY_FAILED" in str(error):
        return None
    elif isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError) and attempt >= 1:
        return None  # A host that a firewall hides should cost seconds, not minutes.
    return 0.25 * 2.0**attempt


def _explained(error: httpx.HTTPError, url: str) -> MachineError:
    if isinstance(error, httpx.HTTPStatusError):
        status = error.response.status_code
        message = f"{url} answered {status} {error.response.reason_phrase}."
        if status in (404, 410):
            return NotFoundError(message, "Check the address.")
        if status in (401, 403):
            return RefusedError(
                message, "Check the credentials in your uv or conda settings, or in ~/.netrc."
            )
        return UnreachableError(message, "Try again later. Finished downloads are kept.")
    hint = "Check the network, proxy and mirror settings (docs/mirrors.md). Finished downloads are kept."
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        hint = "If a proxy signs your traffic, set SSL_CERT_FILE to a bundle that holds its authority."
    return UnreachableError(f"Cannot fetch {url}: {str(error) or type(error).__name__}", hint)


def retrying(url: str, action: Callable[[], T]) -> T:
    """Run `action`, which requests `url` and calls `raise_for_status`, again after passing faults."""
    attempt = 0
    while True:
        try:
            return action()
        except httpx.InvalidURL:
            raise InputError(f"{url} is not a valid address.", "Correct it.") from None
        except httpx.HTTPError as error:
            pause = _pause(error, attempt)
            attempt += 1
            if pause is None or attempt == ATTEMPTS:
                raise _explained(error, url) from None
            time.sleep(pause)


def get(url: str, headers: dict[str, str] | None = None) -> httpx.Response:
    """A whole, successful response."""
    return retrying(url, lambda: client().get(url, headers=headers).raise_for_status())
