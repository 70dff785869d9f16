"""Reads parts of a compressed file by their position, without holding or unpacking the whole of it."""

from collections.abc import Callable, Iterator

from rlbake.packages.reader.distribution import UnreadableError

# Symbol tables lie at the start of a library, or at its end once patchelf has moved them.
_KEPT_AT_EACH_END = 12 << 20


class Rewindable:
    """Keeps the likely blocks of a stream, and starts it again for any other."""

    def __init__(
        self, start: Callable[[], Iterator[bytes]], size: int, watch: Callable[[bytes], None] = lambda _: None
    ) -> None:
        """`watch` is shown every block once, in order."""
        self._start, self.size, self._watch = start, size, watch
        self._stream, self._position = start(), 0
        self._watched = 0
        self._kept: dict[int, bytes] = {}

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self.size:
            raise ValueError("it is cut short")
        parts, end = [], offset + size
        while offset < end:
            start, block = self._block_at(offset)
            parts.append(block[offset - start : end - start])
            offset += len(parts[-1])
        return b"".join(parts)

    def finish(self) -> None:
        """Read to the end, where the stream raises UnreadableError if its checksum is wrong."""
        while self._watched < self.size:
            self._advance()

    def _block_at(self, offset: int) -> tuple[int, bytes]:
        for start, block in self._kept.items():
            if start <= offset < start + len(block):
                return start, block
        if offset < self._position:
            self._stream, self._position = self._start(), 0
        while self._position <= offset:
            start, block = self._position, self._advance()
        self._kept[start] = block
        return start, block

    def _advance(self) -> bytes:
        block = next(self._stream, None)
        if block is None:
            raise UnreadableError("it is shorter than the archive says")
        start, self._position = self._position, self._position + len(block)
        if self._position > self._watched:
            self._watch(block[self._watched - start :])
            self._watched = self._position
            if self._watched >= self.size and any(self._stream):
                raise UnreadableError("it is longer than the archive says")
        if start < _KEPT_AT_EACH_END or self._position > self.size - _KEPT_AT_EACH_END:
            self._kept[start] = block
        return block
