"""Lets `cache prune` run beside a build: it can tell since when live processes have been using the cache.

A process marks each blob that it relies on with the current time, so whatever is older than the oldest live
process is free to go. The kernel drops a process's locks when it dies, however it dies.
"""

import contextlib
import fcntl
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

_MOST_CACHES = 8
_held: dict[Path, int] = {}
_mutex = threading.Lock()


def _locked(path: Path, mode: int) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, mode)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


@contextlib.contextmanager
def using(root: Path) -> Iterator[None]:
    """Hold off a prune while a blob is looked at and marked."""
    with contextlib.ExitStack() as stack:
        # A read-only cache still serves, and nobody can prune it through this mount.
        with contextlib.suppress(OSError):
            stack.callback(os.close, _locked(root / "users" / "gate", fcntl.LOCK_SH))
            with _mutex:
                if root not in _held:
                    _held[root] = _locked(root / "users" / str(int(time.time())), fcntl.LOCK_SH)
                if len(_held) > _MOST_CACHES:
                    os.close(_held.pop(next(iter(_held))))
        yield


@contextlib.contextmanager
def alone(root: Path) -> Iterator[int | None]:
    """Keep others from marking blobs. Yields when the oldest live process first did, if there is one."""
    gate = _locked(root / "users" / "gate", fcntl.LOCK_EX)
    try:
        live = []
        for path in (root / "users").glob("[0-9]*"):
            try:
                os.close(_locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB))
                path.unlink()
            except (BlockingIOError, PermissionError):
                live.append(int(path.name))
        yield min(live, default=None)
    finally:
        os.close(gate)
