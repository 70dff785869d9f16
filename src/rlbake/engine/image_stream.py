"""Streams an image to an engine as one tar, with no copy on disk."""

import hashlib
import tarfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from rlbake.base.errors import MachineError
from rlbake.oci.image import Image, Layer, blob_name, canonical

_CHUNK = 1 << 20


@dataclass(frozen=True)
class Loaded:
    layers_sent: int
    bytes_sent: int


def shared_prefix(diff_ids: Sequence[str], chains: Iterable[Sequence[str]]) -> int:
    """How many of the first layers some chain starts with. An engine keeps a layer with all below it."""

    def shared(chain: Sequence[str]) -> int:
        pairs = list(zip(diff_ids, chain, strict=False))
        return next((index for index, (ours, theirs) in enumerate(pairs) if ours != theirs), len(pairs))

    return max(map(shared, chains), default=0)


def without(layers: Sequence[Layer], digests: Collection[str]) -> list[Layer]:
    """Each layer once, but for those with one of these digests."""
    return list({layer.digest: layer for layer in layers if layer.digest not in digests}.values())


def unpacked_size(layers: Iterable[Layer]) -> int:
    # Where the size is not recorded: these stacks unpack to a little over twice their layers' size.
    return sum(layer.unpacked_size or int(layer.size * 2.2) for layer in layers)


def _header(name: str, size: int) -> bytes:
    entry = tarfile.TarInfo(name)
    entry.size = size
    return entry.tobuf(tarfile.GNU_FORMAT)


def _padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


def _contents(layer: Layer) -> Iterator[bytes]:
    # Classic Docker does not check a blob against its name, and containerd's complaint names no file.
    hasher = hashlib.sha256()
    with layer.path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            hasher.update(chunk)
            yield chunk
    if f"sha256:{hasher.hexdigest()}" != layer.digest:
        raise MachineError(
            f"{layer.path} is damaged: it does not match its digest.", "Delete it, and build again."
        )


def archive(image: Image, layers: Sequence[Layer], advance: Callable[[int], None]) -> Iterator[bytes]:
    """A tar that is both an OCI layout and a `docker save` archive, and holds only these layers.

    It gives the image no name, so that a load that fails moves no tag.
    """
    documents = {
        "oci-layout": canonical({"imageLayoutVersion": "1.0.0"}),
        "index.json": image.index([]),
        "manifest.json": image.docker_manifest([]),
        blob_name(image.digest): image.manifest,
        blob_name(image.config_digest): image.config,
    }
    for name, data in documents.items():
        yield _header(name, len(data)) + data + _padding(len(data))
    for layer in layers:
        yield _header(blob_name(layer.digest), layer.size)
        for chunk in _contents(layer):
            yield chunk
            advance(len(chunk))
        if padding := _padding(layer.size):  # An empty chunk would end the HTTP body.
            yield padding
    yield bytes(2 * tarfile.BLOCKSIZE)
