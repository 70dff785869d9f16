"""One conversation with an OCI registry: logging in, redirects, retries, and what a refusal means."""

import base64
import random
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Self, TypeVar

import httpx

from rlbake.base.errors import MachineError
from rlbake.net.http import proxy_settings, tls_context
from rlbake.oci.reference import DOCKER_HUB, Reference
from rlbake.oci.registry.credentials import Credential, add_certificates, find_credential

T = TypeVar("T")
# A function, so that the body can be sent again after a login or a redirect.
Body = bytes | Callable[[], Iterable[bytes]]

ATTEMPTS = 6
FIRST_PAUSE = 0.5
LONGEST_PAUSE = 60.0
# A registry is silent while it hashes and moves a layer of several gigabytes.
TIMEOUT = httpx.Timeout(300, connect=20)

_PARAMETER = re.compile(r'(\w+)\s*=\s*(?:"([^"]*)"|([^\s,]+))')


class AccessDenied(MachineError):
    """The registry refused the login, or refused this user the operation."""


class Transient(Exception):
    """An attempt failed in a way that the next one may not."""

    def __init__(self, cause: str, pause: float | None = None) -> None:
        super().__init__(cause)
        self.pause = pause


class Session:
    """Safe to share between threads. Credentials go only to the registry and to its token service."""

    def __init__(self, reference: Reference) -> None:
        self.host = reference.host
        address = "registry-1.docker.io" if self.host == DOCKER_HUB else self.host
        self.base = httpx.URL(f"{'http' if reference.plain_http else 'https'}://{address}")
        self._may_drop_tls = reference.on_loopback
        context = tls_context()
        add_certificates(context, self.host)
        with proxy_settings():
            self._client = httpx.Client(
                verify=context,
                timeout=TIMEOUT,
                headers={"User-Agent": "rlbake"},
                trust_env=not reference.on_loopback,  # A proxy cannot reach this machine's loopback.
            )
        self._authorizations: dict[frozenset[str], str] = {}
        self._login_lock = threading.Lock()
        self._stopped = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._client.close()

    def stop(self) -> None:
        """Make transfers in other threads give up at their next step."""
        self._stopped.set()

    def raise_if_stopped(self) -> None:
        if self._stopped.is_set():
            raise MachineError(f"The transfer with {self.host} was cancelled")

    def retrying(self, doing: str, attempt: Callable[[], T]) -> T:
        """Call `attempt` until it gets past rate limits, server errors and cut connections."""
        for number in range(1, ATTEMPTS + 1):
            self.raise_if_stopped()
            try:
                return attempt()
            except httpx.RequestError as error:
                self._refuse_bad_tls(error)
                failure = Transient(str(error) or type(error).__name__)
                if isinstance(error, httpx.ConnectError) and number >= ATTEMPTS // 2:
                    break  # Nothing there at all is more often a typing error than an outage.
            except Transient as error:
                failure = error
            except httpx.InvalidURL:
                raise MachineError(
                    f"{self.host} gave an address that cannot be read, when asked to {doing}",
                    "Check the settings of the registry, and of any proxy in front of it.",
                ) from None
            if (failure.pause or 0) > LONGEST_PAUSE:
                raise MachineError(
                    f"{self.host} asks for a pause of {failure.pause:.0f} s "
                    f"before it will {doing}: {failure}",
                    "Run the command again after that. What was transferred is kept.",
                )
            if number < ATTEMPTS:
                backoff = FIRST_PAUSE * 2 ** (number - 1) * random.uniform(0.75, 1.25)
                self._stopped.wait(backoff if failure.pause is None else failure.pause)
        raise MachineError(
            f"Could not {doing} at {self.host} in {number} attempts: {failure}",
            "Check the address, the network and the registry's status, then run the command again. "
            "What was transferred is kept.",
        )

    @contextmanager
    def open(
        self,
        method: str,
        target: str,
        scopes: Iterable[str],
        headers: Mapping[str, str] | None = None,
        body: Body | None = None,
    ) -> Iterator[httpx.Response]:
        """One attempt at a request, with its answer unread. For use inside `retrying`."""
        wanted = frozenset(scopes)
        logged_in = False
        url = self.base.join(target)
        for _ in range(10):
            at_home = _origin(url) == _origin(self.base)
            authorization = self._authorizations.get(wanted) if at_home else None
            sent = {**(headers or {}), **({"Authorization": authorization} if authorization else {})}
            content = body() if callable(body) else body
            request = self._client.build_request(method, url, headers=sent, content=content)
            try:
                response = self._client.send(request, stream=True)
            except httpx.ConnectError as error:
                # As in Docker, a registry on loopback may speak plain HTTP.
                if not (self._may_drop_tls and url.netloc == self.base.netloc and _is_not_tls(error)):
                    raise
                self.base, url = self.base.copy_with(scheme="http"), url.copy_with(scheme="http")
                continue
            with closing(response):
                if response.has_redirect_location:
                    url = self.locate(response)
                elif response.status_code == 401 and at_home and not logged_in:
                    self._log_in(response.headers.get("WWW-Authenticate", ""), wanted, authorization)
                    logged_in = True
                else:
                    self._raise_if_refused(response, wanted, at_home)
                    yield response
                    return
        raise MachineError(f"{self.host} redirects without end", "Check the registry's proxy settings.")

    def locate(self, response: httpx.Response) -> httpx.URL:
        """The address in an answer's Location header."""
        try:
            url = response.url.join(response.headers["Location"])
        except (KeyError, httpx.InvalidURL):
            raise self.unexpected(response, "say where to continue") from None
        if url.scheme != "https" and self.base.scheme == "https":
            raise MachineError(
                f"{self.host} points to {url.scheme}://{url.host}, which is not encrypted",
                "If the registry stands behind a proxy that ends TLS, have that set X-Forwarded-Proto.",
            )
        return url

    def unexpected(self, response: httpx.Response, doing: str) -> MachineError:
        return MachineError(
            f"{self.host} would not {doing}: {explain(response)}",
            "Check that the address is an OCI registry's, and see the registry's log.",
        )

    @cached_property
    def _credential(self) -> Credential | None:
        return find_credential(self.host)

    def _log_in(self, challenge: str, scopes: frozenset[str], refused: str | None) -> None:
        with self._login_lock:
            if self._authorizations.get(scopes) != refused:
                return  # Another thread has just done it.
            scheme, _, rest = challenge.partition(" ")
            if scheme.lower() == "bearer":
                parameters = {key.lower(): quoted or bare for key, quoted, bare in _PARAMETER.findall(rest)}
                self._authorizations[scopes] = f"Bearer {self._token(parameters, scopes)}"
            elif self._credential:
                self._authorizations[scopes] = _basic(self._credential)
            else:
                raise self._denied(scopes, "it asks for a password")

    def _token(self, challenge: Mapping[str, str], scopes: frozenset[str]) -> str:
        realm = challenge.get("realm", "")
        if not realm.startswith(("https://", f"{self.base.scheme}://")):
            raise MachineError(
                f"{self.host} names a token service that is not on HTTPS, so no password was sent to it",
                "Ask the registry's operator to correct its authentication realm.",
            )
        service = {"service": challenge["service"]} if "service" in challenge else {}
        wanted = sorted(scopes.union(challenge.get("scope", "").split()))
        credential = self._credential
        if credential and credential.is_identity_token:
            form = {"grant_type": "refresh_token", "refresh_token": credential.secret, "client_id": "rlbake"}
            request = self._client.build_request(
                "POST", realm, data=form | service | {"scope": " ".join(wanted)}
            )
        else:
            url = httpx.URL(realm).copy_merge_params({**service, "scope": wanted})
            headers = {"Authorization": _basic(credential)} if credential else {}
            request = self._client.build_request("GET", url, headers=headers)
        # The client follows no redirect, so the secret goes to the realm alone.
        response = self._client.send(request)
        _raise_if_busy(response)
        if response.is_client_error:
            raise self._denied(scopes, f"its token service answers {response.status_code}")
        try:
            document = response.json()
            token = document.get("token") or document["access_token"]
            if re.fullmatch(r"[!-~]+", token):
                return str(token)
        except (ValueError, KeyError, AttributeError, TypeError):
            pass
        raise MachineError(
            f"The token service of {self.host} answers {response.status_code} with no token",
            "Check that `docker login` works for this registry.",
        )

    def _raise_if_refused(self, response: httpx.Response, scopes: frozenset[str], at_home: bool) -> None:
        _raise_if_busy(response)
        if response.status_code not in (401, 403):
            return
        if not at_home:
            raise MachineError(
                f"{self.host} sent the request on to {response.url.host}, which answers {explain(response)}",
                f"The login for {self.host} is never sent to another host. Check the registry's storage.",
            )
        raise self._denied(scopes, explain(response))

    def _denied(self, scopes: frozenset[str], cause: str) -> AccessDenied:
        action = "push to" if any(scope.endswith("push") for scope in scopes) else "pull from"
        names = ", ".join(sorted(scope.split(":")[1] for scope in scopes))
        if self._credential is None:
            return AccessDenied(
                f"{self.host} needs a login to {action} {names} ({cause}), and Docker holds none for it",
                f"Run `docker login {self.host}`.",
            )
        return AccessDenied(
            f"{self.host} refused the login to {action} {names} ({cause})",
            f"Run `docker login {self.host}` again, and check the name and this account's rights to it.",
        )

    def _refuse_bad_tls(self, error: httpx.RequestError) -> None:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise MachineError(
                f"The certificate of {self.host} is not trusted: {error}",
                f"Put its authority in ~/.docker/certs.d/{self.host}/ca.crt, or name it in SSL_CERT_FILE.",
            ) from error
        if _is_not_tls(error):
            raise MachineError(
                f"{self.host} does not speak HTTPS",
                f"If it is meant to be unencrypted, write its address as http://{self.host}.",
            ) from error


