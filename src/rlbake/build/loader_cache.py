"""Writes /etc/ld.so.cache as ldconfig would. Triton reads it, and older NVIDIA hooks need one."""

import io
import re
import struct
from collections.abc import Mapping

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile

from rlbake.model.platform import PLATFORM

_LITTLE_ENDIAN = 2


def soname(data: bytes) -> str | None:
    """The name by which programs ask for this shared library: "" if it states none, None if it is not one."""
    try:
        library = ELFFile(io.BytesIO(data))
        for segment in library.iter_segments("PT_DYNAMIC"):
            assert isinstance(segment, DynamicSegment)
            return next((str(tag.soname) for tag in segment.iter_tags("DT_SONAME")), "")  # type: ignore[attr-defined]
    except ELFError:
        pass
    return None


def _order(name: str) -> list[tuple[bool, int]]:
    """The loader's order, which it relies on to bisect: numbers by value, and after any other character."""
    return [(t.isdigit(), int(t) if t.isdigit() else ord(t)) for t in re.findall(r"\d+|\D", name)]


def loader_cache(libraries: Mapping[str, str]) -> bytes:
    """The cache for libraries given as name to path."""
    names = sorted(sorted(libraries), key=_order, reverse=True)
    start = 48 + 24 * len(names)
    rows, strings = b"", b""
    for name in names:
        path = libraries[name].encode() + b"\0"
        offset = start + len(strings)
        # The name is the tail of the path.
        rows += struct.pack("<iIIIQ", PLATFORM.loader_flags, offset + len(path) - len(name) - 1, offset, 0, 0)
        strings += path
    return (
        struct.pack("<20sIIB19x", b"glibc-ld.so.cache1.1", len(names), len(strings), _LITTLE_ENDIAN)
        + rows
        + strings
    )
