"""Collects the architectures in the headers of CUDA fat binaries as a file goes by."""

import re
import struct

# Its first byte is common in x86 code, so the search is for the rest. That is three times as fast as `find`.
_MAGIC = re.compile(rb"\xed\x55\xba\x01\x00\x10\x00(?<=\x50.{7})")
# Kind, header size, code size, minor and major version, architecture, flags.
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")
_PTX, _MACHINE_CODE = 1, 2
# Code for one GPU alone (sm_90a), and for one family of GPUs (sm_100f).
_SUFFIX_FLAGS = {"a": 1 << 20, "f": 1 << 21}


class Kernels:
    def __init__(self) -> None:
        self.found: set[str] = set()
        self.ptx: dict[str, tuple[int, int]] = {}
        self._tail = b""
        self._seen = self._next = self._end = 0

    def holds_all(self, block: bytes) -> bool:
        """Whether the block that comes next is nothing but GPU code."""
        return self._seen + len(block) <= self._next <= self._end

    def feed(self, block: bytes) -> None:
        # A header may lie across two blocks. Joining only their edges spares a copy of the whole file.
        edges = self._tail + block[: _ENTRY.size]
        self._scan(edges, self._seen - len(self._tail))
        self._scan(block, self._seen)
        self._seen += len(block)
        self._tail = (edges if len(block) < _ENTRY.size else block)[-_ENTRY.size :]

    def _scan(self, data: bytes, base: int) -> None:
        """`data` starts at the position `base` of the file."""
        while True:
            at = max(0, self._next - base)
            if self._next >= self._end:
                start = _MAGIC.search(data, at + 1)
                if start is None or start.end() + 8 > len(data):
                    return
                self._next = base + start.end() + 8
                self._end = self._next + int.from_bytes(data[start.end() : start.end() + 8], "little")
                continue
            if self._next < base or at + _ENTRY.size > len(data):
                return
            kind, header, size, minor, major, architecture, flags = _ENTRY.unpack_from(data, at)
            if kind in (_PTX, _MACHINE_CODE) and 20 <= architecture < 1000:
                suffix = next((letter for letter, flag in _SUFFIX_FLAGS.items() if flags & flag), "")
                name = f"{'compute' if kind == _PTX else 'sm'}_{architecture}{suffix}"
                self.found.add(name)
                if kind == _PTX:
                    self.ptx[name] = max(self.ptx.get(name, (0, 0)), (major, minor))
            if header < _ENTRY.size or self._next + header + size > self._end:
                self._end = 0  # The magic number was there by chance.
            else:
                self._next += header + size
