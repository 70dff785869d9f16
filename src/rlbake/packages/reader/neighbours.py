"""Finds the rest of a repository that its code imports without installing it.

Research code is started from its checkout, with `python -m` or a PYTHONPATH. It then finds directories that
no build script lists, and that need not even have an `__init__.py`.
"""

import re
import sys
from collections.abc import Callable, Collection, Sequence

Files = dict[str, bytes]
Directory = Callable[[str, str], Files]
"""Given a subdirectory and a name, the files of the module or package of that name which lies there."""

PACKAGE_ROOTS = ("", "src/", "python/", "lib/")
"""Where a checkout may keep its packages."""
_IMPORTED = re.compile(rb"\n[ \t]*(?:from|import) (\w+)")
_ADDED_TO_PATH = re.compile(rb"sys\.path\.(?:append|insert)\(.*")
_DIRECTORY_NAME = re.compile(rb"""["'/](\w[\w-]*)(?=["'/])""")


def top_level(path: str) -> str:
    return path.partition("/")[0].removesuffix(".py")


def among(files: Files, prefix: str = "") -> Directory:
    def package(folder: str, name: str) -> Files:
        start = prefix + folder
        names = f"{start}{name}/", f"{start}{name}.py"
        return {path.removeprefix(start): data for path, data in files.items() if path.startswith(names)}

    return package


def _code(files: Files) -> list[bytes]:
    return [data for path, data in files.items() if path.endswith(".py")]


def added_to(files: Files, directories: Sequence[Directory], locked: Collection[str]) -> Files:
    """`files`, and what they import from the first of `directories` that has it, unless it is `locked`."""
    known = {*sys.stdlib_module_names, *map(top_level, files), *(name.replace("-", "_") for name in locked)}
    found, folders, tried = dict(files), dict.fromkeys(PACKAGE_ROOTS), set()
    for text in (waiting := _code(files)):
        for line in _ADDED_TO_PATH.findall(text):
            folders["".join(f"{part.decode()}/" for part in _DIRECTORY_NAME.findall(line))] = None
        for name in map(bytes.decode, _IMPORTED.findall(b"\n" + text.removeprefix(b"\xef\xbb\xbf"))):
            if name not in known and (name, len(folders)) not in tried:
                tried.add((name, len(folders)))
                places = (directory(folder, name) for directory in directories for folder in folders)
                if more := next(filter(_code, places), None):
                    known.add(name)
                    found |= more
                    waiting += _code(more)
    return found
