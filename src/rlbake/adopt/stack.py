"""What follows from the resolved versions: the CUDA toolkit, the shipped stack to start from, the add-ons."""

import contextlib
from collections.abc import Mapping

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rlbake.adopt import knowledge, sources
from rlbake.adopt.draft import Draft
from rlbake.adopt.recipe import Dropped, Want
from rlbake.doctor.evidence import Source
from rlbake.model.lock import Lock
from rlbake.model.plan import minor
from rlbake.model.variant import Addon, Variant, requirement_name
from rlbake.packages.reader.wheel_tags import wheel_rank
from rlbake.store import Store
from rlbake.workspace import SHIPPED, Workspace

# Blackwell needs CUDA 12.8, so an older stack cannot promise the default list of GPUs.
_GPUS_BEFORE_BLACKWELL = ("8.0", "8.9", "9.0")


def choose_cuda(draft: Draft, versions: Mapping[str, str]) -> None:
    """The toolkit has to be the CUDA of torch's own libraries."""
    runtimes = [
        Version(version) for name, version in versions.items() if name.startswith("nvidia-cuda-runtime")
    ]
    if not runtimes:
        return
    if max(runtimes).major < 12:
        draft.not_carried.append(Dropped("nvcc", "conda-forge has it only from CUDA 12 on"))
        return
    draft.extends, draft.cuda = "_cuda", minor(str(max(runtimes)))
    draft.because["cuda"] = "The CUDA version of the locked torch's own libraries."
    if Version(draft.cuda) < Version("12.8"):
        draft.gpus = _GPUS_BEFORE_BLACKWELL


def nearest(draft: Draft, versions: Mapping[str, str]) -> Lock | None:
    """The shipped stack with the same torch, engine and CUDA. Those are most of an image's bytes."""
    trainer = Workspace(SHIPPED).trainers().recognise(versions)

    def fits(lock: Lock) -> bool:
        # A variant inherits the trainer that its parent names.
        if lock.trainer and not (trainer and trainer.name == lock.trainer):
            return False
        theirs = lock.versions()
        same_engines = all((name in theirs) == (name in versions) for name in knowledge.ENGINES)
        return lock.cuda == draft.cuda and same_engines and theirs.get("torch") == versions.get("torch", "")

    def likeness(lock: Lock) -> float:
        return len(lock.versions().keys() & versions.keys()) / len(lock.versions().keys() | versions.keys())

    lock = max(
        (lock for lock in knowledge.shipped_locks() if lock.variant != draft.name and fits(lock)),
        key=likeness,
        default=None,
    )
    if lock and minor(lock.python) != draft.python:
        option = f"--python-version {minor(lock.python)}"
        draft.notes.append(f"With {option}, the image would share its layers with '{lock.variant}'.")
        return None
    return lock


def extend(draft: Draft, lock: Lock, versions: Mapping[str, str], limits: Mapping[str, str]) -> None:
    """Start from a shipped stack. `limits` are the ranges that the repository gives for each package."""
    shipped = Workspace(SHIPPED)
    parent, theirs = shipped.latest(lock.variant), lock.versions()
    trainer = shipped.trainers().of_lock(lock)
    own = trainer.package if trainer else None
    # The stack's other additions are there for its trainer, in that very release.
    same_trainer = own is not None and own not in draft.sources and versions.get(own) == theirs[own]
    draft.extends, draft.gpus = lock.variant, ()
    draft.because["extends"] = "The nearest shipped stack. It has the same torch, so the images share layers."
    for name in _additions(parent):
        limit = SpecifierSet(limits.get(name, ""))
        fits = name in theirs and name not in draft.sources and limit.contains(theirs[name], prereleases=True)
        if not fits or not (name in versions or same_trainer):
            draft.drop.append(name)
    draft.drop += [name for name in parent.builds if name not in versions and not same_trainer]
    draft.because["drop"] = "The repository does not use these, or has its own."
    if parent.as_of > draft.as_of:
        draft.as_of = parent.as_of
        draft.because["as-of"] = f"The date of '{lock.variant}', whose versions are kept where they fit."


def _additions(parent: Variant) -> list[str]:
    base = parent.files[0]
    names = dict.fromkeys(map(requirement_name, parent.requirements))
    return [name for name in names if parent.origin("requirements", name)[0] != base]


def has_fallback(addon: Addon, name: str, versions: Mapping[str, str]) -> bool:
    known = {**versions, name: addon.version}
    conditions = map(Requirement, addon.fallback.when) if addon.fallback else None
    return conditions is not None and all(
        each.name in known and each.specifier.contains(known[each.name], prereleases=True)
        for each in conditions
    )


