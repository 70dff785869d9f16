"""The image's own Python, unpacked on the host: it resolves, builds sdists and compiles bytecode."""

import os
import platform
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from rlbake.base.errors import InputError, MachineError
from rlbake.model.lock import CondaFile
from rlbake.packages.archives import conda_entries
from rlbake.store import Store, key_of


def _fingerprint(folder: Path) -> str:
    rows = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for name in names:
            status = os.lstat(path := os.path.join(parent, name))
            rows.append((path, status.st_size, status.st_mtime_ns, status.st_mode))
    return key_of(sorted(rows))


def unpack(files: Iterable[CondaFile], store: Store, folder: Path, final: Path) -> None:
    """Install conda packages in `folder`, ready to be moved to `final`."""
    for file in files:
        # Relocated for a short path if need be: a binary has room for about 250 characters.
        prefix = str(final) if len(bytes(final)) < 200 else "/opt/python"
        for entry in conda_entries(store.path(file.sha256), prefix, file.filename):
            if "__pycache__" in entry.path:
                continue
            path = folder / entry.path
            if not path.parent.resolve().is_relative_to(folder.resolve()):
                raise InputError(
                    f"{file.filename} writes {entry.path!r} through a link.", "Do not use this file."
                )
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            if entry.kind == "symlink":
                path.symlink_to(entry.target)
            elif entry.kind == "hardlink":
                os.link(folder / entry.target, path, follow_symlinks=False)
            else:
                path.write_bytes(entry.data)
                path.chmod(entry.mode)


def interpreter(toolchain: Iterable[CondaFile], store: Store) -> Path:
    """The path of a runnable copy of the locked Python. A damaged copy is made again."""
    from rlbake.net.fetch import fetch

    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise MachineError(
            f"rlbake runs the image's own Python, so it needs Linux on x86-64, not {platform.platform()}.",
            "Run it on such a machine, in a linux/amd64 container, or in CI.",
        )
    files = [file for file in toolchain if file.prefix == "python"]
    key = key_of(sorted(file.sha256 for file in files))
    folder = store.directory("pythons") / key[:16]
    with store.exclusive(key):
        if store.record("python", key) != {"files": _fingerprint(folder)}:
            store.heal(file.sha256 for file in files)
            fetch(store, files)
            with store.scratch() as draft:
                unpack(files, store, draft / "python", folder)
                shutil.rmtree(folder, ignore_errors=True)
                (draft / "python").rename(folder)
            _try(folder / "bin/python3")
            store.remember("python", key, {"files": _fingerprint(folder)})
    return folder / "bin/python3"


def _try(python: Path) -> None:
    try:
        subprocess.run([python, "-ISc", "pass"], check=True, capture_output=True, env={})
    except (OSError, subprocess.CalledProcessError) as error:
        raise MachineError(
            f"The locked Python does not start on this machine: {getattr(error, 'stderr', None) or error}",
            "It needs glibc 2.17 or later, and a cache (RLBAKE_CACHE) on a disk that allows programs to run.",
        ) from None
