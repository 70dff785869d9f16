"""Turn a local folder or a git commit into one archive, whose hash depends on the files alone."""

import hashlib
import io
import os
import shutil
import subprocess
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

from rlbake.base import programs
from rlbake.base.errors import InputError, MachineError
from rlbake.packages import zips
from rlbake.store import Store

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_LITTER = {".git", ".DS_Store", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".nox", ".tox"}
_BUILD_OUTPUT = {"build", "dist"}
# The same commit must give the same files under anyone's git configuration.
_PLAIN_CHECKOUT = (
    "core.autocrlf=false",
    "core.eol=lf",
    "core.symlinks=true",
    f"core.attributesFile={os.devnull}",
    f"core.hooksPath={os.devnull}",
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=120",
)


class _Hasher(io.RawIOBase):
    def __init__(self) -> None:
        self.digest = hashlib.sha256()

    def write(self, data: "ReadableBuffer") -> int:
        self.digest.update(data)
        return len(memoryview(data))


def folder_digest(folder: Path) -> str:
    """The hash that `add_folder` would return."""
    hasher = _Hasher()
    _pack(folder, _project_files(folder), cast(BinaryIO, hasher))
    return hasher.digest.hexdigest()


def add_folder(store: Store, folder: Path) -> str:
    """Put the folder's archive in the store, and return its hash."""
    with store.scratch() as scratch:
        with (scratch / "archive").open("wb") as out:
            _pack(folder, _project_files(folder), out)
        return store.add(scratch / "archive")


def add_commit(store: Store, repository: str, commit: str) -> str:
    """Put the archive of a commit and its submodules in the store, and return its hash."""
    with store.scratch() as scratch:
        tree = scratch / "tree"
        tree.mkdir()
        _check_out(repository, commit, tree)
        with (scratch / "archive").open("wb") as out:
            _pack(tree, _listed(tree, untracked=False), out)
        return store.add(scratch / "archive")


def _git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    settings = [part for setting in _PLAIN_CHECKOUT for part in ("-c", setting)]
    return programs.git(folder, *settings, *arguments)


def _check_out(repository: str, commit: str, tree: Path) -> None:
    def must(*arguments: str) -> None:
        if (done := _git(tree, *arguments)).returncode:
            raise MachineError(
                f"Cannot fetch {repository}:\n{done.stderr.decode(errors='replace').strip()}",
                "Check the address, the network and git's credentials.",
            )

    must("init", "--quiet", "--template=")
    must("remote", "add", "origin", "--", repository)
    # Not every server hands out a commit by its id.
    if _git(tree, "fetch", "--quiet", "--depth=1", "origin", commit).returncode:
        must("fetch", "--quiet", "--tags", "origin")
    if _git(tree, "cat-file", "-e", f"{commit}^{{commit}}").returncode:
        raise InputError(
            f"{repository} has no commit {commit}.", "Check the id, and that the commit has been pushed."
        )
    must("checkout", "--quiet", "--detach", commit)
    if (tree / ".gitmodules").exists():
        must("submodule", "--quiet", "update", "--init", "--recursive")


def _listed(folder: Path, *, untracked: bool) -> list[str]:
    """What git sees in `folder`, submodules included. The user's own ignore rules don't count."""
    others = ("--others", "--exclude-per-directory=.gitignore") if untracked else ()
    names = []
    for entry in _ls_files(folder, *others):
        name = os.fsdecode(entry).rstrip("/")
        path = folder / name
        if path.is_symlink() or path.is_file():
            names.append(name)
        elif (path / ".git").exists():
            names += [f"{name}/{inner}" for inner in _listed(path, untracked=untracked)]
    return names


def _walked(folder: Path, prefix: str = "") -> Iterator[str]:
    for path in folder.iterdir():
        if path.is_symlink() or path.is_file():
            yield prefix + path.name
        elif path.is_dir():
            # build/ is a product beside setup.py, and may be a package anywhere else.
            product = not prefix and path.name in _BUILD_OUTPUT
            if not (product or path.name in _LITTER or (path / "pyvenv.cfg").exists()):
                yield from _walked(path, f"{prefix}{path.name}/")


