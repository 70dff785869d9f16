"""Turns a requirements file, a freeze, a conda export or a live environment into a variant."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rlbake.adopt import fitting, sources
from rlbake.adopt.draft import Draft
from rlbake.base.errors import InputError
from rlbake.base.files import write_text
from rlbake.doctor.edits import Edit
from rlbake.doctor.evidence import Evidence, Mention, Weight
from rlbake.doctor.inventory import Inventory, applies, settle
from rlbake.model.plan import minor
from rlbake.model.variant import NAME, Addon
from rlbake.packages.reader import source_tree
from rlbake.store import Store
from rlbake.workspace import SHIPPED, Workspace

_INSTALLERS = ("pip", "uv")


@dataclass(frozen=True)
class Request:
    name: str
    base: Path
    """The folder that relative paths in the input start from."""
    python: str | None = None
    as_of: datetime.date | None = None
    pins: Mapping[str, str] = field(default_factory=dict)
    """The user's word on packages, which settles a conflict."""
    force: bool = False


def variant_path(workspace: Workspace, request: Request) -> Path:
    """Where the variant will go, once it is sure that nothing will be lost or hidden by that."""
    if not NAME.fullmatch(request.name):
        raise InputError(
            f"'{request.name}' cannot name a variant.",
            "Use lower-case letters and digits, joined by single '-', '_' or '.'.",
        )
    if request.name in workspace.names() and not request.force:
        raise InputError(
            f"There is already a variant called '{request.name}'.",
            "Choose another with --name, or replace it with --force.",
        )
    return workspace.root / "variants" / f"{request.name}.toml"


def draft_variant(
    evidence: Evidence, edits: Sequence[Edit], request: Request, workspace: Workspace, store: Store
) -> Draft:
    _name_checkouts(evidence, request.base)
    for name, version in request.pins.items():
        extras = tuple(sorted({extra for m in evidence.mentions.get(name, ()) for extra in m.extras}))
        evidence.mentions[name] = [Mention(name, "--pin", version, extras=extras)]
    if request.python:
        evidence.host["python"] = {request.python: Weight.LISTED}
    inventory = settle(evidence)
    _refuse_conflicts(inventory)
    if "python" in inventory.host:
        draft = Draft(request.name, python := minor(inventory.host["python"]))
    else:
        draft = Draft(request.name, python := fitting.guess_python(inventory.known))
        draft.changed["python"] = f"the input names no version, so it gets {python} (--python-version)"
        evidence.fact("python", python)
        inventory = settle(evidence)
    variants = workspace.root / "variants"
    for name, every in evidence.mentions.items():
        mentions = [m for m in every if applies(m, python) and not m.absent]
        _refuse_contradictions(mentions, inventory.known.get(name))
        if limits := ",".join(_specifier(m) for m in mentions if m.constraint and _specifier(m)):
            draft.constraints[name] = name + limits
        asked = [m for m in mentions if not m.constraint and (m.weight > Weight.HINT or m.version)]
        if asked and name not in _INSTALLERS and name not in inventory.absent:
            _carry(draft, asked, inventory.known.get(name), request.base, variants, store)
        elif name in _INSTALLERS and name in inventory.known:
            draft.changed[name] = "every image has it, in the newest version at the as-of date"
        elif every and not mentions and name not in inventory.absent:
            draft.not_carried[name] = f"its marker excludes Linux with Python {python}"
    if not draft.requirements and not draft.not_carried:
        raise InputError(
            "The input names no package to adopt.",
            "Give a requirements file, the output of `pip freeze` or `conda env export`, or --python PATH.",
        )
    _make_addons(draft)
    fitting.fit(draft, request.as_of)
    _make_patches(draft, edits)
    draft.not_carried |= evidence.leftovers
    return draft


def write(draft: Draft, workspace: Workspace, request: Request) -> list[Path]:
    """The patches go first, so that the variant never names a file that is missing."""
    files = {workspace.root / "patches" / f"{name}.patch": text for name, text in draft.patches.items()}
    for path, text in files.items():
        if path.exists() and path.read_text() != text and not request.force:
            raise InputError(f"{path} exists.", "Choose another --name, or replace it with --force.")
    files[variant_path(workspace, request)] = draft.text()
    for path, text in files.items():
        write_text(path, text)
    return list(files)


def _name_checkouts(evidence: Evidence, base: Path) -> None:
    """`-e .` names no package. Its folder does."""
    for line, source in evidence.unnamed:
        folder = sources.project_folder(source, base) if source.kind == "path" else None
        try:
            name = source_tree.checkout(folder, {}).name if folder else None
        except InputError:
            name = None
        if name:
            evidence.mention(Mention(name, "requirements", source=source, line=line))
        else:
            evidence.leftover(f"line {line}", "it names no package, and no project on this machine")


