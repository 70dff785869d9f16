"""Caches that already hold some of what `tiny` needs, so that a test can start from there and do damage."""

import os
import shutil
from pathlib import Path

from rlbake.build.layers import RECORD_KIND, LayerMaker, layer_key
from rlbake.model.plan import make_plan
from rlbake.store import Store
from rlbake.workspace import SHIPPED, Workspace


def _link(source: Store, target: Store, sha256: str) -> None:
    if source.has(sha256) and not target.has(sha256):
        target.path(sha256).parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(source.path(sha256), target.path(sha256))
        except OSError:
            shutil.copy2(source.path(sha256), target.path(sha256))


def cache_with_downloads(source: Path, folder: Path) -> Store:
    """Every file that `tiny` locks, and no layer. The files are shared with `source`: never write to them."""
    store = Store(folder)
    for file in Workspace(SHIPPED).lock("tiny").files():
        _link(Store(source), store, file.sha256)
    return store


def cache_with_system(source: Path, folder: Path) -> Store:
    """The downloads, and the slow layers that every child of `tiny` has: Debian and Python."""
    store, lock = cache_with_downloads(source, folder), Workspace(SHIPPED).lock("tiny")
    planned = [layer for layer in make_plan(lock).layers if layer.kind in ("system", "python")]
    for layer, made in zip(planned, LayerMaker(lock, Store(source)).make(planned), strict=True):
        _link(Store(source), store, made.layer.digest.removeprefix("sha256:"))
        key = layer_key(lock, layer)
        store.remember(RECORD_KIND, key, Store(source).record(RECORD_KIND, key))
    return store


def forget_all_but(store: Store, kept: set[Path]) -> None:
    """Take the store back to when it held only `kept`, an earlier result of `holdings`."""
    for path in holdings(store) - kept:
        path.unlink()


def holdings(store: Store) -> set[Path]:
    return {
        path
        for part in ("blobs", "records", "partial")
        for path in store.root.glob(f"{part}/**/*")
        if path.is_file()
    }
