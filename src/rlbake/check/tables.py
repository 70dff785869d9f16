"""What the checker knows that no wheel says: the files in data/."""

import functools
import re
import sys
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

DATA = Path(__file__).parent / "data"


@functools.cache
def table(name: str) -> dict[str, Any]:
    return tomllib.loads((DATA / f"{name}.toml").read_text(encoding="utf-8"))


@functools.cache
def foundations() -> frozenset[str]:
    return frozenset(table("entry-points")["foundations"])


@functools.cache
def answer(function: str) -> bool | None:
    """What a library's question about the hardware returns on Linux with an NVIDIA GPU."""
    answers = table("modules")["answers"]
    return next((key == "yes" for key in answers if re.fullmatch("|".join(answers[key]), function)), None)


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


class Base(NamedTuple):
    """A common base class whose code is not followed."""

    members: frozenset[str]
    written_in: str


@functools.cache
def base(name: str) -> Base | None:
    for entry in table("modules")["bases"]:
        if name in entry["names"]:
            return Base(frozenset([*entry["members"], *dir(object)]), entry.get("written-in", ""))
    return None


def releases_with(cls: str, member: str) -> str:
    """The range of releases in which a compiled class has this member. Empty unless others lack it."""
    classes = table("modules")["compiled-members"].get(cls.partition(".")[0], {})
    return str(classes.get(cls.rpartition(".")[2], {}).get(member, ""))
