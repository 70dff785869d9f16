"""Finds the rest of a repository that its code imports without installing it.

Research code is started from its checkout, with `python -m` or a PYTHONPATH. It then finds directories that
no build script lists, and that need not even have an `__init__.py`.
"""

import codecs
import dataclasses
import itertools
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from rlbake.packages.reader import search_path
from rlbake.packages.reader.distribution import Distribution
from rlbake.store import key_of

Files = dict[str, bytes]
Directory = Callable[[str, str], Files]
"""Given a subdirectory and a name, the files of the module or package of that name which lies there."""

PACKAGE_ROOTS = ("", "src/", "python/", "lib/")
"""Where a checkout may keep its packages."""
_IMPORTED = re.compile(rb"\n[ \t]*(?:from (\w+)|import ([\w., ]+))")


def top_level(path: str) -> str:
    return path.partition("/")[0].removesuffix(".py")


def top_levels(files: Files) -> frozenset[str]:
    return frozenset(map(top_level, files))


def among(files: Files, prefix: str = "") -> Directory:
    def package(folder: str, name: str) -> Files:
        start = prefix + folder
        names = f"{start}{name}/", f"{start}{name}.py"
        return {path.removeprefix(start): data for path, data in files.items() if path.startswith(names)}

    return package


def _code(files: Files) -> list[bytes]:
    return [data for path, data in files.items() if path.endswith(".py")]


def is_a_package(directory: Directory) -> bool:
    return bool(directory("", "__init__"))


def _is_regular(files: Files, name: str) -> bool:
    return f"{name}.py" in files or f"{name}/__init__.py" in files


def imported(text: bytes) -> Iterator[str]:
    for source, listed in _IMPORTED.findall(b"\n" + text.removeprefix(codecs.BOM_UTF8)):
        yield from map(bytes.decode, [source] if source else re.findall(rb"(?:^|,) *(\w+)", listed))


def _find(name: str, directories: Sequence[Directory], folders: Collection[str]) -> Files:
    """As for Python, a directory without `__init__.py` counts only if nothing else has the name."""
    found = []
    for directory, folder in itertools.product(directories, folders):
        files = directory(folder, name)
        # A package's `wandb.py` is its own wrapper, and does not stand in for wandb.
        is_inner = f"{name}.py" in files and not folder and directory is not directories[-1]
        if _code(files) and not (is_inner and is_a_package(directory)):
            found.append(files)
            if _is_regular(files, name):
                return files
    return found[0] if found else {}


def added_to(files: Files, directories: Sequence[Directory], locked: Collection[str]) -> Files:
    """`files`, and what they import from `directories`, which end with the root, unless it is `locked`."""
    taken = {*sys.stdlib_module_names, *(name.replace("-", "_") for name in locked)}
    found, folders, waiting = dict(files), dict.fromkeys(PACKAGE_ROOTS), _code(files)
    names: set[str] = set()
    while waiting:
        added = (folder for text in waiting for folder in search_path.added_by(text))
        folders |= dict.fromkeys(folder.replace("../", "") for folder in added)
        names.update(*map(imported, waiting))
        more: Files = {}
        for name in sorted(name for name in names - taken if not _is_regular(found, name)):
            more |= {
                path: data for path, data in _find(name, directories, folders).items() if path not in found
            }
        found, waiting = found | more, _code(more)
    return found


def behind_installed(packages: Mapping[str, Distribution]) -> dict[str, Distribution]:
    """The packages, less each neighbour whose name one of them installs, as hydra-core does `hydra`."""
    installed = {top for each in packages.values() for top in each.top_levels if top not in each.neighbours}
    return {name: _without(each, each.neighbours & installed) for name, each in packages.items()}


def _without(package: Distribution, tops: frozenset[str]) -> Distribution:
    if not tops:
        return package
    sizes = {path: size for path, size in package.sizes.items() if top_level(path) not in tops}
    return dataclasses.replace(package, sizes=sizes, fingerprint=key_of(package.fingerprint, sorted(tops)))
