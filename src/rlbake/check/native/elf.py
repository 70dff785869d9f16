"""Reads a shared library's headers from a compressed stream, without holding or unpacking the whole of it."""

import base64
import bisect
import contextlib
import hashlib
import io
import re
import struct
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, cast

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_E_MACHINE
from elftools.elf.gnuversions import GNUVerNeedSection
from isal import isal_zlib

from rlbake.model.platform import PLATFORM
from rlbake.packages.reader.distribution import Distribution, UnreadableError
from rlbake.store import Store, key_of

_RECORD = "check-elf-2"
_EXPORTS_RECORD = "check-elf-exports-2"
_HASH_SIZE = 8
_BLOCK = 1 << 20
# Symbol tables lie at the start of a library, or at its end once patchelf has moved them.
_BLOCKS_KEPT = 12
_SYMBOL = struct.Struct("<IBxH16x")
_SEGMENT = struct.Struct("<I4xQ16xQ16x")
_SECTION = struct.Struct("<4xI56x")
_SHT_DYNAMIC, _SHT_DYNSYM, _SHT_GNU_VERNEED = 6, 11, 0x6FFFFFFE
_PT_DYNAMIC, _STB_GLOBAL = 2, 1
_FATBIN = b"\x50\xed\x55\xba\x01\x00\x10\x00"
# Kind, header size, code size, minor and major version, architecture, flags.
_FATBIN_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")
_PTX, _MACHINE_CODE = 1, 2
# Code for one GPU alone (sm_90a), and for one family of GPUs (sm_100f).
_SUFFIX_FLAGS = {"a": 1 << 20, "f": 1 << 21}
# NumPy's headers make a library import this module. Those of NumPy 2 try `_core` first.
_NUMPY_HOME = re.compile(rb"numpy\.(_?core)\._multiarray_umath\0")
_LARGEST_NUMPY_USER = 100_000_000
_ARCHITECTURE_LIST = re.compile(rb"\0(sm_\d+[af]?(?: (?:sm|compute)_\d+[af]?)+)\0")


class ForeignError(UnreadableError):
    """The library is valid, but it is for another processor."""


@dataclass(frozen=True)
class Library:
    needed: list[str]
    undefined: list[str]
    is_module: bool
    """Whether Python can import it."""
    versions: dict[str, list[str]]
    """The symbol versions that it needs of each library, such as GLIBC_2.32."""
    architectures: list[str]
    """Of its GPU code: sm_90 or sm_90a for machine code, compute_90 for PTX."""
    ptx: dict[str, str]
    """For each architecture that it has PTX for, the newest version of the PTX language in that code."""
    for_numpy_1: bool = False
    """It was compiled against the headers of NumPy 1, whose interface NumPy 2 refuses."""