def _refuse_conflicts(inventory: Inventory) -> None:
    if "python" in inventory.host_conflicts:
        versions = " and ".join(inventory.host_conflicts["python"])
        raise InputError(f"The input gives Python as {versions}.", "Choose with --python-version.")
    if inventory.conflicts:
        rows = (
            f"  {name}: " + ", ".join(claim.described for claim in claims)
            for name, claims in inventory.conflicts.items()
        )
        name, claims = next(iter(inventory.conflicts.items()))
        example = next(claim.version for claim in claims if claim.version)
        raise InputError(
            "The input disagrees with itself:\n" + "\n".join(rows),
            f"Choose for each, as in --pin {name}=={example}.",
        )


def _refuse_contradictions(mentions: Sequence[Mention], version: str | None) -> None:
    """A pin that a range or a constraint rules out, or two places to take one package from."""
    for mention in mentions:
        limit = _specifier(mention) if mention.constraint else mention.specifier
        if version and limit and not SpecifierSet(limit).contains(version, prereleases=True):
            raise InputError(
                f"The input disagrees with itself:\n  {mention.name}: {version}, but {limit} "
                f"({'a constraint' if mention.constraint else mention.shape}, line {mention.line})",
                f"Choose, as in --pin {mention.name}=={version}.",
            )
    places = {
        (m.source.location, m.source.revision): m
        for m in mentions
        if m.source and m.source.kind != "path" and not m.constraint
    }
    if len(places) > 1:
        lines = " and ".join(str(mention.line) for mention in places.values())
        raise InputError(
            f"The input takes {mentions[0].name} from different places, on lines {lines}.",
            "Keep one of them.",
        )


def _specifier(mention: Mention) -> str:
    return f"=={mention.version}" if mention.version else mention.specifier


def _carry(
    draft: Draft, mentions: list[Mention], version: str | None, base: Path, variants: Path, store: Store
) -> None:
    name = mentions[0].name
    extras = sorted({extra for mention in mentions for extra in mention.extras})
    stem = f"{name}[{','.join(extras)}]" if extras else name
    if source := next((mention.source for mention in mentions if mention.source), None):
        try:
            draft.sources[name] = sources.table(source, base, variants, store)
        except sources.NotCarried as why:
            if not version and (source.editable or source.kind != "path"):
                draft.not_carried[name] = str(why)
                return
            # `pip freeze` in a conda environment shows conda's build folder in place of the version.
            draft.changed[name] = f"{why}, so it comes from the index" + ("" if version else ", unpinned")
        else:
            draft.requirements[name] = stem
            if source.kind == "git" and draft.sources[name]["commit"] != source.revision.lower():
                draft.changed[name] = "it names no commit, so it gets the one that its branch or tag has now"
            if name == "flash-attn" and version:
                draft.pins[name] = version
            return
    ranges = SpecifierSet(",".join(mention.specifier for mention in mentions if mention.specifier))
    draft.requirements[name] = f"{stem}=={version}" if version else f"{stem}{ranges}"
    if version:
        draft.pins[name] = version


def _make_addons(draft: Draft) -> None:
    """What the shipped variants have as an add-on (flash-attn) cannot be an ordinary requirement."""
    shipped = Workspace(SHIPPED)
    models: dict[str, list[tuple[Addon, bool]]] = {}
    for variant in map(shipped.variant, shipped.names()):
        torch = f"torch=={draft.pins.get('torch', '').partition('+')[0]}"
        alike = variant.python == draft.python and torch in variant.requirements
        for name, model in variant.addons.items():
            models.setdefault(name, []).append((model, alike))
    for name in [name for name in draft.requirements if name in models]:
        model, alike = max(models[name], key=lambda entry: entry[1])
        version = Version(draft.pins.pop(name, model.version)).public
        source = draft.sources.pop(name, {})
        del draft.requirements[name]
        addon = model.model_copy(update={"version": version}).model_dump(by_alias=True, exclude_defaults=True)
        if source.get("url", "").endswith(".whl"):
            addon["prebuilt"] = source
        elif source or not (alike and version == model.version):
            addon.pop("prebuilt", None)
            addon |= {"source": source} if source else {}
        draft.addons[name] = addon
        how = "a prebuilt wheel" if "prebuilt" in addon else "a source build, which takes hours"
        draft.changed[name] = f"it is now an add-on, version {version}, from {how}"


def _make_patches(draft: Draft, edits: Sequence[Edit]) -> None:
    versions = draft.pins | {name: addon["version"] for name, addon in draft.addons.items()}
    diffs: dict[str, list[Edit]] = {}
    for edit in edits:
        if edit.package not in versions:
            edit = replace(edit, no_diff="its package is not taken from the index")
        if edit.no_diff:
            draft.not_carried[f"the edit of {edit.path}"] = edit.no_diff
        else:
            diffs.setdefault(edit.package, []).append(edit)
    for package, own in diffs.items():
        header = (
            "Reason: Edited by hand in the adopted environment. Replace this with what the edit is for.\n"
            f"Versions: =={versions[package]}\n\n"
        )
        draft.patches[f"{package}/{draft.name}-edits"] = header + "".join(edit.diff for edit in own)
