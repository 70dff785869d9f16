"""A workspace with one variant, whose Python side is locked against a loopback index.

The host's interpreter stands in for the locked one, so nothing but that index is needed.
"""

import contextlib
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from support.index import Index, serving
from support.packages import write_tree

from rlbake.model.lock import Lock
from rlbake.net import uv_settings
from rlbake.net.index import Index as ProductIndex
from rlbake.packages import interpreter, wheels
from rlbake.resolve import addons, patches, python
from rlbake.store import Store
from rlbake.workspace import Workspace

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
# Two lines, so that what a test writes starts at line 3 of variants/mine.toml.
HEAD = f'python = "{PYTHON}"\nas-of = 2025-01-01\n'


@dataclass
class Bench:
    root: Path
    index: Index
    store: Store

    @property
    def workspace(self) -> Workspace:
        return Workspace.open(self.root)

    def write(self, files) -> None:
        write_tree(self.root, files)

    def lock(self, text: str, previous: Lock | None = None, upgrade=(), upgrade_all=False) -> Lock:
        self.write({"variants/mine.toml": HEAD + text})
        variant = self.workspace.variant("mine")
        resolved = python.resolve(variant, self.store, Path(sys.executable), previous, upgrade, upgrade_all)
        return Lock(
            format=1,
            variant="mine",
            inputs=self.workspace.inputs(variant),
            as_of=variant.as_of,
            python=PYTHON,
            packages=resolved.packages,
            addons=addons.complete(self.workspace, variant, resolved.addons, resolved.packages),
            patches=patches.select(self.workspace, variant, resolved.packages),
        )

    def wheel(self, lock: Lock, name: str, store: Store | None = None) -> wheels.Wheel:
        return wheels.prepare(lock, store or self.store, [lock.package(name)], workspace=self.root)[0]

    def empty_store(self, name: str = "another-cache") -> Store:
        return Store(self.root.parent / name)


@contextlib.contextmanager
def bench_in(folder: Path, monkeypatch) -> Iterator[Bench]:
    root = folder / "workspace"
    root.mkdir()
    with serving(folder / "index") as index:
        index.use(monkeypatch, folder)
        monkeypatch.chdir(root)
        monkeypatch.setattr(interpreter, "interpreter", lambda toolchain, store: Path(sys.executable))
        monkeypatch.setattr(uv_settings, "_project", Path())
        ProductIndex.default.cache_clear()
        yield Bench(root, index, Store(folder / "cache"))
        ProductIndex.default.cache_clear()


def contents(wheel: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def git(folder: Path, *arguments: str) -> str:
    settings = ("user.name=Test", "user.email=test@example.invalid", "protocol.file.allow=always")
    command = ["git", *(part for setting in settings for part in ("-c", setting)), *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def commit_all(folder: Path) -> str:
    """Commit everything in `folder`, which becomes a repository if it is not one. Returns the commit's id."""
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", "Change")
    return git(folder, "rev-parse", "HEAD")
