"""Opens a wheel, on disk or on an index."""

import functools
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, cast

from isal import isal_zlib

from rlbake.net.fetch import download
from rlbake.packages.reader.distribution import Distribution, UnreadableError
from rlbake.packages.reader.ranges import NoRangesError, RemoteFile
from rlbake.store import Store

_CHUNK = 1 << 20
LARGEST_SOURCE = 32 << 20
_LOCAL_HEADER = struct.Struct("<26xHH")
_DAMAGE: tuple[type[Exception], ...] = (
    zipfile.BadZipFile,
    zlib.error,
    cast(type[Exception], isal_zlib.error),
    struct.error,
    EOFError,
    RuntimeError,
)
_Span = Callable[[int, int], Iterator[bytes]]


def on_disk(name: str, version: str, path: Path, sha256: str) -> Distribution:
    def span(start: int, end: int) -> Iterator[bytes]:
        with path.open("rb") as file:
            file.seek(start)
            while start < end and (chunk := file.read(min(_CHUNK, end - start))):
                start += len(chunk)
                yield chunk

    return _distribution(name, version, sha256, _open(path), span)


def on_index(
    name: str, version: str, store: Store, sha256: str, size: int | None, locate: Callable[[], str]
) -> Distribution:
    """Fetches the table of contents and the Python files. Binaries are streamed if they are asked for."""
    try:
        file = RemoteFile(store, sha256, size, locate)
        archive = _open(cast(IO[bytes], file))
        members = sorted(archive.infolist(), key=lambda member: member.header_offset)
        ends = [*(member.header_offset for member in members[1:]), archive.start_dir]
        file.prefetch(
            (member.header_offset, end)
            for member, end in zip(members, ends, strict=False)
            if member.filename.endswith((".py", ".pyi", ".dist-info/METADATA"))
        )
    except NoRangesError:
        return on_disk(name, version, store.path(download(store, locate(), sha256)), sha256)
    distribution = _distribution(name, version, sha256, archive, file.stream)
    distribution.remote = True
    file.save()
    return distribution


def _open(file: Path | IO[bytes]) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(file)
    except _DAMAGE as error:
        raise UnreadableError(f"the wheel is damaged: {error}") from None


def _distribution(
    name: str, version: str, sha256: str, archive: zipfile.ZipFile, span: _Span
) -> Distribution:
    members = {}
    for member in archive.infolist():
        path = re.sub(r"^[^/]+\.data/(purelib|platlib)/", "", member.filename)
        if not member.is_dir() and not path.partition("/")[0].endswith(".data"):
            members[path] = member

    def read(path: str) -> bytes:
        if members[path].file_size > LARGEST_SOURCE:
            raise UnreadableError(f"it is larger than {LARGEST_SOURCE >> 20} MB")
        try:
            return archive.read(members[path])
        except _DAMAGE as error:
            raise UnreadableError(f"it is damaged: {error}") from None

    metadata = next((path for path in members if re.fullmatch(r"[^/]+\.dist-info/METADATA", path)), None)
    return Distribution(
        name=name,
        version=version,
        sizes={path: member.file_size for path, member in members.items()},
        read=read,
        stream=functools.partial(_inflated, members, span),
        checksums={path: member.CRC for path, member in members.items()},
        metadata=read(metadata) if metadata else b"",
        sha256=sha256,
    )


def _inflated(members: dict[str, zipfile.ZipInfo], span: _Span, path: str) -> Iterator[bytes]:
    """A member in chunks. Unlike zipfile, this shares no file position between threads, and it is faster."""
    member = members[path]
    try:
        data = member.header_offset + _LOCAL_HEADER.size
        data += sum(_LOCAL_HEADER.unpack(b"".join(span(member.header_offset, data))))
        chunks = span(data, data + member.compress_size)
        if member.compress_type == zipfile.ZIP_STORED:
            yield from chunks
            return
        inflater = isal_zlib.decompressobj(-zlib.MAX_WBITS)
        for chunk in chunks:
            while chunk:
                yield inflater.decompress(chunk, _CHUNK)
                chunk = inflater.unconsumed_tail
        yield inflater.flush()
    except _DAMAGE as error:
        raise UnreadableError(f"it is damaged: {error}") from None
