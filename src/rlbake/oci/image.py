"""An OCI image as the stages pass it along, and its layout on disk."""

import contextlib
import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlbake.base.errors import InputError
from rlbake.base.files import naming, replacing, write_text
from rlbake.model import platform
from rlbake.oci.model import OCI_CONFIG, OCI_INDEX, OCI_MANIFEST, digest_of

GZIP_LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"
TAR_LAYER = "application/vnd.oci.image.layer.v1.tar"
PLATFORM = {"architecture": platform.PLATFORM.architecture, "os": "linux"}
# The annotation that says what a layer holds.
LAYER_NAME = "dev.rlbake.layer"
_FULL_NAME = "io.containerd.image.name"
_SHORT_NAME = "org.opencontainers.image.ref.name"


def canonical(document: Any) -> bytes:
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()


@dataclass(frozen=True)
class Layer:
    digest: str
    size: int
    diff_id: str
    """The digest of the uncompressed tar."""
    path: Path
    name: str = ""
    media_type: str = GZIP_LAYER
    unpacked_size: int | None = None

    def descriptor(self) -> dict[str, Any]:
        annotations = {"annotations": {LAYER_NAME: self.name}} if self.name else {}
        return {"mediaType": self.media_type, "digest": self.digest, "size": self.size} | annotations


@dataclass(frozen=True)
class Image:
    manifest: bytes
    config: bytes
    layers: tuple[Layer, ...]

    @classmethod
    def of(cls, config: bytes, layers: Sequence[Layer]) -> "Image":
        manifest = {
            "schemaVersion": 2,
            "mediaType": OCI_MANIFEST,
            "config": {"mediaType": OCI_CONFIG, "digest": digest_of(config), "size": len(config)},
            "layers": [layer.descriptor() for layer in layers],
        }
        return cls(canonical(manifest), config, tuple(layers))

    @property
    def digest(self) -> str:
        """The manifest's digest: what a registry knows the image by."""
        return digest_of(self.manifest)

    @property
    def config_digest(self) -> str:
        """The image's identity in reports. Unlike the manifest's digest, it survives `docker load`."""
        return digest_of(self.config)

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self.layers)

    def index(self, tags: Sequence[str]) -> bytes:
        """A layout's index.json that gives the image these names (`repository:tag`)."""
        descriptor = {
            "mediaType": json.loads(self.manifest).get("mediaType", OCI_MANIFEST),
            "digest": self.digest,
            "size": len(self.manifest),
            "platform": PLATFORM,
        }
        names = [
            {
                _FULL_NAME: _qualified(tag),
                _SHORT_NAME: tag.rpartition(":")[2],
            }
            for tag in tags
        ]
        manifests = [descriptor | {"annotations": annotations} for annotations in names] or [descriptor]
        return canonical({"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": manifests})

    def docker_manifest(self, tags: Sequence[str]) -> bytes:
        """The manifest.json through which classic `docker load` reads a layout."""
        layers = [blob_name(layer.digest) for layer in self.layers]
        return canonical(
            [{"Config": blob_name(self.config_digest), "RepoTags": list(tags), "Layers": layers}]
        )


def _qualified(tag: str) -> str:
    # containerd stores a name as given, and Docker looks a short name up under its default registry.
    host, slash, _ = tag.partition("/")
    if slash and ("." in host or ":" in host or host == "localhost"):
        return tag
    return f"docker.io/{tag}" if slash else f"docker.io/library/{tag}"


def blob_name(digest: str) -> str:
    return f"blobs/{digest.replace(':', '/')}"


def require_layout(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()) and not (folder / "oci-layout").is_file():
        raise InputError(f"{folder} holds files and is not an OCI layout.", "Name a new or empty folder.")


def write_layout(image: Image, folder: Path, tag: str) -> None:
    """Put the image first in the OCI layout `folder`. Layers are hard links where the disk allows."""
    require_layout(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with naming(folder):
        (folder / "oci-layout").write_bytes(canonical({"imageLayoutVersion": "1.0.0"}))
    (folder / "blobs/sha256").mkdir(parents=True, exist_ok=True)
    for layer in image.layers:
        _place(layer.path, folder / blob_name(layer.digest))
    for document in (image.config, image.manifest):
        with replacing(folder / blob_name(digest_of(document))) as file:
            file.write(document)
    index, named = json.loads(image.index([tag])), json.loads(image.docker_manifest([tag]))
    ours = index["manifests"][0]["annotations"]
    with contextlib.suppress(FileNotFoundError, ValueError, KeyError):
        for entry in json.loads((folder / "index.json").read_bytes())["manifests"]:
            if (theirs := entry.get("annotations", {})) != ours:
                # Two variants can have one tag. The short name goes to the latest.
                if theirs.get(_SHORT_NAME) == ours[_SHORT_NAME]:
                    theirs[_SHORT_NAME] = theirs.get(_FULL_NAME) or entry["digest"]
                index["manifests"] += [entry] if theirs.get(_FULL_NAME) != ours[_FULL_NAME] else []
        held = json.loads((folder / "manifest.json").read_bytes())
        named += [entry for entry in held if entry["RepoTags"] != [tag]]
    write_text(folder / "manifest.json", canonical(named).decode())
    write_text(folder / "index.json", canonical(index).decode())


def _place(source: Path, target: Path) -> None:
    if target.exists():
        # The store's seal (a blob's modification time) carries over to links and copies.
        here, there = source.stat(), target.stat()
        if (here.st_size, here.st_mtime) == (there.st_size, there.st_mtime):
            return
        target.unlink()
    try:
        os.link(source, target)
    except OSError:
        with source.open("rb") as reader, replacing(target) as writer:
            shutil.copyfileobj(reader, writer, 1 << 20)
        shutil.copystat(source, target)
