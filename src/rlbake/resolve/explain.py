"""Say why a variant does not resolve, in terms of its own lines."""

import contextlib
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

import tomlkit
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rlbake.base.errors import InputError, RlbakeError, VerdictError, did_you_mean
from rlbake.model.variant import Build, Variant, requirement_name
from rlbake.resolve.repair import Change
from rlbake.resolve.uv import UnknownPackage, Unsatisfiable
from rlbake.workspace import SHIPPED

# An index can't be asked for near spellings. These join the names in the shipped locks.
_OFTEN_ADDED = (
    "bitsandbytes",
    "decord",
    "deepspeed",
    "liger-kernel",
    "math-verify",
    "mlflow",
    "swanlab",
    "timm",
)


class Conflict(VerdictError):
    """Requirements that cannot all be met, explained by the variant's lines."""


def _lines(variant: Variant, building: str = "") -> Iterator[tuple[str, tuple[str, ...], str]]:
    """What the variant asks of the image, or of one package's build: a package, its key, and how it reads."""
    if building in variant.addons:
        for requirement in variant.addons[building].build.requires:
            yield requirement_name(requirement), ("addons", building), f"{requirement} (to build {building})"
    elif building in variant.builds:
        for requirement in variant.builds[building].requires:
            yield requirement_name(requirement), ("builds", building), f"{requirement} (to build {building})"
    for requirement in variant.requirements if not building else ():
        yield (name := requirement_name(requirement)), ("requirements", name), requirement
    for override in variant.overrides:
        name = requirement_name(override.requirement)
        yield name, ("overrides", name), f"{override.requirement} (an override)"
    for name, source in variant.sources.items():
        yield name, ("sources", name), f"{name}, from {source.url or source.git or source.path}"
    for name, addon in variant.addons.items():
        yield name, ("addons", name), f"{name}=={addon.version} (an add-on)"
        for requirement in addon.requires if not building else ():
            yield requirement_name(requirement), ("addons", name), f"{requirement} (for {name})"


def unsatisfiable(
    variant: Variant, error: Unsatisfiable, sourced: Mapping[str, str], building: str = ""
) -> Conflict:
    """`sourced` has each source's version. `building` names the package whose build is at fault, if any."""
    mentioned = {canonicalize_name(word.rstrip(".")) for word in re.findall(r"[\w.-]+", error.explanation)}
    involved = [
        (variant.where(*key), f"{text} (version {sourced.get(name)})" if key[0] == "sources" else text)
        for name, key, text in _lines(variant, building)
        if name in mentioned
    ]
    dated = [remark for remark in error.remarks if "exclude-newer" in remark]
    if dated:
        involved.append((variant.where("as-of"), f"as-of = {variant.as_of}"))
    if re.search(r"Python|ABI tag", error.explanation):
        involved.append((variant.where("python"), f'python = "{variant.python}"'))

    width = max((len(where) for where, _ in involved), default=0)
    quoted = "".join(f"\n  {where:{width}}  {text}" for where, text in involved)
    reasoning = re.sub(r"\byou require\b", "the variant requires", error.explanation)
    reasoning = reasoning.replace("your requirements", "its requirements")
    hints = [
        re.sub(r" Consider using .*", "", remark).replace("`exclude-newer`", "'as-of'")
        for remark in error.remarks
    ]
    subject = f"What it takes to build {building}" if building else f"The requirements of '{variant.name}'"
    lines = f" These lines take part:{quoted}" if involved else ""
    return Conflict(f"{subject} cannot all be met.{lines}\n\n{reasoning}\n", "\n".join(hints))


