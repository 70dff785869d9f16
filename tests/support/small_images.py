"""Images of a few files, for tests of what carries images rather than what is in them."""

import gzip
import io
import tarfile
from pathlib import Path

from rlbake.image.oci import PLATFORM, Image, Layer, canonical, digest_of


def layer_of(folder: Path, files: dict[str, bytes], name: str = "") -> Layer:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, content in files.items():
            member = tarfile.TarInfo(path)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    packed = gzip.compress(buffer.getvalue(), compresslevel=1, mtime=0)
    path = folder / digest_of(packed).removeprefix("sha256:")
    folder.mkdir(parents=True, exist_ok=True)
    path.write_bytes(packed)
    return Layer(digest_of(packed), len(packed), digest_of(buffer.getvalue()), path, name)


def image_of(layers: list[Layer], labels: dict[str, str] | None = None, **platform: str) -> Image:
    rootfs = {"type": "layers", "diff_ids": [layer.diff_id for layer in layers]}
    config = PLATFORM | platform | {"config": {"Labels": labels or {}}, "rootfs": rootfs}
    return Image.of(canonical(config), layers)
