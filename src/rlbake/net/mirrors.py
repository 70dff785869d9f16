"""Where Debian and conda-forge files are fetched from, by the user's own settings."""

import datetime
import itertools
import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from rlbake.base.errors import InputError
from rlbake.net import http

SNAPSHOT = "https://snapshot.debian.org/archive"
CHANNEL = "conda-forge"
# For hosts that have no Debian mirror of their own. Every file is checked against the lock's hash.
PUBLIC_MIRRORS = (
    "https://mirrors.edge.kernel.org",
    "https://ftp.fau.de",
    "https://mirrors.tuna.tsinghua.edu.cn",
)
APT_SETTINGS = Path("/etc/apt")
_UBUNTUS_OWN = re.compile(r"(ubuntu\.com|canonical\.com|launchpad(content)?\.net|docker\.com)$")


def snapshot(archive: str, date: datetime.date) -> str:
    return f"{SNAPSHOT}/{archive}/{date:%Y%m%d}T000000Z"


def _apt_sources() -> Iterator[tuple[str, str]]:
    """URL and suite of each source that the host's apt uses."""
    from debian.deb822 import Deb822  # Most commands never get here, and start sooner without it.

    for path in (APT_SETTINGS / "sources.list", *sorted(APT_SETTINGS.glob("sources.list.d/*"))):
        text = path.read_text(errors="replace") if path.is_file() and os.access(path, os.R_OK) else ""
        if path.suffix == ".list":
            yield from re.findall(r"(?m)^\s*deb\s+(?:\[[^\]]*\]\s*)?(\S+)\s+(\S+)\s+main\b", text)
        elif path.suffix == ".sources":
            for source in Deb822.iter_paragraphs(text, use_apt_pkg=False):
                if source.get("Enabled") != "no" and "main" in source.get("Components", "").split():
                    yield from itertools.product(
                        source.get("URIs", "").split(), source.get("Suites", "").split()
                    )


def _host_mirror(archive: str) -> str | None:
    """On Debian, apt's mirror. On Ubuntu, the Debian archive that most mirrors keep beside Ubuntu's."""
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return None
    suffix = archive.removeprefix("debian")
    suites = (release.get("VERSION_CODENAME", "") + suffix, "stable" + suffix)
    for address, suite in _apt_sources():
        if listed := re.fullmatch(r"mirror\+file:/*(/.+)", address):
            address = next(iter(re.findall(r"(?m)^http\S+", Path(listed[1]).read_text())), "")
        if not address.startswith("http"):
            continue
        if release["ID"] == "debian" and suite in suites:
            return address
        parent, _, last = address.rstrip("/").rpartition("/")
        host = urlsplit(address).hostname or ""
        # Ubuntu's own servers and its personal archives hold no Debian.
        if last == "ubuntu" and suite == release.get("UBUNTU_CODENAME") and not _UBUNTUS_OWN.search(host):
            return f"{parent}/{archive}"
    return None


def debian_mirrors(archive: str) -> list[str]:
    """Ordinary mirrors of `archive` (debian or debian-security), best first, with their credentials."""
    chosen = os.environ.get("RLBAKE_DEBIAN_MIRROR", "").rstrip("/")
    if archive == "debian-security":
        chosen = os.environ.get("RLBAKE_DEBIAN_SECURITY_MIRROR") or (chosen and f"{chosen}-security")
    if chosen:
        return [chosen]
    own = _host_mirror(archive)
    return [*([own] if own else []), *(f"{mirror}/{archive}" for mirror in PUBLIC_MIRRORS)]


def debian(archive: str, date: datetime.date) -> list[str]:
    """URLs to try in order. A mirror drops a superseded file; the slow snapshot service never does."""
    ordinary = [http.adopt_credentials(mirror).rstrip("/") for mirror in debian_mirrors(archive)]
    return [*ordinary, snapshot(archive, date)]


def _conda_settings() -> dict[str, Any]:
    import yaml

    home = Path.home()
    paths = [Path("/etc/conda/.condarc"), Path("/etc/conda/condarc")]
    paths += [home / name for name in (".config/conda/.condarc", ".conda/.condarc", ".condarc", ".mambarc")]
    paths += [Path(os.environ[name]) for name in ("CONDARC", "MAMBARC") if os.environ.get(name)]
    settings: dict[str, Any] = {}
    for path in filter(Path.is_file, paths):
        try:
            settings |= yaml.safe_load(path.read_bytes()) or {}
        except (yaml.YAMLError, TypeError, ValueError) as error:
            raise InputError(f"{path} cannot be read as conda settings: {error}", "Correct it.") from None
    return settings


def conda_channel() -> str:
    """conda-forge's address, with its credentials, as the user's conda or mamba would find it."""
    settings = _conda_settings()
    mirrors = [
        *(settings.get("mirrored_channels") or {}).get(CHANNEL, ()),
        *(url for url in settings.get("channels") or () if re.fullmatch(rf".+://.+/{CHANNEL}/?", url)),
    ]
    parent = (
        os.environ.get("CONDA_CHANNEL_ALIAS")
        or (settings.get("custom_channels") or {}).get(CHANNEL)
        or (None if mirrors else settings.get("channel_alias"))
    )
    if parent or mirrors:
        return os.path.expandvars(f"{parent.rstrip('/')}/{CHANNEL}" if parent else mirrors[0]).rstrip("/")
    from rattler import Channel

    return str(Channel(CHANNEL).base_url).rstrip("/")
