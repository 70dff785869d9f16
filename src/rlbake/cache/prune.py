"""Remove from the cache what is no longer needed, without pulling anything from under a running command."""

import contextlib
import fcntl
import math
import shutil
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from rlbake.build import layers
from rlbake.cache import contents
from rlbake.packages import wheels
from rlbake.store import Store, prune_lock

# Made again on demand, and used without being marked, so removed only when nothing else runs.
# "homes" holds the compiler caches that `rlbake run` keeps.
_TOOL_FOLDERS = ("conda", "pythons", "homes")
_DAY = 86_400


@dataclass(frozen=True)
class Pruned:
    files: int
    size: int
    spared: int
    """Bytes that would have gone, had a running command not been using them."""


def compiled_wheels(store: Store) -> set[str]:
    """These can take hours to make again."""
    return {r["sha256"] for _, r in contents.records(store, wheels.RECORD_KIND) if r.get("compiled")}


def prune(
    store: Store, keep: Collection[str], *, keep_days: float = 0, tools: bool = False, dry_run: bool = False
) -> Pruned:
    """Remove the blobs outside `keep` that were not used in the last `keep_days`, and unfinished work."""
    cutoff = time.time() - keep_days * _DAY if keep_days else math.inf
    with prune_lock.alone(store.root) as busy_since:
        unwanted = [blob for blob in contents.blobs(store) if blob.sha256 not in keep and blob.used < cutoff]
        idle = [blob for blob in unwanted if busy_since is None or blob.used < busy_since]
        folders = [store.root / name for name in _TOOL_FOLDERS if tools and busy_since is None]
        files, size = len(idle), sum(blob.size for blob in idle)
        spared = sum(blob.size for blob in unwanted) - size
        folders += _analysis_records(store) if folders else []
        size += sum(map(contents.folder_size, folders))
        for partial in _abandoned_downloads(store, keep):
            files, size = files + 1, size + partial.stat().st_size
            if not dry_run:
                partial.unlink()
        if dry_run:
            return Pruned(files, size, spared)
        for blob in idle:
            store.path(blob.sha256).unlink(missing_ok=True)
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
        _forget_what_has_gone(store)

    _remove_layouts(store, {blob.sha256 for blob in idle})
    scratch = contents.folder_size(store.root / "scratch")
    store.sweep()
    return Pruned(files, size + max(scratch - contents.folder_size(store.root / "scratch"), 0), spared)


def _analysis_records(store: Store) -> list[Path]:
    """All records but those of wheels and layers, which go when their blobs do."""
    with_blobs = (wheels.RECORD_KIND, layers.RECORD_KIND)
    return [folder for folder in store.root.glob("records/*/") if folder.name not in with_blobs]


def _abandoned_downloads(store: Store, keep: Collection[str]) -> Iterator[Path]:
    """Each is yielded with its download's lock held."""
    for path in sorted(store.root.glob("partial/*")):
        if path.name not in keep:
            with (
                (store.directory("locks") / path.name).open("a") as lock,
                contextlib.suppress(BlockingIOError),
            ):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if path.is_file():
                    yield path


def _forget_what_has_gone(store: Store) -> None:
    for kind in (wheels.RECORD_KIND, layers.RECORD_KIND):
        for path, record in contents.records(store, kind):
            if not record or not store.path(record["sha256"]).exists():
                path.unlink(missing_ok=True)


def _remove_layouts(store: Store, removed: set[str]) -> None:
    """A layout in the cache links to its layers, and would keep their bytes on the disk."""
    for layout in store.root.glob("images/*/"):
        with store.exclusive(f"layout-{layout.name}"):
            held = removed & {path.name for path in layout.glob("blobs/sha256/*")}
            if any(not store.path(sha256).exists() for sha256 in held):
                shutil.rmtree(layout, ignore_errors=True)
