"""Cache files for large tables of plain tuples, lists, dicts, strings and numbers, where JSON is too slow."""

import contextlib
import marshal
from pathlib import Path
from typing import Any, cast

from isal import isal_zlib

from rlbake.base.files import replacing

_DAMAGE = (OSError, cast(type[Exception], isal_zlib.error), ValueError, EOFError)


def load(path: Path) -> Any:
    """None if the file is absent or damaged."""
    with contextlib.suppress(*_DAMAGE):
        return marshal.loads(isal_zlib.decompress(path.read_bytes()))
    return None


def save(path: Path, content: Any) -> None:
    # A read-only cache still serves.
    with contextlib.suppress(OSError), replacing(path, durable=False) as file:
        file.write(isal_zlib.compress(marshal.dumps(content), 1))
