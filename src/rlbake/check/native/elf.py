"""Reads a shared library's headers from a compressed stream, without holding or unpacking the whole of it."""

import dataclasses
import io
import re
import struct
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, cast

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection

from rlbake.packages.reader.distribution import Distribution, UnreadableError
from rlbake.store import Store, key_of

_RECORD = "check-elf-1"
_BLOCK = 1 << 20
# Symbol tables lie at the start of a library, or at its end once patchelf has moved them.
_BLOCKS_KEPT = 32
_SYMBOL = struct.Struct("<IBxH16x")
_SEGMENT = struct.Struct("<I4xQ16xQ16x")
_PT_DYNAMIC, _STB_GLOBAL = 2, 1
_FATBIN = b"\x50\xed\x55\xba\x01\x00\x10\x00"
_FATBIN_ENTRY = struct.Struct("<H2xIQ12xI")
_ARCHITECTURE_LIST = re.compile(rb"\0(sm_\d+[af]?(?: (?:sm|compute)_\d+[af]?)+)\0")


@dataclass(frozen=True)
class Library:
    needed: list[str]
    undefined: list[str]
    exported: list[str]
    versions: dict[str, list[str]]
    """The symbol versions that it needs of each library, such as GLIBC_2.32."""
    architectures: list[str]
    """Of its GPU code: sm_90 for machine code, compute_90 for PTX."""


def is_cached(distribution: Distribution, path: str, store: Store) -> bool:
    return store.record(_RECORD, key_of(distribution.sha256, path)) is not None


def library(distribution: Distribution, path: str, store: Store) -> Library:
    """Raises UnreadableError."""
    key = key_of(distribution.sha256, path)
    if saved := store.record(_RECORD, key):
        return Library(**saved)
    stream = distribution.stream
    assert stream
    try:
        with _Rewindable(lambda: stream(path), distribution.sizes[path]) as file:
            found = _read(file, path)
    except (ELFError, struct.error, ValueError, IndexError, OverflowError) as error:
        raise UnreadableError(f"it is not a sound ELF library: {error}") from None
    store.remember(_RECORD, key, dataclasses.asdict(found))
    return found


def _read(file: "_Rewindable", path: str) -> Library:
    elf = ELFFile(cast(IO[bytes], file))
    if elf["e_machine"] != "EM_X86_64" or elf.elfclass != 64:
        return Library([], [], [], {}, [])  # Code for another processor, which is never loaded here.
    sections = {section["sh_type"]: section for section in elf.iter_sections()}
    dynamic, symbols, needs = (sections.get(f"SHT_{name}") for name in ("DYNAMIC", "DYNSYM", "GNU_verneed"))
    if not isinstance(dynamic, DynamicSection) or symbols is None:
        raise UnreadableError("it has no dynamic symbol table")
    names = elf.get_section(symbols["sh_link"]).data()
    undefined, exported = [], []
    # pyelftools takes seconds over a table of torch's size.
    for offset, info, section in _SYMBOL.iter_unpack(symbols.data()):
        name = names[offset : names.index(0, offset)].decode(errors="replace")
        if section and info >> 4:
            exported.append(name)
        elif not section and info >> 4 == _STB_GLOBAL:
            undefined.append(name)
    versions = {}
    if isinstance(needs, GNUVerNeedSection):
        versions = {str(need.name): [aux.name for aux in wanted] for need, wanted in needs.iter_versions()}
    architectures = sorted(file.kernels.found)
    if path.endswith("/libtorch_python.so"):
        # torch states its own list here, which spares reading a gigabyte of kernels.
        file.seek(0)
        listed = _ARCHITECTURE_LIST.search(file.read(file.size))
        architectures = listed[1].decode().split() if listed else architectures
    needed = [str(getattr(tag, "needed", "")) for tag in dynamic.iter_tags("DT_NEEDED")]
    return Library(needed, undefined, exported, versions, architectures)


class _Kernels:
    """Collects the architectures in the headers of CUDA fat binaries as the file goes by."""

    def __init__(self) -> None:
        self.found: set[str] = set()
        self._tail = b""
        self._seen = self._next = self._end = 0

    def feed(self, block: bytes) -> None:
        data, base = self._tail + block, self._seen - len(self._tail)
        self._seen += len(block)
        self._tail = data[-_FATBIN_ENTRY.size :]
        while True:
            at = max(0, self._next - base)
            if self._next >= self._end:
                at = data.find(_FATBIN, at)
                if at < 0 or at + 16 > len(data):
                    return
                self._next = base + at + 16
                self._end = self._next + int.from_bytes(data[at + 8 : at + 16], "little")
                continue
            if at + _FATBIN_ENTRY.size > len(data):
                return
            kind, header, size, architecture = _FATBIN_ENTRY.unpack_from(data, at)
            if kind in (1, 2) and 20 <= architecture < 1000:
                self.found.add(f"{'compute' if kind == 1 else 'sm'}_{architecture}")
            if header < _FATBIN_ENTRY.size or self._next + header + size > self._end:
                self._end = 0  # The magic number was there by chance.
            else:
                self._next += header + size


class _Rewindable(io.RawIOBase):
    """A seekable view of a stream. It keeps the likely blocks, and starts again for any other."""

    def __init__(self, start: Callable[[], Iterator[bytes]], size: int) -> None:
        self._start, self.size = start, size
        self.kernels = _Kernels()
        self._blocks = self._reblocked()
        self._upcoming = self._scanned = self._position = 0
        self._pinned = set(range(_BLOCKS_KEPT))
        self._kept: dict[int, bytes] = {}
        self._recent: OrderedDict[int, bytes] = OrderedDict()
        header = self.read(64)
        if header[:5] == b"\x7fELF\x02":
            self.seek(int.from_bytes(header[32:40], "little"))
            table = self.read(_SEGMENT.size * int.from_bytes(header[56:58], "little"))
            for kind, offset, length in _SEGMENT.iter_unpack(table):
                if kind == _PT_DYNAMIC:
                    self._pinned |= {offset // _BLOCK, (offset + length) // _BLOCK}

    def _reblocked(self) -> Iterator[bytes]:
        pending = b""
        for chunk in self._start():
            pending += chunk
            while len(pending) >= _BLOCK:
                yield pending[:_BLOCK]
                pending = pending[_BLOCK:]
        yield pending

    def _block(self, number: int) -> bytes:
        if number < self._upcoming and number not in self._kept and number not in self._recent:
            self._blocks, self._upcoming = self._reblocked(), 0
        while number not in self._kept and number not in self._recent:
            block = next(self._blocks, None)
            if block is None:
                raise UnreadableError("it is shorter than the archive says")
            if self._upcoming == self._scanned:
                self.kernels.feed(block)
                self._scanned += 1
            (self._kept if self._upcoming in self._pinned else self._recent)[self._upcoming] = block
            if len(self._recent) > _BLOCKS_KEPT:
                self._recent.popitem(last=False)
            self._upcoming += 1
        if number not in self._kept:
            self._kept[number] = self._recent[number]
        return self._kept[number]

    def close(self) -> None:
        # pyelftools refers to this object from a cycle, which would keep the blocks until a full collection.
        self._kept.clear()
        self._recent.clear()
        self._blocks = iter(())
        super().close()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        end = self.size if size < 0 else min(self.size, self._position + size)
        parts = []
        while self._position < end:
            number, offset = divmod(self._position, _BLOCK)
            parts.append(self._block(number)[offset : offset + end - self._position])
            if not parts[-1]:
                raise UnreadableError("it is shorter than the archive says")
            self._position += len(parts[-1])
        return b"".join(parts)
