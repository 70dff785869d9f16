"""Assembles an add-on's fallback wheel: its sdist's Python files, and the modules that the lock holds."""

import re
from pathlib import Path

from rlbake.base.errors import VerdictError
from rlbake.model.lock import Package
from rlbake.packages import repack, zips

_WHEEL = b"Wheel-Version: 1.0\nGenerator: rlbake\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def assemble(package: Package, project: Path, folder: Path) -> Path:
    """Write the wheel into `folder`. `project` is the unpacked sdist, and none of its code is run."""
    assert package.assembly is not None
    files = {module.filename: module.text.encode() for module in package.assembly.modules}
    for name in package.assembly.keep:
        found = [path for path in (project / name).rglob("*.py") if path.is_file()]
        if not found:
            raise VerdictError(
                f"{package.filename} has no Python files under {name}/.",
                f"Correct `keep` under [addons.{package.name}.fallback].",
            )
        files |= {path.relative_to(project).as_posix(): path.read_bytes() for path in found}

    stem = f"{package.name.replace('-', '_')}-{package.version}"
    if not (project / "PKG-INFO").is_file():
        raise VerdictError(
            f"The source of {package.name} has no PKG-INFO, and its fallback needs one.",
            f"Use an sdist as the source, or remove [addons.{package.name}.fallback].",
        )
    version = f"Version: {package.version}".encode()
    metadata = re.sub(rb"(?m)^Version: [^\r\n]*", version, (project / "PKG-INFO").read_bytes(), count=1)
    info = {"METADATA": metadata, "WHEEL": _WHEEL, "RECORD": b""}
    for name in ("LICENSE", "AUTHORS"):
        if (project / name).is_file():
            info[name] = (project / name).read_bytes()
    files |= {f"{stem}.dist-info/{name}": data for name, data in info.items()}

    draft, wheel = folder / "draft.whl", folder / f"{stem}-py3-none-any.whl"
    with draft.open("wb") as out:
        zips.write(out, (zips.stored(name, data) for name, data in files.items()))
    repack.normalise(draft, wheel)
    return wheel
