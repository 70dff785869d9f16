"""Writes a layer: a tar inside a gzip file of many members, with bytes that depend only on the entries.

A gzip file may be a row of members, each with a deflate stream of its own, and a zip member is such a
stream. So a wheel's files are copied in still compressed, and inflated only to be hashed. All else goes
through libdeflate, at one pinned version: its output is the same on every CPU, which is not true of ISA-L,
and on every host, which is not true of the system's zlib.
"""

import hashlib
import struct
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from typing import BinaryIO

import deflate
from isal import isal_zlib

from rlbake.packages import zips
from rlbake.packages.archives import Entry

# 2000-01-01. Not 0: zip cannot store it, and ninja reads it as "no such file".
MTIME = 946684800
_LEVEL = 3
_BLOCK = 1 << 20
# Below this, a file costs less inside the member that carries its header than in one of its own.
_SPLICE_FROM = 2048
_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"
_TYPES = {"file": b"0", "hardlink": b"1", "symlink": b"2", "directory": b"5"}
_USTAR = struct.Struct("100s8s8s8s12s12s8sc100s8s247x")


@dataclass(frozen=True)
class Written:
    sha256: str
    size: int
    tar_sha256: str
    tar_size: int


def _ustar(name: bytes, kind: bytes, mode: int, size: int, target: bytes = b"") -> bytes:
    root = b"0000000"
    fields = (name, b"%07o" % mode, root, root, b"%011o" % size, b"%011o" % MTIME, b" " * 8, kind, target)
    block = _USTAR.pack(*fields, b"ustar\x0000")
    return block[:148] + b"%06o\0" % sum(block) + block[155:]


def _pax_record(key: bytes, value: bytes) -> bytes:
    body = b" %s=%s\n" % (key, value)
    length = len(body) + len(str(len(body)))
    return b"%d%s" % (len(body) + len(str(length)), body)


def header(path: str, kind: str, mode: int, size: int = 0, target: str = "") -> bytes:
    """A tar header. Written here because tarfile's has changed between Python versions."""
    name = (path + "/" if kind == "directory" else path).encode(errors="surrogateescape")
    link = target.encode(errors="surrogateescape")
    records = b""
    if len(name) > 100 or not name.isascii():
        records += _pax_record(b"path", name)
    if len(link) > 100 or not link.isascii():
        records += _pax_record(b"linkpath", link)
    if size >= 8**11:
        records += _pax_record(b"size", b"%d" % size)
        size = 0
    block = _ustar(name, _TYPES[kind], mode, size, link)
    if not records:
        return block
    return _ustar(b"PaxHeader", b"x", 0o644, len(records)) + records + bytes(-len(records) % 512) + block


class LayerWriter:
    """Add entries, then call `finish`. Missing parent directories are added; a path is written only once."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._pending = bytearray()
        self._blob = hashlib.sha256()
        self._tar = hashlib.sha256()
        self._size = self._tar_size = 0
        self._paths = {""}

    def __contains__(self, path: str) -> bool:
        return path in self._paths

    def add(self, entry: Entry) -> None:
        if entry.path not in self._paths:
            self._begin(entry.path, entry.kind, entry.mode, len(entry.data), entry.target)
            self._append(entry.data)
            self._pad(len(entry.data))

    def add_stream(self, path: str, mode: int, size: int, chunks: Iterable[bytes]) -> bytes:
        """Add a file without holding it in memory. Returns the SHA-256 of its contents."""
        self._begin(path, "file", mode, size)
        content, seen = hashlib.sha256(), 0
        for chunk in chunks:
            content.update(chunk)
            seen += len(chunk)
            self._append(chunk)
        if seen != size:
            raise zipfile.BadZipFile(f"{path} has {seen} bytes, not {size}")
        self._pad(size)
        return content.digest()

    def add_member(self, path: str, mode: int, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
        """Add a zip member, as it is compressed if it can be. Returns the SHA-256 of its contents."""
        if member.flag_bits & 1:
            raise zipfile.BadZipFile(f"{member.filename} is encrypted")
        if member.compress_type != zipfile.ZIP_DEFLATED or member.file_size < _SPLICE_FROM:
            with archive.open(member) as reader:
                return self.add_stream(path, mode, member.file_size, iter(lambda: reader.read(_BLOCK), b""))
        self._begin(path, "file", mode, member.file_size)
        self._flush()
        self._emit(_GZIP_HEADER)
        inflater = isal_zlib.decompressobj(-15)
        content, crc, size = hashlib.sha256(), 0, 0
        assert archive.fp is not None
        for packed in zips.compressed_chunks(archive.fp, member):
            self._emit(packed)
            # In bounded steps: a megabyte of deflate can hold a gigabyte of zeros.
            while not inflater.eof and (plain := _inflate(inflater, packed)):
                self._tar.update(plain)
                content.update(plain)
                crc = isal_zlib.crc32(plain, crc)
                size += len(plain)
                packed = inflater.unconsumed_tail
        if not inflater.eof or inflater.unused_data or (crc, size) != (member.CRC, member.file_size):
            raise zipfile.BadZipFile(f"{member.filename} does not match its checksum")
        self._emit(struct.pack("<II", crc, size & 0xFFFFFFFF))
        self._tar_size += size
        self._pad(size)
        return content.digest()

    def finish(self) -> Written:
        self._append(bytes(1024))
        self._flush()
        return Written(self._blob.hexdigest(), self._size, self._tar.hexdigest(), self._tar_size)

    def _begin(self, path: str, kind: str, mode: int, size: int, target: str = "") -> None:
        assert path not in self._paths, path
        self.add(Entry.directory(path.rpartition("/")[0]))
        self._paths.add(path)
        self._append(header(path, kind, mode, size, target))

    def _pad(self, size: int) -> None:
        self._append(bytes(-size % 512))

    def _append(self, data: bytes) -> None:
        # Members end at fixed offsets, however the data was cut into chunks.
        view = memoryview(data)
        while len(self._pending) + len(view) >= _BLOCK:
            room = _BLOCK - len(self._pending)
            self._pending += view[:room]
            view = view[room:]
            self._flush()
        self._pending += view

    def _flush(self) -> None:
        if self._pending:
            self._tar.update(self._pending)
            self._tar_size += len(self._pending)
            self._emit(deflate.gzip_compress(self._pending, _LEVEL))
            self._pending = bytearray()

    def _emit(self, data: bytes | bytearray) -> None:
        self._blob.update(data)
        self._size += len(data)
        self._file.write(data)


def _inflate(inflater: "isal_zlib.Decompress", packed: bytes) -> bytes:
    try:
        return inflater.decompress(packed, _BLOCK)
    except isal_zlib.IsalError as error:  # type: ignore[misc]
        raise zipfile.BadZipFile(str(error)) from None
