"""Where Debian and conda-forge files are fetched from, by the user's own settings."""

import datetime
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from rlbake.base.errors import InputError
from rlbake.net import http

SNAPSHOT = "https://snapshot.debian.org/archive"
CHANNEL = "conda-forge"


def snapshot(archive: str, date: datetime.date) -> str:
    return f"{SNAPSHOT}/{archive}/{date:%Y%m%d}T000000Z"


def _apt_sources() -> Iterator[tuple[str, str]]:
    """Address and suite of each source that the host's apt uses."""
    for path in (Path("/etc/apt/sources.list"), *sorted(Path("/etc/apt/sources.list.d").glob("*"))):
        text = path.read_text(errors="replace") if path.is_file() and os.access(path, os.R_OK) else ""
        if path.suffix == ".list":
            yield from re.findall(r"(?m)^\s*deb\s+(?:\[[^\]]*\]\s*)?(\S+)\s+(\S+)\s+main\b", text)
        elif path.suffix == ".sources":
            for stanza in re.split(r"\n\s*\n", text):
                fields = {key.lower(): value.split() for key, value in re.findall(r"(?m)^(\w+):(.*)", stanza)}
                if fields.get("enabled") != ["no"] and "main" in fields.get("components", ()):
                    yield from (
                        (uri, suite) for uri in fields.get("uris", ()) for suite in fields.get("suites", ())
                    )


def _host_mirror(archive: str) -> str | None:
    release = Path("/etc/os-release")
    facts = dict(re.findall(r'(?m)^(\w+)="?([^"\n]*)', release.read_text())) if release.is_file() else {}
    if facts.get("ID") != "debian":
        return None
    suffix = archive.removeprefix("debian")
    suites = (facts.get("VERSION_CODENAME", "") + suffix, "stable" + suffix)
    for address, suite in _apt_sources():
        if listed := re.fullmatch(r"mirror\+file:/*(/.+)", address):
            address = next(iter(re.findall(r"(?m)^http\S+", Path(listed[1]).read_text())), "")
        if suite in suites and address.startswith("http"):
            return address
    return None


def debian_mirror(archive: str) -> str | None:
    """The user's mirror of `archive` (debian or debian-security), with its credentials, if they have one."""
    main = os.environ.get("RLBAKE_DEBIAN_MIRROR", "").rstrip("/")
    if archive == "debian":
        return main or _host_mirror(archive)
    beside = f"{main}-security" if main else None
    return os.environ.get("RLBAKE_DEBIAN_SECURITY_MIRROR") or beside or _host_mirror(archive)


def debian(archive: str, date: datetime.date) -> list[str]:
    """Addresses to try in order. A mirror drops a superseded file; the snapshot service never does."""
    mirror = debian_mirror(archive)
    return [*([http.adopt_credentials(mirror).rstrip("/")] if mirror else []), snapshot(archive, date)]


def _conda_settings() -> dict[str, Any]:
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
