"""Keeps results under the hash of their inputs, of which the checker's own code and data are one."""

import dataclasses
import functools
import hashlib
import sys
from pathlib import Path
from typing import Any

from rlbake.check.options import Options
from rlbake.store import Store, key_of

RECORD = "check"


@functools.cache
def _checker() -> str:
    folder = Path(__file__).parent
    # Which syntax parses depends on the Python that runs the check.
    digest = hashlib.sha256(str(sys.version_info[:2]).encode())
    reader = folder.parent / "packages/reader"
    for path in sorted([*folder.rglob("*.py"), *folder.rglob("*.toml"), *reader.glob("*.py")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def key(subject: object, options: Options | None = None) -> str:
    return key_of(_checker(), subject, options and dataclasses.asdict(options))


def recall(store: Store, key: str) -> dict[str, Any] | None:
    return store.record(RECORD, key)


def keep(store: Store, key: str, value: dict[str, Any]) -> None:
    store.remember(RECORD, key, value)
