"""digest.json, beside a lock: what building its `portable_plan` is expected to give."""

import hashlib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from rlbake.base import formats
from rlbake.base.files import read_text
from rlbake.model.lock import Lock

FILENAME = "digest.json"


class Expected(BaseModel, frozen=True):
    format: Literal[1] = 1
    layer_format: int
    lock: str
    digest: str
    config_digest: str
    size: int

    def dumps(self) -> str:
        return self.model_dump_json(indent=2) + "\n"


def lock_digest(lock: Lock) -> str:
    """The digest of the lock as it lies in an image."""
    return f"sha256:{hashlib.sha256(lock.dumps().encode()).hexdigest()}"


def expected(folder: Path, lock: Lock) -> Expected | None:
    """What was recorded in `folder` for this very lock, if anything."""
    path = folder / FILENAME
    if not path.exists():
        return None
    hint = f"Delete it, and run `rlbake build {lock.variant} --record`."
    record = formats.load(Expected, read_text(path), str(path), kind="a digest record", hint=hint)
    return record if record.lock == lock_digest(lock) else None
