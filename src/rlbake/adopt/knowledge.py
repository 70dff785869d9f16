"""The facts in knowledge.toml, and the package names that rlbake has reason to trust."""

import functools
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path

from packaging.requirements import Requirement

from rlbake.check import import_names
from rlbake.model.lock import Lock
from rlbake.workspace import SHIPPED, Workspace, shipped_trainers

_DATA = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))

ENGINES = ("vllm", "sglang")
STACK: list[str] = _DATA["stack"]
COMES_WITH_TORCH: str = _DATA["comes-with-torch"]
NEEDLESS_SYSTEM: str = _DATA["needless-system"]
NEEDLESS_VARIABLES: str = _DATA["needless-variables"]
SECRET_VARIABLES: str = _DATA["secret-variables"]
MAKERS_WHEELS: dict[str, dict[str, str]] = _DATA["makers-wheels"]
MISFITS: dict[str, list[dict[str, str]]] = _DATA["misfits"]
NOT_ONLY_TEXT: str = _DATA["not-only-text"]
TEXT_MODELS: dict[str, str] = _DATA["text-models"]
REQUIRES_PYTHON: dict[str, str] = _DATA["requires-python"]
DELETED: dict[str, str] = _DATA["deleted"]
_IMPORTS: dict[str, list[str]] = _DATA["imports"]


@functools.cache
def shipped_locks() -> list[Lock]:
    shipped = Workspace(SHIPPED)
    return [lock for name in shipped.names() if (lock := shipped.stored_lock(name))]


@functools.cache
def well_known() -> frozenset[str]:
    """Packages whose name on the index is certainly theirs, and not a stranger's."""
    locked = {name for lock in shipped_locks() for name in lock.versions()}
    trainers = {trainer.package for trainer in shipped_trainers() if trainer.on_index and trainer.package}
    partners = {name for trainer in shipped_trainers() for name in trainer.partners}
    return frozenset({*locked, *trainers, *partners, *STACK, *(names[0] for names in _IMPORTS.values())})


def is_upstream(git_url: str) -> bool:
    return any(part in _DATA["upstream-owners"] for part in git_url.lower().split("/")[-2:-1])


def supplied(module: str) -> list[str]:
    """Its top-level module, and any inner one that needs a package of its own."""
    return [module.partition(".")[0], *(name for name in _IMPORTS if f"{module}.".startswith(f"{name}."))]


def suppliers(module: str) -> list[str]:
    """The packages that are known to supply it."""
    name = module.lower().replace("_", "-")
    is_known = name in well_known() or import_names.requirement_for(module) == name
    return _IMPORTS.get(module) or ([name] if is_known else [])


def undeclared(versions: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each of these releases that imports a package which it does not require, with that package."""
    for releases, name in _DATA["undeclared"].items():
        user = Requirement(releases)
        if user.name in versions and user.specifier.contains(versions[user.name], prereleases=True):
            yield user.name, name


def why_not_from_the_index(name: str) -> str:
    if name in DELETED:
        return "its releases were deleted from the index"
    for group in _DATA["left-out"]:
        if name in group["packages"]:
            return str(group["reason"])
    if name in shipped_trainers().packages() and name not in well_known():
        return "this trainer is not on the index: adopt its checkout, or give it a [sources] entry"
    return ""
