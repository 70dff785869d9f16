"""The cache: files named by their SHA-256, and records of what was made from what.

    blobs/ab/abcd...      downloads, built wheels and layers; read-only
    records/KIND/KEY.json a result, under the hash of its inputs
    records/KIND/KEY      the same for a large table (see plain.py)
    partial/              downloads that can be resumed
    scratch/              work in progress, removed once its process has gone
    locks/                one lock file for each thing being made
    users/                which processes are at work (see prune_lock.py)

A file enters `blobs/` by rename, so it is whole or absent whenever the process dies or the
power fails. A record carries a checksum, so a damaged one counts as absent.
"""

import contextlib
import errno
import fcntl
import hashlib
import json
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from rlbake.base import cancellation
from rlbake.base.errors import MachineError
from rlbake.base.files import flush_to_disk, naming, sha256_of, write_text
from rlbake.base.progress import say
from rlbake.store import prune_lock

_MARK = ".rlbake-cache"
_SHARED = stat.S_ISGID | stat.S_IWGRP
_MARK_TEXT = '{"format": 1}\n'


def key_of(*inputs: Any) -> str:
    """A record's key: the hash of everything (as JSON) that the result depends on."""
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()


def _seal(sha256: str, size: int) -> int:
    # A verified blob gets a modification time derived from its hash and size. Writing to it,
    # cutting it short or swapping it breaks the seal, so gigabytes need not be hashed on each use.
    return 10**9 + (int(sha256[:8], 16) + size) % 10**8


def _try_to_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@dataclass(frozen=True)
class Store:
    root: Path

    def __post_init__(self) -> None:
        # Marked before anything else is put there. A read-only cache still serves.
        with contextlib.suppress(OSError):
            self.root.mkdir(parents=True, exist_ok=True)
            with (self.root / _MARK).open("x") as mark:
                mark.write(_MARK_TEXT)

    @classmethod
    def default(cls) -> "Store":
        shared = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        root = Path(os.path.expanduser(os.environ.get("RLBAKE_CACHE") or shared / "rlbake")).absolute()
        # RLBAKE_CACHE may name a whole disk, whose own `scratch` must never be swept.
        named = root
        while root.is_dir() and any(root.iterdir()) and not (root / _MARK).exists():
            root /= "rlbake"
        existing = root if root.is_dir() else named
        if existing.is_dir() and existing.stat().st_mode & _SHARED == _SHARED:
            # Other programs write here too (uv, rattler, the locked Python), and only the umask reaches them.
            os.umask(os.umask(0o077) & ~stat.S_IRWXG)
        return cls(root)

    def directory(self, name: str) -> Path:
        """A folder of the cache, made if need be."""
        path = self.root / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    def path(self, sha256: str) -> Path:
        return self.root / "blobs" / sha256[:2] / sha256

    def has(self, sha256: str, *, rehash: bool = False) -> bool:
        """Whether the blob is here and sound. A damaged one is removed, to be made again."""
        path = self.path(sha256)
        with prune_lock.using(self.root):
            try:
                status = path.stat()
                sealed = status.st_mtime == _seal(sha256, status.st_size)
                if (rehash or not sealed) and sha256_of(path) != sha256:
                    path.unlink()
                    return False
            except FileNotFoundError:
                return False
            # The access time tells `cache prune` what is in use. A read-only cache still serves.
            with contextlib.suppress(OSError):
                os.utime(path, (time.time(), _seal(sha256, status.st_size)))
        return True

    def heal(self, hashes: Iterable[str]) -> bool:
        """Delete blobs whose content no longer matches their hash. Says whether there were any."""
        rotten = [sha256 for sha256 in hashes if self.has(sha256) and not self.has(sha256, rehash=True)]
        if rotten:
            say(f"{len(rotten)} of the cache's files had been damaged, and will be made again.")
        return bool(rotten)

    def add(self, file: Path, sha256: str | None = None) -> str:
        """Move `file` into the store. Pass `sha256` only if it was computed from these very bytes."""
        sha256 = sha256 or sha256_of(file)
        target = self.path(sha256)
        target.parent.mkdir(parents=True, exist_ok=True)
        file.chmod(0o444)
        flush_to_disk(file)
        with prune_lock.using(self.root):
            os.utime(file, (time.time(), _seal(sha256, file.stat().st_size)))
            try:
                os.replace(file, target)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                with self.scratch() as folder:
                    flush_to_disk(copy := Path(shutil.copy2(file, folder)))
                    os.replace(copy, target)
                file.unlink()
        return sha256

    def add_bytes(self, data: bytes) -> str:
        sha256 = hashlib.sha256(data).hexdigest()
        if not self.has(sha256):
            with self.scratch() as folder:
                (folder / "blob").write_bytes(data)
                self.add(folder / "blob", sha256)
        return sha256

    def _record_path(self, kind: str, key: str) -> Path:
        return self.root / "records" / kind / f"{key}.json"

    def has_record(self, kind: str, key: str) -> bool:
        """A quick guess: `record` may still find it damaged."""
        return self._record_path(kind, key).exists()

    def record(self, kind: str, key: str) -> dict[str, Any] | None:
        """What `remember` stored, or None if it is absent or damaged."""
        try:
            stored = json.loads(self._record_path(kind, key).read_bytes())
            value: dict[str, Any] = stored["value"]
            return value if stored["check"] == key_of(key, value) else None
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def remember(self, kind: str, key: str, value: dict[str, Any]) -> None:
        stored = {"value": value, "check": key_of(key, value)}
        write_text(self._record_path(kind, key), json.dumps(stored), durable=False)

    def say_once(self, notice: str) -> None:
        """For what is true of this machine every time. Others may share the cache."""
        key = key_of(notice, os.uname().nodename, os.getuid())
        if self.record("notice", key) is None:
            say(notice)
            with contextlib.suppress(OSError):  # A read-only cache still serves.
                self.remember("notice", key, {})

    @contextlib.contextmanager
    def exclusive(self, key: str) -> Iterator[None]:
        """Wait until no other process or thread is making `key`."""
        with (self.directory("locks") / key).open("a") as file:
            while not _try_to_lock(file):
                cancellation.sleep(0.05)  # A blocking lock would make Ctrl-C wait for the other process.
            yield

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder on the cache's disk, removed afterwards, or by `sweep` if the process is killed."""
        folder = Path(tempfile.mkdtemp(dir=self.directory("scratch")))
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            with naming(folder):
                yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            os.close(descriptor)

    def sweep(self) -> None:
        """Remove the scratch folders of processes that have gone."""
        for folder in self.directory("scratch").iterdir():
            with contextlib.suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                try:
                    # An empty folder may be one that its owner is just about to lock.
                    if any(folder.iterdir()) or time.time() - folder.stat().st_mtime > 60:
                        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        shutil.rmtree(folder)
                finally:
                    os.close(descriptor)

    def require_room(self, size: int, purpose: str) -> None:
        """Refuse to start work that will not fit."""
        free = shutil.disk_usage(self.directory("")).free
        if size > free:
            raise MachineError(
                f"The disk is too full to {purpose}: that needs {size / 1e9:.2f} GB "
                f"and {self.root} has {free / 1e9:.2f} GB free.",
                "Free some room (`rlbake cache prune`) or point RLBAKE_CACHE at a larger disk.",
            )
