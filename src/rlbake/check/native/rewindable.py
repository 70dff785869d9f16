"""Reads parts of a compressed file by their position, without holding or unpacking the whole of it."""

from collections.abc import Callable, Iterator

from isal import isal_zlib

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
        self._watched = self._crc = 0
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

    def checksum(self) -> int:
        """The CRC-32 of the whole file."""
        while self._watched < self.size:
            self._advance()
        return self._crc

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
            new = block[self._watched - start :]
            self._watch(new)
            self._crc, self._watched = isal_zlib.crc32(new, self._crc), self._position
        if start < _KEPT_AT_EACH_END or self._position > self.size - _KEPT_AT_EACH_END:
            self._kept[start] = block
        return block
