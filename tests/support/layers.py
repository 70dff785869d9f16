"""Write small layers, and read any layer back with the standard library."""

import gzip
import io
import sys
import tarfile
from pathlib import Path

from rlbake.build.bytecode import Compiler
from rlbake.build.tar_gzip import LayerWriter
from rlbake.build.wheel_layer import write_wheels
from rlbake.packages.wheels import Wheel

SITE = "opt/venv/lib/python3.12/site-packages"


def members(blob: bytes) -> dict[str, tuple[tarfile.TarInfo, bytes | None]]:
    with tarfile.open(fileobj=io.BytesIO(gzip.decompress(blob)), encoding="utf-8") as tar:
        found = [(info, tar.extractfile(info).read() if info.isfile() else None) for info in tar]
    assert len({info.name for info, _ in found}) == len(found), "a path is in the layer twice"
    return {info.name: (info, data) for info, data in found}


def contents(blob: bytes) -> dict[str, bytes]:
    return {name: data for name, (_, data) in members(blob).items() if data is not None}


def wheel_layer(*paths: Path, python: Path = Path(sys.executable)):
    """The layer of these wheels, and what each owns. Any Python can stand in for the image's."""
    wheels = [Wheel(path.name.split("-")[0], "1.0", path.name, path, "") for path in paths]
    writer = LayerWriter(blob := io.BytesIO())
    with Compiler(lambda: python, "3.12") as compiler:
        owned = write_wheels(writer, wheels, "3.12", compiler, lambda _: None)
    writer.finish()
    return blob.getvalue(), owned