class Exports:
    """The names that a library defines, as sorted hashes: torch's alone would take 8 MB as text."""

    def __init__(self, packed: bytes) -> None:
        self.packed = packed

    @classmethod
    def of(cls, names: Iterable[bytes]) -> "Exports":
        return cls(b"".join(sorted(map(_hash, names))))

    def _at(self, index: int) -> bytes:
        return self.packed[index * _HASH_SIZE : (index + 1) * _HASH_SIZE]

    def __contains__(self, name: str) -> bool:
        wanted = _hash(name.encode())
        return (
            self._at(bisect.bisect_left(range(len(self.packed) // _HASH_SIZE), wanted, key=self._at))
            == wanted
        )


def _hash(name: bytes) -> bytes:
    return hashlib.blake2b(name, digest_size=_HASH_SIZE).digest()


def _key(distribution: Distribution, path: str) -> str:
    """Of the file and not of its wheel, so that patching a package's Python keeps what is known."""
    size, checksum = distribution.sizes[path], distribution.checksums[path]
    return key_of(distribution.name, distribution.version, path, size, checksum)


def is_cached(distribution: Distribution, path: str, store: Store) -> bool:
    return store.record(_RECORD, _key(distribution, path)) is not None


def library(distribution: Distribution, path: str, store: Store) -> Library:
    """Raises UnreadableError."""
    saved = store.record(_RECORD, _key(distribution, path))
    return Library(**saved) if saved else _gather(distribution, path, store)[0]


def exports(distribution: Distribution, path: str, store: Store) -> Exports:
    """Kept apart from the other facts, because only a few libraries are asked for theirs."""
    saved = store.record(_EXPORTS_RECORD, _key(distribution, path))
    return Exports(base64.b64decode(saved["hashes"])) if saved else _gather(distribution, path, store)[1]


def _gather(distribution: Distribution, path: str, store: Store) -> tuple[Library, Exports]:
    stream = distribution.stream
    assert stream
    try:
        with _Rewindable(lambda: stream(path), distribution.sizes[path]) as file:
            found, exported = _read(file, path)
            # Bytes from an index are not covered by the wheel's hash, and these facts are kept for good.
            if file.checksum() != distribution.checksums[path]:
                raise UnreadableError("it is damaged: its checksum is wrong")
    except (ELFError, struct.error, ValueError, IndexError, OverflowError) as error:
        raise UnreadableError(f"it is not a valid ELF library: {error}") from None
    key = _key(distribution, path)
    with contextlib.suppress(OSError):  # A read-only cache still serves.
        store.remember(_EXPORTS_RECORD, key, {"hashes": base64.b64encode(exported.packed).decode()})
        store.remember(_RECORD, key, vars(found))
    return found, exported


def _require_our_processor(header: bytes) -> None:
    if header.startswith(b"\x7fELF") and len(header) >= 20:
        machine = int.from_bytes(header[18:20], "big" if header[5] == 2 else "little")
        if machine != ENUM_E_MACHINE[PLATFORM.elf_machine]:
            names = (name for name, number in ENUM_E_MACHINE.items() if number == machine)
            raise ForeignError(next(names, f"processor {machine}").removeprefix("EM_").lower())


def _read(file: "_Rewindable", path: str) -> tuple[Library, Exports]:
    _require_our_processor(file.header)
    elf = ELFFile(cast(IO[bytes], file))
    # Asked for every section, pyelftools would parse the hash tables too, which is most of the time.
    file.seek(elf["e_shoff"])
    table = file.read(_SECTION.size * elf.num_sections())
    indexes = {kind: index for index, (kind,) in enumerate(_SECTION.iter_unpack(table))}
    dynamic, symbols, needs = (
        elf.get_section(indexes[kind]) if kind in indexes else None
        for kind in (_SHT_DYNAMIC, _SHT_DYNSYM, _SHT_GNU_VERNEED)
    )
    if not isinstance(dynamic, DynamicSection) or symbols is None:
        raise UnreadableError("it has no dynamic symbol table")
    names = elf.get_section(symbols["sh_link"]).data()
    undefined, exported = [], []
    # pyelftools takes seconds over a table of torch's size.
    for offset, info, section in _SYMBOL.iter_unpack(symbols.data()):
        name = names[offset : names.index(0, offset)]
        if section and info >> 4:
            exported.append(name)
        elif not section and info >> 4 == _STB_GLOBAL:
            undefined.append(name.decode(errors="replace"))
    versions = {}
    if isinstance(needs, GNUVerNeedSection):
        versions = {str(need.name): [aux.name for aux in wanted] for need, wanted in needs.iter_versions()}
    architectures = sorted(file.kernels.found)
    if path.endswith("/libtorch_python.so"):
        # torch states its own list here, which spares reading a gigabyte of kernels.
        file.seek(0)
        listed = _ARCHITECTURE_LIST.search(file.read(file.size))
        architectures = listed[1].decode().split() if listed else architectures
    library = Library(
        needed=[str(getattr(tag, "needed", "")) for tag in dynamic.iter_tags("DT_NEEDED")],
        undefined=undefined,
        is_module=any(name.startswith(b"PyInit_") for name in exported),
        versions=versions,
        architectures=architectures,
        ptx={name: f"{major}.{minor}" for name, (major, minor) in sorted(file.kernels.ptx.items())},
        for_numpy_1=file.numpy_homes == {b"core"},
    )
    return library, Exports.of(exported)


class _Kernels:
    """Collects the architectures in the headers of CUDA fat binaries as the file goes by."""

    def __init__(self) -> None:
        self.found: set[str] = set()
        self.ptx: dict[str, tuple[int, int]] = {}
        self._tail = b""
        self._seen = self._next = self._end = 0

    def feed(self, block: bytes) -> None:
        if self._next >= self._seen + len(block):
            self._seen, self._tail = self._seen + len(block), b""
            return  # The whole block lies inside one kernel.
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
            kind, header, size, minor, major, architecture, flags = _FATBIN_ENTRY.unpack_from(data, at)
            if kind in (_PTX, _MACHINE_CODE) and 20 <= architecture < 1000:
                suffix = next((letter for letter, flag in _SUFFIX_FLAGS.items() if flags & flag), "")
                name = f"{'compute' if kind == _PTX else 'sm'}_{architecture}{suffix}"
                self.found.add(name)
                if kind == _PTX:
                    self.ptx[name] = max(self.ptx.get(name, (0, 0)), (major, minor))
            if header < _FATBIN_ENTRY.size or self._next + header + size > self._end:
                self._end = 0  # The magic number was there by chance.
            else:
                self._next += header + size


class _Rewindable(io.RawIOBase):
    """A seekable view of a stream. It keeps the likely blocks, and starts again for any other."""

    def __init__(self, start: Callable[[], Iterator[bytes]], size: int) -> None:
        self._start, self.size = start, size
        self.kernels = _Kernels()
        self.numpy_homes: set[bytes] = set()
        self._tail = b""
        self._blocks = self._reblocked()
        self._upcoming = self._scanned = self._position = self._crc = 0
        self._pinned = set(range(_BLOCKS_KEPT))
        self._kept: dict[int, bytes] = {}
        self._recent: OrderedDict[int, bytes] = OrderedDict()
        self.header = header = self.read(64)
        if header[:6] == b"\x7fELF\x02\x01":
            self.seek(int.from_bytes(header[32:40], "little"))
            table = self.read(_SEGMENT.size * int.from_bytes(header[56:58], "little"))
            for kind, offset, length in _SEGMENT.iter_unpack(table):
                if kind == _PT_DYNAMIC:
                    self._pinned |= {offset // _BLOCK, (offset + length) // _BLOCK}

    def _reblocked(self) -> Iterator[bytes]:
        parts: list[memoryview] = []
        room = _BLOCK
        for data in self._start():
            chunk = memoryview(data)
            while len(chunk) >= room:
                yield b"".join([*parts, chunk[:room]])
                parts, chunk, room = [], chunk[room:], _BLOCK
            parts.append(chunk)
            room -= len(chunk)
        yield b"".join(parts)

    def checksum(self) -> int:
        """The CRC-32 of the whole file."""
        if self._scanned * _BLOCK < self.size:
            self._block((self.size - 1) // _BLOCK)
        return self._crc

    def _block(self, number: int) -> bytes:
        if number < self._upcoming and number not in self._kept and number not in self._recent:
            self._blocks, self._upcoming = self._reblocked(), 0
        while number not in self._kept and number not in self._recent:
            block = next(self._blocks, None)
            if block is None:
                raise UnreadableError("it is shorter than the archive says")
            if self._upcoming == self._scanned:
                self.kernels.feed(block)
                if self.size <= _LARGEST_NUMPY_USER:
                    near = block if b"._multiarray_umath" in block else block[:64]
                    self.numpy_homes.update(_NUMPY_HOME.findall(self._tail + near))
                    self._tail = block[-64:]
                self._crc = isal_zlib.crc32(block, self._crc)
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
