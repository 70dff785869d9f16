"""A repository on disk: its files, its projects and its history."""

import datetime
import functools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from packaging.utils import canonicalize_name

from rlbake.base import formats, programs
from rlbake.base.errors import InputError, MachineError
from rlbake.doctor.paste import text
from rlbake.packages.reader import source_tree
from rlbake.packages.reader.neighbours import PACKAGE_ROOTS

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_MOST_FILES = 100_000


def read(path: Path) -> str:
    """Somebody else's text file, whatever its encoding and line ends."""
    with path.open("rb") as stream:
        lines: dict[int, str] = {}
        for number, piece in text.lines(stream, str(path)):
            lines[number] = lines.get(number, "") + piece
    return "".join(f"{line}\n" for line in lines.values())


def read_toml(path: Path) -> dict[str, Any]:
    return formats.toml(read(path), str(path))


def is_project(directory: Path) -> bool:
    """Many repositories have a pyproject.toml or a setup.cfg only for their linters' settings."""
    if (directory / "setup.py").is_file():
        return True
    sections = {"pyproject.toml": r"project|build-system|tool\.poetry", "setup.cfg": "options"}
    return any(
        (directory / name).is_file() and re.search(rf"(?m)^\s*\[({section})\]", read(directory / name))
        for name, section in sections.items()
    )


@functools.cache
def _contents(directory: Path) -> tuple[str | None, list[str]]:
    try:
        code = source_tree.checkout(directory, {})
    except InputError:
        return None, []
    # A build may or may not take a directory that has no `__init__.py`.
    return code.name, [
        name for name in code.top_levels if name not in code.neighbours and code.has_module(name)
    ]


def project_name(directory: Path) -> str | None:
    """The name as far as it shows without running anything. None if the directory holds no code."""
    return _contents(directory)[0]


def top_modules(directory: Path) -> list[str]:
    """What the project installs, which is not its examples or its tests."""
    return _contents(directory)[1]


@dataclass(frozen=True)
class Checkout:
    root: Path
    whole: bool = True
    """False if the user gave one file. Its directory may be any directory, so it is not searched."""

    @functools.cached_property
    def files(self) -> list[str]:
        """Relative paths, those nearest to the top first."""
        found: list[str] = []
        for directory, subdirectories, names in os.walk(self.root) if self.whole else ():
            if "pyvenv.cfg" in names or "conda-meta" in subdirectories:
                subdirectories.clear()
                continue
            subdirectories[:] = [
                d for d in subdirectories if not re.match(r"\.|node_modules$|__pycache__", d)
            ]
            found += [self.relative(path) for name in names if (path := Path(directory, name)).is_file()]
            if len(found) > _MOST_FILES:
                subdirectories.clear()
        return sorted(found, key=lambda name: (name.count("/"), name))

    def matching(self, pattern: str) -> list[str]:
        return [name for name in self.files if re.fullmatch(pattern, name, re.I)]

    @functools.cached_property
    def projects(self) -> list[Path]:
        names = self.matching(r"(?:[^/]+/){0,3}(?:pyproject\.toml|setup\.py|setup\.cfg)")
        directories = dict.fromkeys((self.root / name).parent for name in names)
        return [directory for directory in directories if is_project(directory)]

    def project_called(self, name: str) -> Path | None:
        return next((project for project in self.projects if project_name(project) == name), None)

    def relative(self, path: Path) -> str:
        if not self.whole and not path.is_relative_to(self.root):
            return path.name
        return Path(os.path.relpath(path, self.root)).as_posix()

    def find(self, written: str, starts: Sequence[Path]) -> Path | None:
        """The file or directory that instructions mean by this path, which may be the authors' own."""
        try:
            for start in starts if "\0" not in written else ():
                path = Path(os.path.normpath(start / written))
                if path.exists() and (path.is_relative_to(self.root) or not written.startswith("/")):
                    return path
            parts = [part for part in PurePosixPath(written).parts if part not in ("/", "..")]
            for first in range(1 if written.startswith(("\0", "~")) else 0, len(parts)):
                tail = "/".join(parts[first:])
                if "\0" not in tail and (self.root / tail).exists():
                    return self.root / tail
        except OSError:
            pass  # The word is too long for a path, or may not be read.
        return None

    def _git(self, *arguments: str) -> str:
        try:
            done = programs.git(self.root, *arguments)
        except MachineError:
            return ""
        return "" if done.returncode else done.stdout.decode(errors="replace").strip()

    @functools.cached_property
    def names(self) -> set[str]:
        """What a `git clone` of this very repository may be called."""
        remote = self._git("config", "remote.origin.url").rstrip("/").rpartition("/")[2].removesuffix(".git")
        stated = project_name(self.root) if is_project(self.root) else None
        directory = re.sub(r"-(main|master)$", "", self.root.name)
        return {canonicalize_name(name) for name in (directory, remote, stated) if name}

    def last_change(self) -> datetime.date | None:
        """The day of the last commit to its code or install files. Later ones often touch only the README."""
        patterns = ("*.py", "*.sh", "*.toml", "*requirements*.txt", "*Dockerfile*", "*.lock")
        day = self._git("log", "-1", "--format=%cs", "--", *patterns) if self.whole else ""
        return datetime.date.fromisoformat(day) if day else None

    def submodule(self, directory: Path) -> tuple[str, str] | None:
        """The URL and commit of the submodule that belongs in this directory."""
        path = self.relative(directory)
        entry = self._git("ls-tree", "HEAD", "--", path).split()
        rows = self._git("config", "--file", ".gitmodules", "--get-regexp", r"\.path$").splitlines()
        key = next((row.split()[0] for row in rows if row.split()[-1] == path), None)
        if entry[1:2] != ["commit"] or key is None:
            return None
        return self._git("config", "--file", ".gitmodules", key.removesuffix("path") + "url"), entry[2]


def import_roots(directories: Iterable[Path]) -> list[Path]:
    """Where these projects may keep their packages."""
    return [each / root for each in directories for root in PACKAGE_ROOTS if (each / root).is_dir()]
