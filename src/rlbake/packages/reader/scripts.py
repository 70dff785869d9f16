"""Opens the scripts that a variant starts, with the modules that they can import from beside them."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath

from rlbake.model.lock import Lock
from rlbake.packages.reader import source_tree
from rlbake.packages.reader.distribution import Distribution, UnreadableError
from rlbake.store import Store

NAME = "entry"
"""What findings call the package that these files make up."""


def read(
    scripts: Sequence[str], roots: Sequence[Path], lock: Lock | None, store: Store, installed: Collection[str]
) -> tuple[Distribution, dict[str, str]]:
    """The files, and the module name of each script that was found.

    A script is looked for under each of `roots`, and then in the lock's sources. `installed` names the
    packages that are built from the user's own code, which must not be read a second time.
    """
    files: dict[str, bytes] = {}
    modules: dict[str, str] = {}
    for script in scripts:
        beside = next(_directories(script, roots, lock, store), None)
        if beside is None:
            continue
        name = PurePosixPath(script).name
        module = re.sub(r"\W|^(?=\d)", "_", name.removesuffix(".py"))
        while module in modules.values() or module in installed:
            module += "_"
        modules[script] = module
        kept = {path: data for path, data in beside.items() if path.partition("/")[0] not in installed}
        files = kept | files | {f"{module}.py": beside[name]}
    return source_tree.of_files(NAME, "", files), modules


def _directories(
    script: str, roots: Sequence[Path], lock: Lock | None, store: Store
) -> Iterator[dict[str, bytes]]:
    """The files of each directory that holds the script."""
    for root in roots:
        if (root / script).is_file():
            yield dict(source_tree.walk((root / script).parent))
    wanted = PurePosixPath(script)
    for package in lock.packages if lock else ():
        if package.build and (package.git or package.path or package.url) and store.has(package.sha256):
            try:
                files = source_tree.unpacked(store.path(package.sha256))
            except UnreadableError:
                continue  # The check lists it, as a package that could not be read.
            for inside in (wanted, package.subdirectory / wanted) if package.subdirectory else (wanted,):
                if inside.as_posix() in files:
                    yield source_tree.under(files, inside.as_posix().removesuffix(inside.name))
