"""Opens the scripts that a variant starts, with the modules that they can import from their repository."""

import functools
import itertools
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from rlbake.model.lock import Lock
from rlbake.packages.reader import neighbours, source_tree
from rlbake.packages.reader.distribution import Distribution, UnreadableError
from rlbake.packages.reader.neighbours import Directory, Files
from rlbake.store import Store

NAME = "entry"
"""What findings call the package that these files make up."""
_HIGHEST = 5
_RELATIVE_IMPORT = re.compile(rb"(?m)^from (\.+)")


class _Place(NamedTuple):
    parts: tuple[str, ...]
    """Of the script's path."""
    beside: Files
    upwards: list[Directory]
    """Its directory, and those above that in its repository."""


def read(
    scripts: Sequence[str], roots: Sequence[Path], lock: Lock | None, store: Store, installed: Collection[str]
) -> tuple[Distribution, dict[str, str]]:
    """The files, and the module name of each script that was found.

    A script is looked for under each of `roots`, and then in the lock's sources. `installed` names the
    packages that are built from the user's own code, which must not be read a second time.
    """
    found = ((script, next(_places(script, roots, lock, store), None)) for script in scripts)
    places = {script: place for script, place in found if place}
    indexed = {name.replace("-", "_") for name in (lock.versions() if lock else ())} - set(installed)
    started = {
        script: each
        for script, place in places.items()
        if (each := _in_its_package(place, installed, indexed))
    }
    every = (*(files for _, files in started.values()), *(place.beside for place in places.values()))
    taken = {*installed, *(neighbours.top_level(path) for files in every for path in files if "/" in path)}
    own: Files = {}
    for script, place in places.items():
        if script not in started:
            started[script] = module, files = _alone(place, taken)
            own[f"{module}.py"] = files[f"{module}.py"]
            taken.add(module)
        own = {
            path: data for path, data in started[script][1].items() if path.partition("/")[0] not in installed
        } | own
    everything, locked = own, [*installed, *(lock.versions() if lock else ())]
    for place in places.values():
        everything = neighbours.added_to(everything, place.upwards, locked)
    package = source_tree.of_files(NAME, "", everything)
    package.neighbours = neighbours.top_levels(everything) - neighbours.top_levels(own)
    return package, {script: started[script][0] for script in places}


def _alone(place: _Place, taken: Collection[str]) -> tuple[str, Files]:
    module = re.sub(r"\W|^(?=\d)", "_", place.parts[-1].removesuffix(".py"))
    while module in taken:
        module += "_"
    return module, place.beside | {f"{module}.py": place.beside[place.parts[-1]]}


def _in_its_package(
    place: _Place, installed: Collection[str], locked: Collection[str]
) -> tuple[str, Files] | None:
    """One that has relative imports, or lies in a fork of a locked package, is started with `python -m`."""
    *folders, name = place.parts[-len(place.upwards) :]
    while not all(map(str.isidentifier, folders)) or any(each in installed for each in folders[1:]):
        del folders[0]
    depth = max(map(len, _RELATIVE_IMPORT.findall(place.beside[name])), default=0)
    packages = [
        height + 1 for height in range(len(folders)) if neighbours.is_a_package(place.upwards[height])
    ]
    is_a_fork = packages and folders[-max(packages)] in locked
    imports_a_sibling = neighbours.top_levels(place.beside).intersection(
        neighbours.imported(place.beside[name])
    )
    if not (folders and (depth or (is_a_fork and imports_a_sibling <= {folders[-max(packages)]}))):
        return None
    if packages and folders[0] not in installed:
        folders = folders[-max(depth, *packages) :]
    files = place.upwards[len(folders)]("", folders[0])
    return ".".join([*folders, name.removesuffix(".py")]), {
        path: files[path] for path in files if "/" in path
    }


def _places(script: str, roots: Sequence[Path], lock: Lock | None, store: Store) -> Iterator[_Place]:
    for root in roots:
        if (root / script).is_file():
            path = Path(os.path.abspath(root / script))
            folders = path.parents[: _height(path, script, roots) + 1]
            upwards: list[Directory] = [functools.partial(_package_in, folder) for folder in folders]
            # Python looks for modules beside the file that a link leads to.
            beside = dict(source_tree.walk(path.resolve().parent)) | {path.name: path.read_bytes()}
            yield _Place(path.parts, beside, upwards)
    wanted = PurePosixPath(script)
    for package in lock.packages if lock else ():
        if package.build and (package.git or package.path or package.url) and store.has(package.sha256):
            try:
                files = source_tree.unpacked(store.path(package.sha256))
            except UnreadableError:
                continue  # The check lists it, as a package that could not be read.
            for inside in (wanted, package.subdirectory / wanted) if package.subdirectory else (wanted,):
                if inside.as_posix() in files:
                    prefixes = ["".join(f"{part}/" for part in each.parts) for each in inside.parents]
                    upwards = [neighbours.among(files, prefix) for prefix in prefixes]
                    yield _Place(inside.parts, source_tree.under(files, prefixes[0]), upwards)


def _height(path: Path, script: str, roots: Sequence[Path]) -> int:
    """How deep the script lies in its git repository. Outside one, in the directories that `script` names."""
    tops = [number for number, above in enumerate(path.parents) if (above / ".git").exists()]
    while tops[1:] and _is_a_submodule(path.parents[tops[0]]):
        del tops[0]
    height = next(iter(tops), None)
    if height is None and os.path.isabs(script):
        given = {Path(os.path.abspath(root)) for root in roots}
        inside = (number for number, above in enumerate(path.parents) if above in given)
        outside = (
            number for number, above in enumerate(path.parents) if not (above / "__init__.py").exists()
        )
        height = next(itertools.chain(inside, outside), 0)
    elif height is None:
        written = PurePosixPath(script).parent.parts
        height = len(written) - (written.count("..") + 1 if ".." in written else 0)
    return max(0, min(height, _HIGHEST))


def _is_a_submodule(folder: Path) -> bool:
    """Its `.git` is a file that points into the outer repository. A worktree's points elsewhere."""
    return (folder / ".git").is_file() and b"/modules/" in (folder / ".git").read_bytes()


def _package_in(folder: Path, subdirectory: str, name: str) -> Files:
    files = {f"{name}/{path}": data for path, data in source_tree.walk(folder / subdirectory / name)}
    module = folder / subdirectory / f"{name}.py"
    return files | {module.name: module.read_bytes()} if module.is_file() else files
