"""Writes a build context: a Dockerfile and every file that it reads, so that BuildKit needs no network."""

import os
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rlbake.base.errors import InputError
from rlbake.base.files import naming
from rlbake.build import render
from rlbake.model.plan import Plan
from rlbake.oci.image import Image, Layer, write_layout
from rlbake.packages.wheel_file import WheelFile, destination
from rlbake.packages.wheels import Wheel
from rlbake.workspace import Workspace

# The workspace's folder of files for its own steps: COPY files/entry.sh /usr/local/bin/
FILES = "files"
BASE = "base"
_MARK = ".rlbake-context"
_FORMAT = 1
_PARTS = ("layers", "wheels", "tools", FILES, BASE)
_INSIDE = Path(__file__).with_name("inside")


@dataclass(frozen=True)
class Ingredients:
    archives: Mapping[str, Layer]
    """The direct builder's layers that hold no wheels, by their name in the plan."""
    wheels: Mapping[str, Wheel]
    """By package name, add-ons included."""
    base: Image | None = None

    @property
    def size(self) -> int:
        archives = sum(layer.size for layer in self.archives.values())
        return archives + sum(wheel.path.stat().st_size for wheel in self.wheels.values())


def _place(source: Path | str, target: Path | str) -> None:
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _write_uv(wheel: Wheel | None, target: Path) -> None:
    """The locked uv. For a variant that drops it, rlbake's own."""
    if wheel is None:
        from uv import find_uv_bin

        shutil.copyfile(find_uv_bin(), target)
    else:
        with WheelFile(wheel.path) as archive, target.open("wb") as file:
            for name in archive.namelist():
                if destination(name) == ("scripts", "uv"):
                    shutil.copyfileobj(archive.open(name), file)
    target.chmod(0o755)


def _base_tag(base: Image) -> str:
    return f"localhost/rlbake-base:{base.digest.removeprefix('sha256:')[:12]}"


def require_usable(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()) and not (folder / _MARK).is_file():
        raise InputError(f"{folder} holds files and is not a build context.", "Name a new or empty folder.")


def add_workspace_files(workspace: Workspace, folder: Path) -> None:
    if (workspace.root / FILES).is_dir():
        if folder.resolve().is_relative_to(workspace.root / FILES):
            raise InputError(f"{folder} is inside {FILES}/, which is copied into it.", "Name another folder.")
        shutil.copytree(workspace.root / FILES, folder / FILES, symlinks=True)


def write_context(workspace: Workspace, plan: Plan, ingredients: Ingredients, folder: Path) -> None:
    """Fill `folder`, which is new, empty or an earlier context. Large files are hard links if they can be."""
    with naming(folder):
        _fill(workspace, plan, ingredients, folder)


def _fill(workspace: Workspace, plan: Plan, ingredients: Ingredients, folder: Path) -> None:
    text = render.dockerfile(workspace, plan)
    require_usable(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).write_text(f'{{"format": {_FORMAT}}}\n')
    # The Dockerfile goes first and comes last, so that half a context cannot be built.
    (folder / "Dockerfile").unlink(missing_ok=True)
    for part in _PARTS:
        if (folder / part).exists():
            shutil.rmtree(folder / part)

    for name, layer in ingredients.archives.items():
        _place(layer.path, folder / "layers" / f"{name}.tar.gz")
    for group in (*render.wheel_groups(plan), *render.addon_groups(plan)):
        wheels = [ingredients.wheels[name] for name in group.names]
        for wheel in wheels:
            _place(wheel.path, folder / "wheels" / group.folder / wheel.filename)
        # The version of the file itself: a build can add a local part to the locked one.
        order = "".join(f"{wheel.name}=={wheel.filename.split('-')[1]}\n" for wheel in wheels)
        (folder / "wheels" / group.folder / "order.txt").write_text(order)
    (folder / "tools").mkdir()
    _write_uv(ingredients.wheels.get("uv"), folder / "tools/uv")
    for script in ("install-wheels", "finish.py"):
        shutil.copyfile(_INSIDE / script, folder / "tools" / script)
    add_workspace_files(workspace, folder)
    if ingredients.base:
        write_layout(ingredients.base, folder / BASE, _base_tag(ingredients.base))
    (folder / "Dockerfile").write_text(text, encoding="utf-8")


def commands(plan: Plan, ingredients: Ingredients, folder: Path) -> list[str]:
    """The shell commands that build the context with no registry."""
    build = ["docker", "buildx", "build", "--load", f"--tag={plan.tag}", str(folder)]
    if ingredients.base is None:
        return [shlex.join(build)]
    return [
        f"tar -C {shlex.quote(str(folder / BASE))} -c . | docker load",
        shlex.join([*build, f"--build-arg=BASE={_base_tag(ingredients.base)}"]),
    ]
