"""Opens the scripts that a variant starts, with the modules that they can import from their repository."""

import functools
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
_RELATIVE_IMPORT = re.compile(rb"(?m)^from \.")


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
    files: Files = {}
    modules: dict[str, str] = {}
    for script in scripts:
        place = next(_places(script, roots, lock, store), None)
        if place is None:
            continue
        module, found = _in_its_package(place, installed) or _alone(place, [*installed, *modules.values()])
        modules[script] = module
        kept = {path: data for path, data in found.items() if path.partition("/")[0] not in installed}
        kept = neighbours.added_to(kept, place.upwards, [*installed, *(lock.versions() if lock else ())])
        files = kept | files | {path: kept[path] for path in kept.keys() & {f"{module}.py"}}
    return source_tree.of_files(NAME, "", files), modules


def _alone(place: _Place, taken: Collection[str]) -> tuple[str, Files]:
    module = re.sub(r"\W|^(?=\d)", "_", place.parts[-1].removesuffix(".py"))
    while module in taken:
        module += "_"
    return module, place.beside | {f"{module}.py": place.beside[place.parts[-1]]}


def _in_its_package(place: _Place, installed: Collection[str]) -> tuple[str, Files] | None:
    """A script with relative imports can only be started with `python -m`."""
    *folders, name = place.parts[-len(place.upwards) :]
    while not all(map(str.isidentifier, folders)) or any(each in installed for each in folders[1:]):
        del folders[0]
    if not (folders and _RELATIVE_IMPORT.search(place.beside[name])):
        return None
    return ".".join([*folders, name.removesuffix(".py")]), place.upwards[len(folders)]("", folders[0])


def _places(script: str, roots: Sequence[Path], lock: Lock | None, store: Store) -> Iterator[_Place]:
    for root in roots:
        if (root / script).is_file():
            path = Path(os.path.abspath(root / script))
            folders = path.parents[: _height(path, script) + 1]
            upwards: list[Directory] = [functools.partial(_package_in, folder) for folder in folders]
            yield _Place(path.parts, dict(source_tree.walk((root / script).parent)), upwards)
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


def _height(path: Path, script: str) -> int:
    """How deep the script lies in its git repository. Outside one, in the directories that `script` names."""
    height = next((number for number, above in enumerate(path.parents) if (above / ".git").exists()), None)
    if height is None:
        written = PurePosixPath(script).parent.parts
        named = [part for part in written if part not in ("..", "/")]
        height = len(named) if len(named) == len(written) else len(named) - 1
    return max(0, min(height, _HIGHEST))


def _package_in(folder: Path, subdirectory: str, name: str) -> Files:
    if (module := folder / subdirectory / f"{name}.py").is_file():
        return {module.name: module.read_bytes()}
    return {f"{name}/{path}": data for path, data in source_tree.walk(folder / subdirectory / name)}
