"""What ties a lock to the variant, patches and local folders that it came from."""

from collections.abc import Iterator, Mapping
from typing import Any

from packaging.requirements import Requirement

from rlbake.model.lock import Lock, Override
from rlbake.model.variant import Variant, requirement_name
from rlbake.store import key_of

# These steer the tool and never reach an image.
_NOT_INPUTS = {"format", "extends", "drop", "aliases", "accept", "optional_toolchain"}


def inputs_hash(variant: Variant, patches: Mapping[str, str]) -> str:
    """Comments, layout and the order of requirements make no difference. `patches` is name to text."""
    stated = variant.model_dump(mode="json", exclude=_NOT_INPUTS, exclude_defaults=True)
    stated["requirements"] = sorted(variant.requirements)
    folders = {}
    for name in (*variant.sources, *variant.addons):
        if folder := variant.folder(name):
            from rlbake.packages.sources import folder_digest

            folders[name] = folder_digest(folder)
    return key_of(stated, dict(patches), folders)


def copied(variant: Variant) -> dict[str, Any]:
    """The fields of a lock that repeat what the variant states."""
    return {
        "variant": variant.name,
        "description": variant.description,
        "as_of": variant.as_of,
        "cuda": variant.cuda,
        "models": variant.models,
        "trainer": variant.trainer,
        "entry": variant.entry,
        "gpus": variant.gpus,
        "driver": variant.driver,
        "env": dict(sorted(variant.env.items())),
        "steps": variant.steps,
        "requirements": tuple(sorted(variant.requirements)),
        "overrides": tuple(Override(requirement=o.requirement, reason=o.reason) for o in variant.overrides),
    }


def contradictions(variant: Variant, patches: Mapping[str, str], lock: Lock) -> Iterator[str]:
    """Where a lock departs from the variant although its `inputs` match: it was edited, or merged badly."""
    for name, value in copied(variant).items():
        if getattr(lock, name) != value:
            yield f"its '{name}' is not the variant's"
    pythons = [file.version for file in lock.toolchain if (file.prefix, file.name) == ("python", "python")]
    if pythons != [lock.python] or not lock.python.startswith(f"{variant.python}."):
        yield "its 'python' is not the variant's"
    asked = None if variant.base_image else (tuple(sorted(variant.system.packages)), variant.system.security)
    if (lock.system and (lock.system.requested, lock.system.security)) != asked:
        yield "its 'system' is not the variant's"
    for patch in lock.patches:
        if not any(patch.diff.strip() in text for text in patches.values()):
            yield f"its patch {patch.package}/{patch.name} is not one of the variant's"
    for form in (form for addon in lock.addons for form in addon.forms().values()):
        for module in form.assembly.modules if form.assembly else ():
            if module.text not in patches.values():
                yield f"its module {module.filename} is not the variant's"
    stated = {requirement_name(line): line for line in variant.requirements}
    stated |= {requirement_name(override.requirement): override.requirement for override in variant.overrides}
    for name, line in stated.items():
        wanted, package = Requirement(line), lock.package(name)
        if wanted.marker or any(addon.name == name for addon in lock.addons):
            continue
        if package is None and line in variant.requirements:
            yield f"{name} is required but not locked"
        elif package and not wanted.specifier.contains(package.version, prereleases=True):
            yield f"{name} is locked at {package.version}, which does not meet '{line}'"