def fitted(draft: Draft, name: str, addon: Addon, versions: Mapping[str, str]) -> Addon:
    """The add-on, in another release if this one is known not to work with a locked package."""
    for misfit in knowledge.MISFITS.get(name, ()):
        other = Requirement(misfit["beside"])
        is_there = other.name in versions and versions[other.name] in other.specifier
        if is_there and addon.version in SpecifierSet(misfit["releases"]):
            draft.explain(name, f"{addon.version} is replaced, because {misfit['reason']}")
            addon = addon.model_copy(update={"version": misfit["use"]})
    return addon


def write_addon(
    draft: Draft, name: str, addon: Addon, want: Want | None, versions: Mapping[str, str], store: Store
) -> None:
    """Choose how the add-on gets into the image, with a compile as the last resort."""
    table = addon.model_dump(by_alias=True, exclude_defaults=True)
    table.pop("without", None)  # That advice is for the shipped variant's trainer.
    falls_back = has_fallback(addon, name, versions)
    if not falls_back:
        table.pop("fallback", None)
    source = want.source if want else None
    if source and source.kind != "path" and not source.location.endswith(".whl"):
        with contextlib.suppress(sources.NotCarried):
            table["source"] = sources.table(source, store)
    elif prebuilt := _prebuilt(draft, name, addon, source, versions, store, ask_the_maker=not falls_back):
        table["prebuilt"] = prebuilt
    draft.addons[name] = table
    draft.requirements.pop(name, None)
    if "prebuilt" in table:
        how = "from a prebuilt wheel"
    elif falls_back:
        how = "from its fallback, which needs no compiler"
    else:
        how = "from a source build"
        draft.notes.append(_compile_warning(draft, name, addon, versions))
    draft.explain(name, f"it is an add-on, version {addon.version}, {how}")


def _compile_warning(draft: Draft, name: str, addon: Addon, versions: Mapping[str, str]) -> str:
    torch = f"torch {versions['torch']}" if "torch" in versions else "this stack"
    lines = [f"warning: building this image will compile {name} {addon.version}, which takes hours."]
    if addon.fallback:
        lines += [
            f"rlbake's fallback for it needs {' and '.join(addon.fallback.when)}, and you have {torch}."
        ]
    if url := _makers_wheel(draft, name, addon, versions):
        lines += [f"Its prebuilt wheel could not be downloaded from {url}"]
        lines += ["To avoid compiling, run adopt again on a machine that can download it."]
    else:
        lines += [f"To avoid compiling, name a wheel under [addons.{name}.prebuilt] in the variant."]
    lines += [f"To leave it out, add --without {name} to `build` and `smoke`."]
    return "\n  ".join(lines)


def _makers_wheel(draft: Draft, name: str, addon: Addon, versions: Mapping[str, str]) -> str | None:
    """The URL at which the add-on's maker would publish a wheel for this stack."""
    torch = versions.get("torch")
    for torches, template in knowledge.MAKERS_WHEELS.get(name, {}).items():
        if draft.cuda and torch and torch in SpecifierSet(torches):
            python, cuda = "cp" + draft.python.replace(".", ""), draft.cuda.partition(".")[0]
            return template.format(version=addon.version, cuda=cuda, torch=minor(torch), python=python)
    return None


def _prebuilt(
    draft: Draft,
    name: str,
    addon: Addon,
    source: Source | None,
    versions: Mapping[str, str],
    store: Store,
    ask_the_maker: bool,
) -> dict[str, str] | None:
    torch = versions.get("torch", "")
    candidates = []
    if source and source.kind == "url":
        filename = source.location.rpartition("/")[2].replace("%2B", "+")
        same_torch = "torch" not in filename or not torch or f"torch{minor(torch)}" in filename
        if same_torch and wheel_rank(filename, draft.python) is not None:
            candidates.append(source)
    for lock in knowledge.shipped_locks() if not candidates else ():
        same_stack = (lock.versions().get("torch"), minor(lock.python)) == (torch, draft.python)
        for theirs in lock.addons:
            if same_stack and (theirs.name, theirs.version) == (name, addon.version) and theirs.prebuilt:
                return {"url": str(theirs.prebuilt.url), "sha256": theirs.prebuilt.sha256}
    if ask_the_maker and (url := _makers_wheel(draft, name, addon, versions)):
        candidates.append(Source("url", url))
    for candidate in candidates:
        with contextlib.suppress(sources.NotCarried):
            return sources.table(candidate, store)
    return None
