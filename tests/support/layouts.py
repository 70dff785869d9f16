"""Reads back an OCI layout that rlbake or BuildKit wrote."""

import json
from pathlib import Path

from rlbake.oci.image import LAYER_NAME, Image, Layer, blob_name


def read_layout(folder: Path) -> Image:
    """The first image of an OCI layout. Its layers stay where they are."""
    document = json.loads((folder / "index.json").read_bytes())
    while "manifests" in document:
        manifest = (folder / blob_name(document["manifests"][0]["digest"])).read_bytes()
        document = json.loads(manifest)
    config = (folder / blob_name(document["config"]["digest"])).read_bytes()
    layers = tuple(
        Layer(
            digest=entry["digest"],
            size=entry["size"],
            diff_id=diff_id,
            path=folder / blob_name(entry["digest"]),
            name=entry.get("annotations", {}).get(LAYER_NAME, ""),
            media_type=entry["mediaType"],
        )
        for entry, diff_id in zip(document["layers"], json.loads(config)["rootfs"]["diff_ids"], strict=True)
    )
    return Image(manifest, config, layers)
