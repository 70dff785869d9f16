"""Opens a layer as the tar inside it, whatever it is compressed with."""

import contextlib
import tarfile
from collections.abc import Iterator
from typing import IO, Any, cast

import zstandard
from isal import igzip, isal_zlib

from rlbake.oci.image import Layer

# What reading a damaged layer raises.
UNREADABLE: tuple[Any, ...] = (
    tarfile.TarError,
    EOFError,
    igzip.BadGzipFile,
    isal_zlib.error,
    zstandard.ZstdError,
)
WHITEOUT, OPAQUE = ".wh.", ".wh..wh..opq"


@contextlib.contextmanager
def uncompressed(layer: Layer) -> Iterator[IO[bytes]]:
    with layer.path.open("rb") as file:
        magic = file.peek(2)[:2]
        if magic == b"\x1f\x8b":
            yield igzip.open(file)  # type: ignore[no-untyped-call]
        elif magic == b"\x28\xb5":
            yield zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
        else:
            yield file


def members(layer: Layer) -> Iterator[tuple[tarfile.TarInfo, IO[bytes]]]:
    """Each member, and a stream at the start of its contents."""
    with uncompressed(layer) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
        for member in archive:
            # The plain stream saves two copies of every byte.
            yield member, cast(IO[bytes], archive.extractfile(member)) if member.issparse() else stream
        while stream.read(1 << 20):  # The checksum of a gzip file comes at its end.
            pass
