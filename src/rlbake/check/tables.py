"""What the checker knows that no wheel says: the files in data/."""

import functools
import re
import sys
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

DATA = Path(__file__).parent / "data"


@functools.cache
def table(name: str) -> dict[str, Any]:
    return tomllib.loads((DATA / f"{name}.toml").read_text(encoding="utf-8"))


@dataclass(frozen=True)
class EntryPoints:
    modules: Mapping[str, Sequence[str]]
    together: Mapping[str, Sequence[tuple[str, str]]]
    """For each package: another package, and a module that is an entry point only beside it."""
    foundations: Sequence[str]
    trainers: Sequence[str]


@functools.cache
def entry_points() -> EntryPoints:
    data = table("entry-points")
    together = {
        name: [(other, module) for other, modules in entry.get("with", {}).items() for module in modules]
        for name, entry in data["packages"].items()
    }
    modules = {name: entry["modules"] for name, entry in data["packages"].items()}
    return EntryPoints(modules, together, data["foundations"], data["trainers"])


@dataclass(frozen=True)
class Family:
    name: str
    modules: Mapping[str, Sequence[str]] = field(default_factory=dict)


def _letters(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "", text.rpartition("/")[2].lower())


def family(spelling: str) -> Family:
    """The family of 'qwen3-vl', 'qwen3_vl' or 'Qwen/Qwen3-VL-8B-Instruct'. An unknown one has no modules."""
    families = table("entry-points")["families"]
    matching = [name for name in families if _letters(spelling).startswith(_letters(name))]
    name = max(matching, key=len, default=spelling)
    return Family(name, families.get(name, {}))


def standard_library(python: str) -> frozenset[str]:
    """The top-level modules of that Python, whichever this one is."""
    minor = int(python.split(".")[1])
    history = table("modules")["python"]
    names = set(sys.stdlib_module_names)
    for version, modules in history["added"].items():
        names = names | set(modules) if int(version.split(".")[1]) <= minor else names - set(modules)
    for version, modules in history["removed"].items():
        names = names - set(modules) if int(version.split(".")[1]) <= minor else names | set(modules)
    return frozenset(names)


def former_home(module: str) -> str | None:
    """The package that once had this top-level module."""
    data = table("modules")
    if any(module in modules for modules in data["python"]["removed"].values()):
        return "python"
    home: str | None = data["former-homes"].get(module)
    return home


def former_modules(packages: Collection[str]) -> set[str]:
    return {module for module, home in table("modules")["former-homes"].items() if home in packages}


@functools.cache
def members_of(base: str) -> frozenset[str] | None:
    """The attributes of a common base class whose package is not being read."""
    for entry in table("modules")["bases"]:
        if base in entry["names"]:
            return frozenset([*entry["members"], *dir(object)])
    return None