def explain(response: httpx.Response) -> str:
    """The status, with the registry's own words for it where it gives any."""
    status = f"{response.status_code} {response.reason_phrase}".strip()
    try:
        response.read()
        said = "; ".join(str(error.get("message") or error["code"]) for error in response.json()["errors"])
    except (httpx.HTTPError, httpx.StreamError, ValueError, KeyError, TypeError, AttributeError):
        return status
    sent = response.request.headers.get("Authorization", "").partition(" ")[2]
    said = said.replace(sent, "****") if sent else said
    return f"{status}: {''.join(filter(str.isprintable, said))[:300]}"


def _raise_if_busy(response: httpx.Response) -> None:
    if response.status_code in (408, 429) or (response.is_server_error and response.status_code != 501):
        raise Transient(explain(response), _retry_after(response.headers.get("Retry-After", "")))


def _retry_after(value: str) -> float | None:
    if value.isdecimal():
        return float(value)
    try:
        return max(0.0, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    except (ValueError, TypeError):
        return None


def _basic(credential: Credential) -> str:
    return "Basic " + base64.b64encode(f"{credential.username}:{credential.secret}".encode()).decode()


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _is_not_tls(error: httpx.RequestError) -> bool:
    return bool(re.search("WRONG_VERSION_NUMBER|RECORD_LAYER_FAILURE|record layer failure", str(error)))
