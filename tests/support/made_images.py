"""Images of a few files, written with `tarfile` and `gzip` alone."""

import gzip
import io
import tarfile
from dataclasses import dataclass
from pathlib import Path

from rlbake.oci.image import PLATFORM, Image, Layer, canonical
from rlbake.oci.model import digest_of


@dataclass(frozen=True)
class Entry:
    """A member that is more than a plain file's bytes."""

    type: bytes = tarfile.REGTYPE
    data: bytes = b""
    mode: int = 0o644
    link: str = ""
    uid: int = 0
    mtime: int = 0


FOLDER = Entry(tarfile.DIRTYPE, mode=0o755)


def make_layer(folder: Path, files: dict[str, bytes | Entry], name: str = "") -> Layer:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, entry in files.items():
            entry = entry if isinstance(entry, Entry) else Entry(data=entry)
            member = tarfile.TarInfo(path)
            member.type, member.mode, member.linkname = entry.type, entry.mode, entry.link
            member.size, member.uid, member.mtime = len(entry.data), entry.uid, entry.mtime
            archive.addfile(member, io.BytesIO(entry.data))
    packed = gzip.compress(buffer.getvalue(), mtime=0)
    path = folder / digest_of(packed).removeprefix("sha256:")
    path.write_bytes(packed)
    return Layer(digest_of(packed), len(packed), digest_of(buffer.getvalue()), path, name)


def make_image(folder: Path, *layers: dict[str, bytes | Entry] | Layer, **config) -> Image:
    made = [layer if isinstance(layer, Layer) else make_layer(folder, layer) for layer in layers]
    rootfs = {"type": "layers", "diff_ids": [layer.diff_id for layer in made]}
    history = [{"created_by": "a test"} for _ in made]
    return Image.of(canonical({**PLATFORM, "config": config, "rootfs": rootfs, "history": history}), made)
