"""Streams an image to an engine as one tar, with no copy on disk."""

import hashlib
import tarfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from isal import igzip

from rlbake.base.errors import MachineError
from rlbake.oci.image import GZIP_LAYER, TAR_LAYER, Image, Layer, blob_name, canonical
from rlbake.oci.layer_reader import UNREADABLE

_CHUNK = 1 << 20
END = bytes(2 * tarfile.BLOCKSIZE)


@dataclass(frozen=True)
class Loaded:
    layers_sent: int
    bytes_sent: int
    """The size of those layers in the image."""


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


class DamagedLayerError(MachineError):
    def __init__(self, layer: Layer) -> None:
        super().__init__(
            f"{layer.path} is damaged: it does not match its digest.", "Delete it, and build again."
        )


def _as_stored(layer: Layer) -> Iterator[bytes]:
    # Classic Docker does not check a blob against its name, and containerd's complaint names no file.
    hasher = hashlib.sha256()
    with layer.path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            hasher.update(chunk)
            yield chunk
    if f"sha256:{hasher.hexdigest()}" != layer.digest:
        raise DamagedLayerError(layer)


def _inflated(layer: Layer) -> Iterator[bytes]:
    # Nothing is hashed here: gzip has checksums of its own, and the engine checks the tar's digest.
    size = 0
    try:
        with igzip.open(layer.path) as tar:  # type: ignore[no-untyped-call]
            while chunk := tar.read(_CHUNK):
                size += len(chunk)
                yield chunk
    except UNREADABLE as error:
        raise DamagedLayerError(layer) from error
    if layer.unpacked_size not in (None, size):
        raise DamagedLayerError(layer)


def _as_tar(layer: Layer, *, sent: bool) -> Layer:
    """How the manifest describes the layer when it is sent uncompressed."""
    if layer.media_type != GZIP_LAYER:
        return layer
    size = layer.unpacked_size
    if size is None and sent:
        size = sum(map(len, _inflated(layer)))  # A tar states each member's size before its bytes.
    return replace(layer, digest=layer.diff_id, size=size or 0, media_type=TAR_LAYER)


def archive(
    image: Image, layers: Sequence[Layer], advance: Callable[[int], None], *, inflate: bool
) -> Iterator[bytes]:
    """A tar, without its END, that is both an OCI layout and a `docker save` archive of only these layers.

    With `inflate` the layers are plain tars, which changes the manifest and not the configuration.
    The archive gives the image no name, so that a load that fails moves no tag.
    """
    forms = {}
    if inflate:
        forms = {layer.diff_id: _as_tar(layer, sent=True) for layer in layers}
        described = [forms.get(each.diff_id) or _as_tar(each, sent=False) for each in image.layers]
        image = Image.of(image.config, described)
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
        form = forms.get(layer.diff_id, layer)
        yield _header(blob_name(form.digest), form.size)
        for chunk in _as_stored(layer) if form is layer else _inflated(layer):
            yield chunk
            advance(len(chunk) * layer.size // max(form.size, 1))
        if padding := _padding(form.size):  # An empty chunk would end the HTTP body.
            yield padding
