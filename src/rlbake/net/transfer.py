"""The one resumable, verified download into the store, from an index, a mirror or a registry."""

import hashlib
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import httpx

from rlbake.base import cancellation
from rlbake.base.files import naming
from rlbake.base.progress import Advance
from rlbake.net.retry import Transient
from rlbake.store import Store


class Mismatch(Exception):
    """What arrived is not the file that was asked for. It has been discarded."""


@dataclass(frozen=True)
class Source:
    open: Callable[[dict[str, str]], AbstractContextManager[httpx.Response]]
    """Sends one GET with these headers. It raises for every failure but 416."""
    retrying: Callable[[Callable[[], str], Callable[[], int]], str]
    """Applies `retry.retrying`, and explains giving up in its own words."""


class Position:
    """Reports how far one file has come, stepping back when an attempt starts over."""

    def __init__(self, advance: Advance) -> None:
        self._advance = advance
        self.value = 0

    def move_to(self, value: int) -> None:
        self._advance(value - self.value)
        self.value = value


@dataclass(frozen=True)
class _Download:
    source: Source
    partial: Path
    sha256: str | None
    size: int | None
    position: Position

    def held(self) -> int:
        return self.partial.stat().st_size if self.partial.exists() else 0

    def attempt(self) -> str:
        """Complete the partial file, and return its hash."""
        if self.sha256 is None:
            self.partial.unlink(missing_ok=True)  # Nothing would show that the pieces fit together.
        resumed = self.held() > 0
        found, response = self._receive()
        if self._cut_short(response, found):
            raise Transient("the connection was closed before the end of the file")
        if self.sha256 in (None, found):
            return found
        self.partial.unlink()
        if resumed:
            raise Transient("a resumed download did not match its hash", pause=0)
        if response and response.headers.get("Content-Type", "").startswith("text/html"):
            raise Mismatch("a web page, such as a proxy's login page")
        too_long = self.size is not None and self.position.value > self.size
        raise Mismatch(f"more than the expected {self.size} bytes" if too_long else found)

    def _cut_short(self, response: httpx.Response | None, found: str) -> bool:
        """Without one of these headers, a cut connection looks like the end of the file."""
        if response is None or {"content-length", "transfer-encoding"} & set(response.headers):
            return False
        if response.headers.get("Content-Type", "").startswith("text/html"):
            return False
        if self.size is None:
            return self.sha256 not in (None, found)
        return self.position.value < self.size

    def _receive(self) -> tuple[str, httpx.Response | None]:
        # Unbuffered, so that an attempt that was abandoned has nothing left to write.
        with self.partial.open("a+b", buffering=0) as file:
            file.seek(0)
            digest = hashlib.file_digest(file, "sha256")
            self.position.move_to(held := file.tell())
            if held and self.size is not None and held >= self.size:
                return digest.hexdigest(), None
            # An encoding on the way would make the offsets meaningless.
            headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={held}-"} if held else {})
            with self.source.open(headers) as response:
                cancellation.check()
                if response.status_code == 416:
                    return digest.hexdigest(), None
                if response.status_code != 206:
                    file.truncate(0)
                    digest = hashlib.sha256()
                    self.position.move_to(0)
                for chunk in response.iter_raw():
                    cancellation.check()
                    written = 0
                    while written < len(chunk):  # A nearly full disk takes part of a write.
                        written += file.write(chunk[written:])
                    digest.update(chunk)
                    self.position.move_to(self.position.value + len(chunk))
                    if self.size is not None and self.position.value > self.size:
                        break
                return digest.hexdigest(), response


def download(
    store: Store, source: Source, key: str, sha256: str | None, size: int | None, advance: Advance
) -> str:
    """Put a file in the store and return its hash. A cut download is resumed, by this process or a later one.

    `key` names the unfinished file: it is `sha256` where that is known.
    """
    position = Position(advance)
    with store.exclusive(key):
        if sha256 and store.has(sha256):
            position.move_to(size or 0)
            return sha256
        partial = store.directory("partial") / key
        # Another user's file cannot be sealed.
        if partial.exists() and partial.stat().st_uid != os.geteuid():
            partial.unlink(missing_ok=True)
        transfer = _Download(source, partial, sha256, size, position)
        try:
            with naming(partial):
                return store.add(partial, source.retrying(transfer.attempt, transfer.held))
        except Exception:
            position.move_to(0)
            if not transfer.held():
                partial.unlink(missing_ok=True)
            raise
