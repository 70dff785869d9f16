"""What a shared library needs and defines, read in one pass over its compressed bytes and then cached."""

import base64
import contextlib
import re
from dataclasses import dataclass

from isal import isal_zlib

from rlbake.check.native import dynamic
from rlbake.check.native.fat_binaries import Kernels
from rlbake.check.native.rewindable import Rewindable
from rlbake.packages.reader.distribution import Distribution
from rlbake.store import Store, key_of

_RECORD = "check-elf-3"
_EXPORTS_RECORD = "check-elf-exports-3"
_WORTH_SKIPPING = 1 << 20
# NumPy's headers make a library import this module. Those of NumPy 2 try `_core` first.
_NUMPY_HOME = re.compile(rb"numpy\.(_?core)\._multiarray_umath\0")
_START = 2 << 20
_NAMES = re.compile(rb"\0(?:[!-~]+\0)*")
_LARGEST_HELPER = 100_000_000
_ARCHITECTURE_LIST = re.compile(rb"\0(sm_\d+[af]?(?: (?:sm|compute)_\d+[af]?)+)\0")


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


Exports = frozenset[str]
"""The names that a library defines."""


def _unpacked(names: bytes) -> Exports:
    return frozenset(isal_zlib.decompress(names).decode(errors="replace").split("\0"))


def _key(distribution: Distribution, path: str) -> str:
    """Of the file and not of its wheel, so that patching a package's Python keeps what is known."""
    size, checksum = distribution.sizes[path], distribution.checksums[path]
    return key_of(distribution.name, distribution.version, path, size, checksum)


def is_cached(distribution: Distribution, path: str, store: Store) -> bool:
    return store.has_record(_RECORD, _key(distribution, path))


def library(distribution: Distribution, path: str, store: Store) -> Library:
    """Raises UnreadableError."""
    saved = store.record(_RECORD, _key(distribution, path))
    return Library(**saved) if saved else _gather(distribution, path, store)[0]


def exports(distribution: Distribution, path: str, store: Store) -> Exports:
    """Kept apart from the other facts, because only a few libraries are asked for theirs."""
    saved = store.record(_EXPORTS_RECORD, _key(distribution, path))
    return _unpacked(base64.b64decode(saved["names"]) if saved else _gather(distribution, path, store)[1])


def early_exports(distribution: Distribution, path: str) -> set[str]:
    """What it defines, from its first bytes alone. Empty unless they are laid out as GNU's linker does it.

    Where the tables lie is stated only after its code. But the symbols, of which the first is all
    zeros, come right before their names, among which is the C library's. Raises UnreadableError.
    """
    stream, size = distribution.stream, distribution.sizes[path]
    assert stream
    start = Rewindable(lambda: stream(path), size).read(0, min(size, _START))
    at = start.find(b"\0libc.so.6\0")
    before, after = _NAMES.match(start[: at + 1][::-1]), _NAMES.match(start, max(at, 0))
    if not (before and after):
        return set()
    end = at + 1 - before.end()
    names = start[end : after.end()]
    found: set[str] = set()
    for position in range(end - dynamic.SYMBOL.size, 0, -dynamic.SYMBOL.size):
        if not any(start[position : position + dynamic.SYMBOL.size]):
            return found
        offset, info, section = dynamic.SYMBOL.unpack_from(start, position)
        if offset >= len(names):
            break
        if section and info >> 4:
            found.add(dynamic.text(names, offset))
    return set()


def _gather(distribution: Distribution, path: str, store: Store) -> tuple[Library, bytes]:
    stream, size = distribution.stream, distribution.sizes[path]
    assert stream
    kernels, numpy_homes = Kernels(), _NumpyHomes()
    may_use_numpy = size <= _LARGEST_HELPER or not path.rpartition("/")[2].startswith("lib")

    def watch(block: bytes) -> None:
        if may_use_numpy and not kernels.holds_all(block):
            numpy_homes.feed(block)
        kernels.feed(block)

    file = Rewindable(lambda: stream(path), size, watch)
    tables = dynamic.tables(file)
    # Bytes from an index are not covered by the wheel's hash, and these facts are kept for good.
    if not distribution.remote and size - tables.loaded_size > _WORTH_SKIPPING:
        file.read(tables.loaded_size - 1, 1)
    else:
        file.finish()
    architectures = sorted(kernels.found)
    if path.endswith("/libtorch_python.so") and (
        listed := _ARCHITECTURE_LIST.search(file.read(0, tables.loaded_size))
    ):
        # torch states its own list here, which spares reading a gigabyte of kernels.
        architectures = listed[1].decode().split()
    found = Library(
        needed=tables.needed,
        undefined=tables.undefined,
        is_module=any(name.startswith(b"PyInit_") for name in tables.exported),
        versions=tables.versions,
        architectures=architectures,
        ptx={name: f"{major}.{minor}" for name, (major, minor) in sorted(kernels.ptx.items())},
        for_numpy_1=numpy_homes.found == {b"core"},
    )
    # torch's alone take 8 MB as text.
    exported, key = isal_zlib.compress(b"\0".join(tables.exported), 1), _key(distribution, path)
    with contextlib.suppress(OSError):  # A read-only cache still serves.
        store.remember(_EXPORTS_RECORD, key, {"names": base64.b64encode(exported).decode()})
        store.remember(_RECORD, key, vars(found))
    return found, exported


class _NumpyHomes:
    def __init__(self) -> None:
        self.found: set[bytes] = set()
        self._tail = b""

    def feed(self, block: bytes) -> None:
        near = block if b"._multiarray_umath" in block else block[:64]
        self.found.update(_NUMPY_HOME.findall(self._tail + near))
        self._tail = (self._tail + block[-64:])[-64:]
