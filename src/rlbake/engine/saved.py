"""Reads the tar that `docker save` streams, in one pass and in any of its dialects."""

import hashlib
import io
import json
import tarfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from typing import IO, Any

import deflate

from rlbake.base.errors import MachineError
from rlbake.oci.image import GZIP_LAYER, TAR_LAYER, Image, Layer, blob_name
from rlbake.oci.model import digest_of
from rlbake.store import Store

_CHUNK = 1 << 22
_LARGEST_DOCUMENT = 1 << 22
_MEDIA_TYPES = {b"\x1f\x8b": GZIP_LAYER, b"\x28\xb5": f"{TAR_LAYER}+zstd"}


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def _is_json(data: bytes) -> bool:
    try:
        json.loads(data.decode())
    except ValueError:
        return False
    return True


def _members(chunks: Iterator[bytes]) -> Iterator[tuple[str, bytes | IO[bytes]]]:
    """Each file's name, with its text if it is a JSON document, or a reader if it is a layer."""
    try:
        with tarfile.open(fileobj=_Chunks(chunks), mode="r|", bufsize=1 << 20) as archive:
            for member in archive:
                if not member.isfile() or not (reader := archive.extractfile(member)):
                    continue
                if member.size > _LARGEST_DOCUMENT:
                    yield member.name, reader
                else:
                    data = reader.read()
                    yield member.name, data if _is_json(data) else io.BytesIO(data)
    except tarfile.TarError as error:
        raise _cut_short() from error


def _cut_short() -> MachineError:
    return MachineError(
        "The container engine sent an incomplete image.", "Check its log and its free disk, then try again."
    )


def _contents(documents: Mapping[str, bytes]) -> tuple[bytes, list[str]]:
    """The image's configuration, and the names of its layers in the archive."""
    try:
        listing = json.loads(documents["manifest.json"])[0]
        return documents[listing["Config"]], listing["Layers"]
    except (KeyError, IndexError, TypeError) as error:
        raise _cut_short() from error


def read_manifest(chunks: Iterator[bytes], digest: str) -> dict[str, Any]:
    """The configuration and layer digests of the image whose manifest or index has this digest."""
    documents = {}
    for name, content in _members(chunks):
        if isinstance(content, bytes):
            documents[name] = content
            if name == blob_name(digest) and "config" in (manifest := json.loads(content)):
                layers = [layer["digest"] for layer in manifest["layers"]]
                return {"config": manifest["config"]["digest"], "layers": layers}
    return {"config": digest_of(_contents(documents)[0]), "layers": []}


def _keep(reader: IO[bytes], store: Store, advance: Callable[[int], None]) -> Layer:
    """Put a layer in the store, compressed if it was not. The diff id of a compressed one is left empty."""
    hasher, plain_hasher, plain_size = hashlib.sha256(), hashlib.sha256(), 0
    chunk = reader.read(_CHUNK)
    media_type = _MEDIA_TYPES.get(chunk[:2])
    with store.scratch() as folder:
        with (folder / "layer").open("wb") as file:
            while chunk:
                advance(len(chunk))
                if media_type is None:
                    plain_hasher.update(chunk)
                    plain_size += len(chunk)
                    chunk = bytes(deflate.gzip_compress(chunk, 1))
                hasher.update(chunk)
                file.write(chunk)
                chunk = reader.read(_CHUNK)
        path = store.path(store.add(folder / "layer", hasher.hexdigest()))
    layer = Layer(f"sha256:{hasher.hexdigest()}", path.stat().st_size, "", path)
    if media_type:
        return replace(layer, media_type=media_type)
    return replace(layer, diff_id=f"sha256:{plain_hasher.hexdigest()}", unpacked_size=plain_size)


def _remember(store: Store, layer: Layer) -> None:
    fields = {name: value for name, value in asdict(layer).items() if name != "path"}
    store.remember("engine-layers", layer.diff_id.removeprefix("sha256:"), fields)


def _recall(store: Store, diff_id: str) -> Layer | None:
    fields = store.record("engine-layers", diff_id.removeprefix("sha256:"))
    if fields and store.has(sha256 := fields["digest"].removeprefix("sha256:")):
        return Layer(**fields, path=store.path(sha256))
    return None


def read_image(
    chunks: Iterator[bytes], store: Store, known: Mapping[str, Layer], advance: Callable[[int], None]
) -> Image:
    """The image, with its layers in the store. Layers in `known`, by diff id, are used as they are."""
    documents: dict[str, bytes] = {}
    by_name = {
        blob_name(digest): layer for layer in known.values() for digest in (layer.digest, layer.diff_id)
    }
    for name, content in _members(chunks):
        if isinstance(content, bytes):
            documents[name] = content
        elif layer := by_name.get(name) or (
            _recall(store, name[-64:]) if name.startswith("blobs/") else None
        ):
            by_name[name] = layer
            advance(layer.unpacked_size or layer.size)
        else:
            by_name[name] = _keep(content, store, advance)
    config, names = _contents(documents)
    # Docker 20.10 saves a layer that occurs twice as a link to the first.
    by_diff_id = {layer.diff_id: layer for layer in by_name.values()} | dict(known)
    layers = []
    for name, diff_id in zip(names, json.loads(config)["rootfs"]["diff_ids"], strict=True):
        if not (layer := by_diff_id.get(diff_id) or by_name.get(name)):
            raise _cut_short()
        layers.append(replace(layer, diff_id=diff_id))
        if diff_id not in known:
            _remember(store, layers[-1])
    return Image.of(config, layers)


def remember_image(store: Store, image_id: str, image: Image) -> None:
    store.remember("engine-images", image_id.removeprefix("sha256:"), {"config": image.config.decode()})


def recall_image(store: Store, image_id: str, known: Mapping[str, Layer]) -> Image | None:
    """What `read_image` gave for this image before, if the store still has all of it."""
    if not (record := store.record("engine-images", image_id.removeprefix("sha256:"))):
        return None
    diff_ids = json.loads(record["config"])["rootfs"]["diff_ids"]
    layers = [layer for diff_id in diff_ids if (layer := known.get(diff_id) or _recall(store, diff_id))]
    return Image.of(record["config"].encode(), layers) if len(layers) == len(diff_ids) else None


def recall_manifest(digest: str) -> dict[str, Any] | None:
    return Store.default().record("engine-manifests", digest.removeprefix("sha256:"))


def remember_manifest(digest: str, manifest: dict[str, Any]) -> None:
    Store.default().remember("engine-manifests", digest.removeprefix("sha256:"), manifest)
