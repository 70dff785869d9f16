"""Say why a variant does not resolve, in terms of its own lines."""

import contextlib
import json
import re
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from rlbake.errors import InputError, VerdictError, did_you_mean
from rlbake.lock.uv import UnknownPackage, Unsatisfiable
from rlbake.variant import Variant, requirement_name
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


def _lines(variant: Variant) -> Iterator[tuple[str, tuple[str, ...], str]]:
    """Each thing that the variant asks of the resolver: the package, its key, and how it reads."""
    for requirement in variant.requirements:
        yield (name := requirement_name(requirement)), ("requirements", name), requirement
    for override in variant.overrides:
        name = requirement_name(override.requirement)
        yield name, ("overrides", name), f"{override.requirement} (an override)"
    for name, source in variant.sources.items():
        yield name, ("sources", name), f"{name}, from {source.url or source.git or source.path}"
    for name, addon in variant.addons.items():
        yield name, ("addons", name), f"{name}=={addon.version} (an add-on)"
        for requirement in (*addon.requires, *addon.build.requires):
            yield requirement_name(requirement), ("addons", name), f"{requirement} (for {name})"
    for name, build in variant.builds.items():
        for requirement in build.requires:
            yield requirement_name(requirement), ("builds", name), f"{requirement} (to build {name})"


def unsatisfiable(variant: Variant, error: Unsatisfiable, subject: str = "") -> VerdictError:
    mentioned = {canonicalize_name(word.rstrip(".")) for word in re.findall(r"[\w.-]+", error.explanation)}
    involved = [(variant.where(*key), text) for name, key, text in _lines(variant) if name in mentioned]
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
    hints.append(
        "Move 'as-of' later, or ask for an older version."
        if dated
        else "Change one of these lines, or, if a package's declared range is wrong, add to [[overrides]]."
    )
    heading = f"{subject or f'The requirements of {variant.name!r}'} cannot all be met."
    lines = f" These lines take part:{quoted}" if involved else ""
    return VerdictError(f"{heading}{lines}\n\n{reasoning}\n", "\n".join(hints))


def unknown(variant: Variant, error: UnknownPackage, subject: str = "") -> InputError:
    key = next((key for name, key, _ in _lines(variant) if name == error.name), None)
    place = f"{variant.where(*key)}: '{key[0]}'" if key else subject or variant.name
    return InputError(
        f"{place}: there is no package '{error.name}' on the index.",
        did_you_mean(error.name, _known_names(variant) - {error.name})
        or f"Check the spelling. If it is not on the index, say where it is under [sources.{error.name}].",
    )


def _known_names(variant: Variant) -> set[str]:
    names = {*_OFTEN_ADDED, *(name for name, _, _ in _lines(variant))}
    for root in {SHIPPED, variant.files[-1].parent.parent}:
        for lock in root.glob("lockfiles/*/lock.json"):
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                names |= {package["name"] for package in json.loads(lock.read_bytes())["packages"]}
    return names
