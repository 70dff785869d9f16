"""Image references, read by Docker's rules: `host[:port]/path[:tag][@sha256:...]`."""

import ipaddress
import re
from dataclasses import dataclass, replace
from typing import Self

from rlbake.base.errors import InputError

DOCKER_HUB = "docker.io"

_LABEL = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
_HOST = re.compile(rf"(?:{_LABEL}(?:\.{_LABEL})*|\[[0-9a-f:]+\])(?::(?P<port>[0-9]{{1,5}}))?")
_COMPONENT = re.compile(r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*")
TAG = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
DIGEST = re.compile(r"sha256:[0-9a-f]{64}")


@dataclass(frozen=True)
class Reference:
    """Where an image is. With both a tag and a digest, the digest decides."""

    host: str
    repository: str
    tag: str | None = None
    digest: str | None = None
    # Asked for with an `http://` prefix. A registry on loopback needs none.
    plain_http: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        rest = text.strip().removeprefix("docker://").removeprefix("https://")
        plain_http = rest.startswith("http://")
        rest, at, digest = rest.removeprefix("http://").partition("@")
        if at and not digest.startswith("sha256:"):
            # What precedes the @ may be a password, so the text is not echoed.
            raise InputError(
                "An image reference may have only a sha256 digest after an @",
                "Credentials come from `docker login`, never from the address.",
            )
        first, slash, path = rest.partition("/")
        host, path = (first.lower(), path) if slash and names_a_host(first) else (DOCKER_HUB, rest)
        host = DOCKER_HUB if host in ("index.docker.io", "registry-1.docker.io") else host
        path, colon, tag = path.partition(":")
        if host == DOCKER_HUB and "/" not in path:
            path = f"library/{path}"

        match = _HOST.fullmatch(host)
        if not match or int(match["port"] or 0) > 65535:
            problem = f"'{host}' is not a host name with an optional port"
        elif not all(_COMPONENT.fullmatch(part) for part in path.split("/")):
            problem = "a repository's name is made of lower-case letters, digits and . _ - /"
        elif colon and not TAG.fullmatch(tag):
            problem = "a tag is made of up to 128 letters, digits and . _ -"
        elif at and not DIGEST.fullmatch(digest):
            problem = "a digest is sha256: and 64 hexadecimal digits"
        else:
            return cls(host, path, tag or None, digest or None, plain_http)
        raise InputError(
            f"'{text}' is not an image reference: {problem}",
            "Write it as registry.example.com/team/image:tag.",
        )

    @property
    def name(self) -> str:
        return f"{self.host}/{self.repository}"

    @property
    def selector(self) -> str:
        """What the registry is asked for."""
        return self.digest or self.tag or "latest"

    @property
    def on_loopback(self) -> bool:
        name = re.sub(r":[0-9]+$", "", self.host).strip("[]")
        try:
            return ipaddress.ip_address(name).is_loopback
        except ValueError:
            return name == "localhost"

    def tagged(self, tag: str) -> Self:
        return replace(self, tag=tag, digest=None)

    def pinned(self, digest: str) -> Self:
        return replace(self, tag=None, digest=digest)

    def __str__(self) -> str:
        return self.name + (f":{self.tag}" if self.tag else "") + (f"@{self.digest}" if self.digest else "")


def names_a_host(component: str) -> bool:
    """Whether the first part of a reference is a registry, as opposed to an account on Docker Hub."""
    return "." in component or ":" in component or component == "localhost"
