"""One file in the cache for each wheel. A wheel that is new starts from that of another release."""

import contextlib
from pathlib import Path
from typing import Any

from rlbake.check import result_cache
from rlbake.packages.reader.distribution import Distribution
from rlbake.store import Store, key_of, plain

RECORD = "check-index"


class WheelCache:
    def __init__(self, store: Store, wheel: Distribution, purpose: object) -> None:
        folder = store.root / "records" / RECORD / result_cache.key([wheel.name, purpose])
        self._path = folder / key_of(wheel.version, wheel.fingerprint)

    def exists(self) -> bool:
        return self._path.exists()

    def load(self) -> Any:
        """What was saved for this wheel, or else for its package's latest other one. None if nothing was.

        So whatever is saved must say which files it holds for.
        """
        with contextlib.suppress(OSError, ValueError):  # There is no other one.
            path = self._path if self.exists() else max(self._path.parent.glob("[!.]*"), key=_written)
            return plain.load(path)
        return None

    def save(self, content: Any) -> None:
        plain.save(self._path, content)


def _written(path: Path) -> int:
    return path.stat().st_mtime_ns
