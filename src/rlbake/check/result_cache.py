"""Keeps results under the hash of their inputs, of which the checker's own code and data are one."""

import contextlib
import dataclasses
import functools
import hashlib
import sys
from pathlib import Path
from typing import Any

from rlbake.check.options import Options
from rlbake.store import Store, key_of
from rlbake.workspace import SHIPPED

RECORD = "check"


@functools.cache
def _checker() -> str:
    folder = Path(__file__).parent
    # The index is written with marshal, whose format belongs to one Python.
    digest = hashlib.sha256(str(sys.version_info[:2]).encode())
    reader = folder.parent / "packages/reader"
    for path in sorted([*folder.rglob("*.py"), *folder.rglob("*.toml"), *reader.glob("*.py")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def key(subject: object, options: Options | None = None) -> str:
    return key_of(_checker(), subject, options and dataclasses.asdict(options) | {"workspace": None})


def workspace_files(workspace: Path) -> str:
    """A hash of the trainers, model families and known faults, of which a workspace may have its own."""
    digest = hashlib.sha256()
    for kind in ("trainers", "families", "faults"):
        for path in (path for root in (workspace, SHIPPED) for path in sorted(root.glob(f"{kind}/*.toml"))):
            digest.update(f"{kind}/{path.name}".encode() + path.read_bytes())
    return digest.hexdigest()


def recall(store: Store, key: str) -> dict[str, Any] | None:
    return store.record(RECORD, key)


def keep(store: Store, key: str, value: dict[str, Any]) -> None:
    with contextlib.suppress(OSError):  # A read-only cache still serves.
        store.remember(RECORD, key, value)
