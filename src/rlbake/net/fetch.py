"""Brings locked files into the store: in parallel, resumed, retried and verified."""

import datetime
import hashlib
import shutil
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from urllib.parse import quote

from rlbake.base import progress
from rlbake.base.errors import MachineError
from rlbake.model.lock import CondaFile, DebianFile, File, Package
from rlbake.net import http, mirrors
from rlbake.net.index import Index, local_path
from rlbake.store import Store

PARALLEL = 8


class WrongHashError(MachineError):
    """What a host sent is not what the lock names."""


class _Cancelled(Exception):
    pass


def locate(file: File, debian_date: datetime.date | None = None) -> Iterator[str]:
    """Addresses that may hold a locked file, best first."""
    if isinstance(file, DebianFile):
        for mirror in mirrors.debian(file.archive, debian_date or datetime.date.today()):
            yield f"{mirror}/{file.directory}/{quote(file.filename)}"
    elif isinstance(file, CondaFile):
        yield f"{http.adopt_credentials(mirrors.conda_channel())}/{file.subdir}/{quote(file.filename)}"
    elif isinstance(file, Package) and file.url:
        yield file.url
    else:
        yield from Index.default().addresses(file.name, file.filename)


def _transfer(url: str, partial: Path, advance: progress.Advance) -> str:
    """Complete `partial` from `url`, and return its hash."""
    with partial.open("a+b") as file:
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256")
        have = file.tell()
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
        with http.client().stream("GET", url, headers=headers) as response:
            if have and response.status_code == 416:
                return digest.hexdigest()
            response.raise_for_status()
            if have and response.status_code != 206:
                file.truncate(0)
                advance(-have)
                digest = hashlib.sha256()
            for chunk in response.iter_raw():
                file.write(chunk)
                digest.update(chunk)
                advance(len(chunk))
        return digest.hexdigest()


def download(store: Store, url: str, sha256: str | None, advance: progress.Advance = lambda _: None) -> str:
    """Put the file at `url` in the store and return its hash, which must be `sha256` if that is given."""
    key = sha256 or hashlib.sha256(url.encode()).hexdigest()
    with store.exclusive(key):
        if sha256 and store.has(sha256):
            return sha256
        partial = store.directory("partial") / key
        if not sha256:
            partial.unlink(missing_ok=True)  # With no hash to judge it by, an old beginning can't be trusted.
        resumed = partial.stat().st_size if partial.exists() else 0
        advance(resumed)

        def attempt() -> str:
            if source := local_path(url):
                if not source.is_file():
                    raise http.NotFoundError(f"{source} does not exist.", "Check the path.")
                shutil.copyfile(source, partial)
                with partial.open("rb") as file:
                    return hashlib.file_digest(file, "sha256").hexdigest()
            return http.retrying(url, lambda: _transfer(url, partial, advance))

        found = attempt()
        if found != sha256 and resumed:
            advance(-partial.stat().st_size)
            partial.unlink()
            found = attempt()
        if sha256 and found != sha256:
            partial.unlink()
            raise WrongHashError(
                f"{url} has the wrong hash: expected {sha256}, got {found}. It was discarded.",
                "The host or a proxy serves other bytes than were locked. Try another mirror; "
                "if you trust the new file, let its pin move (`rlbake lock --help`).",
            )
        return store.add(partial, found)


def _fetch_one(store: Store, file: File, date: datetime.date | None, advance: progress.Advance) -> None:
    failures: list[MachineError] = []
    for url in locate(file, date):
        try:
            download(store, url, file.sha256, advance)
            return
        except (http.NotFoundError, http.UnreachableError, http.RefusedError, WrongHashError) as error:
            failures.append(error)
    causes = "".join(f"\n  {failure.message}" for failure in failures)
    if failures and not isinstance(failures[0], http.NotFoundError):
        raise type(failures[0])(f"Could not fetch {file.name} {file.version}:{causes}", failures[0].hint)
    upgrade = f"--upgrade-package {file.name}" if isinstance(file, Package) else "--upgrade-system"
    raise http.NotFoundError(
        f"{file.filename} is locked, but is no longer to be found.{causes}",
        "Use a mirror that has it, or `rlbake cache import` an export that does, "
        f"or move the pin with `rlbake lock {upgrade}`.",
    )


def missing(store: Store, files: Iterable[File]) -> list[File]:
    """What has to be downloaded, largest first. Commits and folders are archived, not fetched."""
    wanted = {
        file.sha256: file for file in files if not (isinstance(file, Package) and (file.git or file.path))
    }
    return sorted(
        (file for file in wanted.values() if not store.has(file.sha256)), key=lambda f: -(f.size or 0)
    )


def fetch(store: Store, files: Iterable[File], debian_date: datetime.date | None = None) -> None:
    """Make sure that the store has `files`. If it has, the network is not touched."""
    wanted = missing(store, files)
    if not wanted:
        return
    total = sum(file.size or 0 for file in wanted)
    store.require_room(total, "download the locked files")
    cancelled = threading.Event()
    label = f"Downloading {wanted[0].filename if len(wanted) == 1 else f'{len(wanted)} files'}"
    with progress.meter(label, total) as advance, ThreadPoolExecutor(PARALLEL) as pool:

        def step(size: int) -> None:
            if cancelled.is_set():
                raise _Cancelled
            advance(size)

        try:
            for done in as_completed(
                pool.submit(_fetch_one, store, file, debian_date, step) for file in wanted
            ):
                done.result()
        finally:
            cancelled.set()
            pool.shutdown(cancel_futures=True)
