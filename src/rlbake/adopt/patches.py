"""Patches for the locked packages: a user's edits, the repository's diffs, and rlbake's own."""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from rlbake.adopt.checkout import Checkout, read
from rlbake.adopt.draft import Draft
from rlbake.adopt.recipe import Dropped, Recipe
from rlbake.base.errors import InputError
from rlbake.base.files import read_text
from rlbake.doctor.edits import Edit
from rlbake.packages import patches, patchfile
from rlbake.packages.reader import pins
from rlbake.packages.reader.distribution import Distribution
from rlbake.store import Store
from rlbake.workspace import SHIPPED


def _file(reason: str, version: str, diff: str) -> str:
    return f"Reason: {reason}\nVersions: =={version}\n\n{diff}"


def from_edits(draft: Draft, edits: Sequence[Edit], versions: Mapping[str, str]) -> None:
    diffs: dict[str, str] = {}
    for edit in edits:
        if edit.package not in versions:
            edit = replace(edit, no_diff="its package is not taken from the index")
        if edit.no_diff:
            draft.not_carried.append(Dropped(f"the edit of {edit.path}", edit.no_diff))
        else:
            diffs[edit.package] = diffs.get(edit.package, "") + edit.diff
    for package, diff in diffs.items():
        reason = "Edited by hand in the adopted environment. Replace this with what the edit is for."
        draft.patches[f"{package}/{draft.name}-edits"] = _file(reason, versions[package], diff)


def from_rlbake(draft: Draft, versions: Mapping[str, str], inherited: Sequence[str]) -> None:
    patched = {name.partition("/")[0] for name in draft.patches}
    for path in sorted(SHIPPED.glob("patches/*/*.patch")):
        package, name = path.parent.name, f"{path.parent.name}/{path.stem}"
        patch = patchfile.parse(read_text(path), name)
        if package not in versions or not patch.fits(versions[package]) or name in inherited:
            continue
        if package in patched:
            draft.notes.append(f"The shipped patch {name} also fits, but may overlap yours. {patch.reason}")
        else:
            draft.patches[name] = None
            draft.changed[name] = f"this shipped patch is added. {patch.reason.removesuffix('.')}"


def from_repository(
    draft: Draft,
    checkout: Checkout,
    recipe: Recipe,
    asked: Sequence[Path],
    versions: Mapping[str, str],
    store: Store,
) -> None:
    """Carry the diffs that the instructions apply or the user asks for, and offer the others that fit."""
    packages = {name.replace("-", "_"): name for name in versions}

    def opened(package: str) -> Distribution:
        pin = pins.Pin(package, Version(versions[package]))
        return pins.read(pins.find(pin, draft.python, store), store)

    shipped = [checkout.root / name for name in checkout.matching(r".*\.(patch|diff)")]
    for path in dict.fromkeys([*recipe.patch_files, *asked, *shipped]):
        name = checkout.relative(path)
        package, diff = _rebased(read(path), packages)
        problem = (
            _misfit(diff, opened(package)) if package else "it changes no package that comes from the index"
        )
        if problem:
            draft.not_carried.append(Dropped(name, problem))
        elif path in (*recipe.patch_files, *asked):
            _carry(draft, package, path, _file(f"The repository's {name}.", versions[package], diff))
        else:
            draft.notes.append(
                f"{name} applies to {package} {versions[package]}, but the instructions do not apply it. "
                f"To apply it, add --patch {name}."
            )
    for target, path in recipe.replaced.items():
        name, package = checkout.relative(path), packages.get(target.partition("/")[0], "")
        if not package or target not in (distribution := opened(package)).sizes:
            draft.not_carried.append(Dropped(name, f"it replaces {target}, which no locked package has"))
            continue
        old = distribution.read(target).decode(errors="replace").splitlines(keepends=True)
        new = read(path).splitlines(keepends=True)
        if diff := "".join(difflib.unified_diff(old, new, f"a/{target}", f"b/{target}")):
            reason = f"The repository replaces this file with its {name}."
            _carry(draft, package, path, _file(reason, versions[package], diff))


def _carry(draft: Draft, package: str, path: Path, text: str) -> None:
    name = f"{package}/{draft.name}-{re.sub(r'[^A-Za-z0-9_.-]', '-', path.stem)}"
    draft.patches[name] = text
    draft.changed[name] = f"the repository's {path.name} is now a patch"


def _rebased(text: str, packages: Mapping[str, str]) -> tuple[str, str]:
    """The package that a diff changes, and the diff with paths as they lie under site-packages.

    It was made in that package's repository, or in an environment. Files outside the package are left out.
    """
    found, kept = "", []
    for source, target, hunks in re.findall(
        r"(?m)^--- (\S+).*\n\+\+\+ (\S+).*\n((?:(?!--- .*\n\+\+\+ |-- \n)[-+ @\\].*\n|\n(?=[-+ @]))+)", text
    ):
        written = source if target == "/dev/null" else target
        parts = re.sub(r"^(.*-packages/|[ab]/)?((src|python)/)?", "", written).split("/")
        if parts[0] in packages and found in ("", packages[parts[0]]):
            found, path = packages[parts[0]], "/".join(parts)
            old, new = (
                name if name == "/dev/null" else f"{side}/{path}"
                for side, name in zip("ab", (source, target), strict=True)
            )
            kept.append(f"--- {old}\n+++ {new}\n{hunks}")
    return found, "".join(kept)


def _misfit(diff: str, distribution: Distribution) -> str:
    try:
        edits = patchfile.edits(diff, "it")
    except InputError as error:
        return error.message
    for edit in edits:
        if why := patches.mismatch(
            edit, distribution.read(edit.path) if edit.path in distribution.sizes else None
        ):
            return f"it does not apply to {distribution}: {edit.path}: {why}"
    return ""
