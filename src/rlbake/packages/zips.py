"""Reads zip members as they are compressed, and writes zip files whose bytes depend on their members alone.

`zipfile` can't copy a member without compressing it again, and its headers differ between Python versions.
"""

import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, BinaryIO

CHUNK = 1 << 20

# A 32-bit field holding this value defers to the zip64 record.
_OVERFLOW = 0xFFFF_FFFF
_OVERFLOW_COUNT = 0xFFFF
_UTF8_NAMES = 0x800
_MADE_ON_UNIX = 3 << 8
_VERSION, _VERSION_ZIP64 = 20, 45
_JANUARY_1980 = 0x21
_LOCAL_HEADER = struct.Struct("<4s5H3L2H")
LOCAL_HEADER_SIZE = _LOCAL_HEADER.size


@dataclass(frozen=True)
class Member:
    """One file. `chunks` yields its bytes as they will lie in the zip, so already compressed by `method`."""

    name: str
    executable: bool
    method: int
    crc: int
    size: int
    stored_size: int
    chunks: Iterable[bytes]


def is_executable(info: zipfile.ZipInfo) -> bool:
    return bool(info.external_attr >> 16 & 0o111)


def stored(name: str, data: bytes, *, executable: bool = False) -> Member:
    return Member(name, executable, zipfile.ZIP_STORED, zlib.crc32(data), len(data), len(data), [data])


def data_offset(header: bytes) -> int:
    """How far a member's data lies from the start of its local header, given that header's fixed part."""
    if len(header) != LOCAL_HEADER_SIZE or not header.startswith(b"PK\3\4"):
        raise zipfile.BadZipFile("a member has no header")
    *_, name_length, extra_length = _LOCAL_HEADER.unpack(header)
    return int(LOCAL_HEADER_SIZE + name_length + extra_length)


def compressed_chunks(source: IO[bytes], info: zipfile.ZipInfo) -> Iterator[bytes]:
    """A member's bytes as they lie in the zip file `source`."""
    source.seek(info.header_offset)
    source.seek(info.header_offset + data_offset(source.read(LOCAL_HEADER_SIZE)))
    left = info.compress_size
    while left:
        chunk = source.read(min(left, CHUNK // 2))
        if not chunk:
            raise zipfile.BadZipFile(f"{info.filename} is cut short")
        left -= len(chunk)
        yield chunk


def copied(source: BinaryIO, info: zipfile.ZipInfo) -> Member:
    """A member of the zip file `source`, with its compressed bytes as they are."""
    sizes = info.file_size, info.compress_size
    chunks = compressed_chunks(source, info)
    return Member(info.filename, is_executable(info), info.compress_type, info.CRC, *sizes, chunks)


def write(out: BinaryIO, members: Iterable[Member], *, zip64_from: int = _OVERFLOW) -> None:
    """Write `members` in order, a chunk at a time. Sizes and offsets from `zip64_from` up take 64 bits."""
    directory: list[bytes] = []
    offset = 0
    for member in members:
        local, central = _headers(member, offset, zip64_from)
        directory.append(central)
        out.write(local)
        for chunk in member.chunks:
            out.write(chunk)
        offset += len(local) + member.stored_size

    count, size = len(directory), sum(map(len, directory))
    out.writelines(directory)
    if count >= _OVERFLOW_COUNT or max(offset, size) >= zip64_from:
        versions = _VERSION_ZIP64, _VERSION_ZIP64
        out.write(struct.pack("<4sQ2H2L4Q", b"PK\6\6", 44, *versions, 0, 0, count, count, size, offset))
        out.write(struct.pack("<4sLQL", b"PK\6\7", 0, offset + size, 1))
        count, size, offset = _OVERFLOW_COUNT, _OVERFLOW, _OVERFLOW
    out.write(struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, count, count, size, offset, 0))


def _headers(member: Member, offset: int, zip64_from: int) -> tuple[bytes, bytes]:
    name = member.name.encode()
    sizes = member.stored_size, member.size
    version, local_extra, central_extra = _VERSION, b"", b""
    if max(*sizes, offset) >= zip64_from:
        local_extra = struct.pack("<2H2Q", 1, 16, member.size, member.stored_size)
        central_extra = struct.pack("<2H3Q", 1, 24, member.size, member.stored_size, offset)
        version, sizes, offset = _VERSION_ZIP64, (_OVERFLOW, _OVERFLOW), _OVERFLOW

    shared = version, _UTF8_NAMES, member.method, 0, _JANUARY_1980, member.crc, *sizes, len(name)
    mode = 0o100755 if member.executable else 0o100644
    local = _LOCAL_HEADER.pack(b"PK\3\4", *shared, len(local_extra))
    placed = len(central_extra), 0, 0, 0, mode << 16, offset
    central = struct.pack("<4s6H3L5H2L", b"PK\1\2", _MADE_ON_UNIX | version, *shared, *placed)
    return local + name + local_extra, central + name + central_extra