def _tracked(folder: Path) -> bool:
    """Whether git tracks files in `folder`. A repository that can't be read must not pass for none."""
    if not any((parent / ".git").exists() for parent in (folder.resolve(), *folder.resolve().parents)):
        return False
    if not shutil.which("git"):
        raise MachineError(f"{folder} is in a git repository, and git is not installed.", "Install git.")
    return bool(_ls_files(folder))


def _ls_files(folder: Path, *options: str) -> list[bytes]:
    done = _git(folder, "ls-files", "-z", "--cached", *options)
    if done.returncode and b"not a git repository" not in done.stderr:
        raise MachineError(
            f"git cannot list the files of {folder}:\n{done.stderr.decode(errors='replace').strip()}",
            "Put that right first: without git, ignored files would count as part of the source.",
        )
    return done.stdout.split(b"\0")[:-1]


def _project_files(folder: Path) -> list[str]:
    """The folder's files, less what tools leave in it. If git tracks it, .gitignore decides too."""
    if folder.is_file():
        raise InputError(
            f"The source {folder} is a file, and `path` takes a project's folder.",
            "For a local wheel, put its folder in uv's `find-links` and require it by name.",
        )
    if not folder.is_dir():
        raise InputError(f"The source folder {folder} does not exist.", "Correct `path` in the variant.")
    names = _listed(folder, untracked=True) if _tracked(folder) else list(_walked(folder))

    # A folder may hold the workspace, whose generated files would otherwise make each lock stale at once.
    generated = []
    for name in names:
        path = Path(name)
        if path.name == "pyvenv.cfg" and path.parent.name:
            generated.append(f"{path.parent}/")
        elif path.parent.name == "variants" and path.suffix == ".toml":
            workspace = path.parent.parent
            generated += [f"{workspace / 'lockfiles'}/", f"{workspace / 'docker' / path.stem}/"]

    def wanted(name: str) -> bool:
        litter = any(part in _LITTER or part.endswith(".egg-info") for part in name.split("/"))
        return not litter and not name.startswith(tuple(generated))

    return list(filter(wanted, names))


def _followed(root: Path, names: list[str]) -> dict[str, Path]:
    """Each name's file. A link stands for what it points at, which must be inside `root`."""
    root = root.resolve()
    files = {name: root / name for name in names if not (root / name).is_symlink()}
    plain = dict(files)
    for name in set(names) - set(plain):
        target = Path(os.path.realpath(root / name))
        if not target.exists():
            continue
        if not target.is_relative_to(root):
            raise InputError(
                f"{name} in the source is a link that leads outside it, to {os.readlink(root / name)}.",
                "Copy what it points at into the source, or list the link in .gitignore.",
            )
        if target.is_file():
            files[name] = target
        else:
            inside = (path for path in plain.values() if path.is_relative_to(target))
            files |= {f"{name}/{path.relative_to(target)}": path for path in inside}
    return files


def _pack(root: Path, names: list[str], out: BinaryIO) -> None:
    def chunks(path: Path) -> Iterator[bytes]:
        with path.open("rb") as file:
            while chunk := file.read(zips.CHUNK):
                yield chunk

    def member(name: str, path: Path) -> zips.Member:
        if name != name.encode(errors="replace").decode():
            raise InputError(f"The name of {str(path)!a} is not UTF-8.", "Rename the file.")
        crc = size = 0
        for chunk in chunks(path):
            crc, size = zlib.crc32(chunk, crc), size + len(chunk)
        executable = bool(path.stat().st_mode & 0o100)
        return zips.Member(f"source/{name}", executable, zipfile.ZIP_STORED, crc, size, size, chunks(path))

    zips.write(out, (member(name, path) for name, path in sorted(_followed(root, names).items())))
