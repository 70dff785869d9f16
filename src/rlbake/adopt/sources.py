"""Turns a checkout, a git line or a file's URL into a variant's source."""

import re
import subprocess
from pathlib import Path
from urllib.parse import urlsplit, urlunsplit

from rlbake.adopt.checkout import is_project
from rlbake.base import programs
from rlbake.base.errors import MachineError
from rlbake.doctor.evidence import Source
from rlbake.net import http
from rlbake.net.fetch import download
from rlbake.store import Store


class NotCarried(Exception):
    """Its text says why, and names no URL."""


def table(source: Source, store: Store) -> dict[str, str]:
    """The `[sources.NAME]` table."""
    if source.kind == "path":
        directory = Path(source.location)
        if directory.is_absolute() and is_project(directory):
            return {"path": str(directory.resolve())}
        wheel = source.location.endswith(".whl")
        raise NotCarried("it came from a local wheel" if wheel else "its directory is not on this machine")
    within = {"subdirectory": source.subdirectory} if source.subdirectory else {}
    address = _public(source.location)
    if source.kind == "git":
        return {"git": address, "commit": _commit(source)} | within
    try:
        sha256 = source.sha256 if re.fullmatch("[0-9a-f]{64}", source.sha256) else None
        return {
            "url": address,
            "sha256": sha256 or download(store, http.adopt_credentials(source.location), None),
        } | within
    except MachineError:
        raise NotCarried("its URL gives no hash, and the file could not be fetched to take one") from None


def _public(address: str) -> str:
    """The address without its login. The variant is committed, and its lock goes into the image."""
    try:
        parts = urlsplit(address)
    except ValueError:
        raise NotCarried("its URL is malformed") from None
    if parts.query:
        raise NotCarried("its URL has a query, which may be a credential")
    if parts.scheme.lower() not in ("http", "https", "ssh", "file"):
        raise NotCarried("its URL is not http, https, ssh or file")
    login = "git@" if parts.scheme == "ssh" and parts.netloc.startswith("git@") else ""
    host = login + parts.netloc.rpartition("@")[2]
    return f"file://{parts.path}" if parts.scheme == "file" else urlunsplit(parts._replace(netloc=host))


def require_reachable(source: Source) -> None:
    """Repositories that a paper points at get deleted, and a commit id alone does not show that."""
    _public(source.location)
    _list_remote(source, "HEAD")


def _list_remote(source: Source, *names: str) -> str:
    try:
        listed = programs.git(Path(), "ls-remote", "--", source.location, *names, timeout=60)
        listed.check_returncode()
    except (MachineError, subprocess.SubprocessError):
        raise NotCarried("its git repository could not be reached") from None
    return listed.stdout.decode(errors="replace")


def _commit(source: Source) -> str:
    revision = source.revision or "HEAD"
    if re.fullmatch("[0-9a-fA-F]{40}", revision):
        return revision.lower()
    if re.fullmatch("[0-9a-fA-F]{7,39}", revision):
        raise NotCarried(f"a source needs all 40 digits of the commit {revision.lower()}")
    rows = (row.partition("\t") for row in _list_remote(source, revision, f"{revision}^{{}}").splitlines())
    commits = {name: commit for commit, _, name in rows}
    # git's own order. An annotated tag is listed twice, and the row with ^{} has its commit.
    for name in (revision, f"refs/tags/{revision}^{{}}", f"refs/tags/{revision}", f"refs/heads/{revision}"):
        if name in commits:
            return commits[name]
    raise NotCarried("its repository has no such branch or tag")
