"""digest.json, beside a lock: what building that lock without add-ons is expected to give."""

import hashlib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from rlbake.base.errors import InputError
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
    try:
        record = Expected.model_validate_json(read_text(path))
    except FileNotFoundError:
        return None
    except ValidationError as error:
        raise InputError(
            f"{path} cannot be read: {error.errors()[0]['msg']}",
            f"Delete it, and run `rlbake build {lock.variant} --record`.",
        ) from None
    return record if record.lock == lock_digest(lock) else None
