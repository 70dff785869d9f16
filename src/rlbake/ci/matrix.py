"""Which variants a change touches."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rlbake.model.family import Families
from rlbake.model.lock import Lock
from rlbake.model.variant import Variant
from rlbake.workspace import SHIPPED, Workspace

# Every other part of rlbake can change an image or its test, where rlbake is in the same repository.
_CANNOT_CHANGE_AN_IMAGE = ("adopt", "cache", "ci", "doctor", "publish", "run", "__pycache__")


def _tool_files() -> Iterator[Path]:
    yield SHIPPED / "pyproject.toml"  # It pins the compressor, which sets every digest.
    yield SHIPPED / "lockfiles/tool"
    parts = (SHIPPED / "src/rlbake").glob("*")
    yield from (part for part in parts if part.name not in _CANNOT_CHANGE_AN_IMAGE)


def inputs(workspace: Workspace, variant: Variant) -> Iterator[Path]:
    """The files and folders whose change calls for building and smoking the variant again."""
    yield from variant.files
    yield from (workspace.patch_path(variant, name) for name in variant.patch_files())
    yield from filter(None, map(variant.folder, (*variant.sources, *variant.addons)))
    yield from (folder / variant.name for folder in workspace.folders("lockfiles"))
    yield workspace.root / "docker" / variant.name
    yield from (folder for kind in ("families", "trainers") for folder in workspace.folders(kind))
    if variant.steps:
        yield workspace.root / "files"
    for folder in workspace.folders("templates"):
        yield from (path for path in folder.glob("*") if path.name.startswith("Dockerfile"))
        yield folder / variant.name
    yield from _tool_files()


def _torch_extensions(lock: Lock) -> list[str]:
    """Packages that are compiled against torch, which takes far longer than any other source build."""
    return [
        package.name
        for package in lock.packages
        if package.build and any(requirement.name == "torch" for requirement in package.build.requires)
    ]


def row(variant: Variant, families: Families, lock: Lock | None) -> dict[str, str]:
    """`models` are the smoke job's models for the variant's families, as words for a shell.

    `compiles` names the torch extensions that a build must compile, and is absent if there are none.
    """
    models = sorted(families.default_models(variant.models))
    found = {"variant": variant.name, "device": "cuda" if variant.cuda else "cpu", "models": " ".join(models)}
    if lock and (extensions := _torch_extensions(lock)):
        found["compiles"] = " ".join(extensions)
    return found


def select(workspace: Workspace, names: Sequence[str], changed: Sequence[Path] | None) -> list[Variant]:
    """The named variants, or else the workspace's own; with `changed`, only those that it touches."""
    names = names or workspace.own_names() or workspace.names()
    variants = list({variant.name: variant for variant in map(workspace.variant, names)}.values())
    if changed is None:
        return variants
    touched = {folder for path in changed for folder in (path, *path.parents)}
    return [variant for variant in variants if touched.intersection(inputs(workspace, variant))]
