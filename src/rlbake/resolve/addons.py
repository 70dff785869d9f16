"""Completes a lock's add-ons with their fallbacks, and with the paths that they leave to other packages."""

from collections.abc import Iterable
from pathlib import PurePosixPath

from packaging.requirements import Requirement
from packaging.version import Version

from rlbake.base import progress
from rlbake.base.errors import InputError
from rlbake.base.files import read_text
from rlbake.model.lock import Addon, Assembly, Fallback, Module, Package
from rlbake.model.variant import Variant, requirement_name
from rlbake.resolve import shipped_addons
from rlbake.workspace import Workspace


def _fallback(
    workspace: Workspace, variant: Variant, addon: Addon, versions: dict[str, str]
) -> Fallback | None:
    stated = variant.addons[addon.name].fallback
    if stated is None:
        return None
    for condition in stated.when:
        version = versions.get(requirement_name(condition))
        if not version or not Requirement(condition).specifier.contains(version, prereleases=True):
            progress.say(f"{addon.name} gets no fallback, because the lock does not have {condition}.")
            return None
    where = variant.where("addons", addon.name)
    if addon.source is None:
        raise InputError(
            f"{where}: the fallback of '{addon.name}' is made from its source, and it has none.",
            f"Add [addons.{addon.name}.build] for the index's sdist, or [addons.{addon.name}.source].",
        )
    if stated.suffix == addon.suffix:
        raise InputError(
            f"{where}: '{addon.name}' and its fallback have the same suffix.",
            "Change one, so that the two images get different tags.",
        )
    modules = tuple(
        Module(filename=PurePosixPath(name).name, text=read_text(workspace.patch_path(variant, name)))
        for name in stated.modules
    )
    changes = {
        "version": f"{Version(addon.version).public}+{stated.local_version}",
        "build": None,
        "assembly": Assembly(keep=stated.keep, modules=modules),
    }
    return Fallback(suffix=stated.suffix, package=addon.source.model_copy(update=changes), note=stated.note)


def complete(
    workspace: Workspace, variant: Variant, addons: Iterable[Addon], packages: Iterable[Package]
) -> tuple[Addon, ...]:
    versions = {package.name: package.version for package in packages}
    addons = list(addons)
    # A plain requirement of flash-attn is locked as the shipped add-on.
    implied = {
        each.name: shipped_addons.model(each.name) for each in addons if each.name not in variant.addons
    }
    variant = variant.model_copy(update={"addons": variant.addons | implied})
    completed = []
    for addon in addons:
        leave_out = variant.addons[addon.name].leave_out
        fallback = _fallback(workspace, variant, addon, versions | {addon.name: addon.version})
        completed.append(addon.model_copy(update={"leave_out": leave_out, "fallback": fallback}))
    return tuple(completed)