def advised(error: RlbakeError, changes: Sequence[Change] | None) -> RlbakeError:
    """The error, with changes that were tried and gave a lock. None means that no such change was found."""
    if changes:
        rows = [f"rlbake tried this, and the variant then locks ({len(changes)} changes):"]
        if len(changes) == 1:
            rows = ["rlbake tried this change, and the variant then locks:"]
        for change in changes:
            rows += ["", *(f"  {line}" for line in _edit(change).splitlines())]
        advice = "\n".join(rows)
    else:
        advice = "rlbake found no small change that gives a lock."
        if isinstance(error, Conflict):
            advice += " Remove one of these requirements, or ask for another version of it."
    return VerdictError(error.message, f"{error.hint}\n{advice}".strip())


def _edit(change: Change) -> str:
    """The change as text to put into the variant."""
    match change.kind:
        case "override":
            return tomlkit.dumps({"overrides": [{"requirement": change.value, "reason": change.reason}]})
        case "require":
            edit = f"In 'requirements', ask for \"{change.value}\"."
        case "remove":
            edit = f"Remove {change.name} from 'requirements'. If it is inherited, add it to 'drop'."
        case "as-of":
            edit = f"as-of = {change.value}"
        case "build-requires" | "build-env":
            settings = change.built(Build()).model_dump(exclude_defaults=True)
            edit = tomlkit.dumps({"builds": {change.name: settings}})
    return f"# {change.reason}\n{edit}"


def undated(variant: Variant, names: Sequence[str]) -> str:
    listed = ", ".join(sorted(names)[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
    return (
        f"warning: as-of = {variant.as_of} was not applied to {listed}. "
        "Their index gives no upload dates, or uv's settings turn the date off for it."
    )


def unknown(variant: Variant, error: UnknownPackage, building: str = "") -> InputError:
    key = next((key for name, key, _ in _lines(variant, building) if name == error.name), None)
    place = f"{variant.where(*key)}: '{key[0]}'" if key else f"The build of {building}"
    return InputError(
        f"{place}: there is no package '{error.name}' on the index.",
        did_you_mean(error.name, _known_names(variant) - {error.name})
        or f"Check the spelling. If it is not on the index, say where it is under [sources.{error.name}].",
    )


def refuse_idle(variant: Variant, names: Collection[str]) -> None:
    """A misspelt name under [builds] or [[overrides]] would otherwise do nothing, in silence."""
    keys = [("builds", name) for name in variant.builds]
    overrides = (Requirement(override.requirement) for override in variant.overrides)
    # With a marker that never holds, an override is the way to remove a dependency.
    keys += [("overrides", canonicalize_name(override.name)) for override in overrides if not override.marker]
    for table, name in keys:
        if name not in names and variant.origin(table, name)[0] == variant.files[-1]:
            raise InputError(
                f"{variant.where(table, name)}: '{table}': nothing in the variant needs '{name}'.",
                did_you_mean(name, names) or "Remove the entry, or add the package to 'requirements'.",
            )


def refuse_overruled(variant: Variant, versions: Mapping[str, str]) -> None:
    """uv lets an override beat any requirement. It must not beat one that a later file wrote, unseen."""
    overridden = {requirement_name(override.requirement) for override in variant.overrides}
    for requirement in map(Requirement, variant.requirements):
        name = canonicalize_name(requirement.name)
        if name not in overridden or name not in versions or requirement.marker:
            continue
        asked, overruled = (
            variant.files.index(variant.origin(key, name)[0]) for key in ("requirements", "overrides")
        )
        if asked > overruled and not requirement.specifier.contains(versions[name], prereleases=True):
            raise VerdictError(
                f"{variant.where('requirements', name)} requires {requirement}, but the override at "
                f"{variant.where('overrides', name)} gives {versions[name]}.",
                f"Restate the override with the version that you want, or add '{name}' to 'drop'.",
            )


def _known_names(variant: Variant) -> set[str]:
    names = {*_OFTEN_ADDED, *(name for name, _, _ in _lines(variant))}
    for root in {SHIPPED, variant.files[-1].parent.parent}:
        for lock in root.glob("lockfiles/*/lock.json"):
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                names |= {package["name"] for package in json.loads(lock.read_bytes())["packages"]}
    return names
