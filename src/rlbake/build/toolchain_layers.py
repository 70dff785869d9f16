"""The layers of conda-forge's Python and CUDA toolkit, and the links that make /usr/local/cuda of them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rlbake.base.progress import Advance
from rlbake.build.bytecode import Compiler, Source
from rlbake.build.tar_gzip import LayerWriter
from rlbake.model.lock import CondaFile
from rlbake.model.plan import CUDA_HOME, CUDA_PREFIX, PYTHON, VENV, minor
from rlbake.model.platform import PLATFORM
from rlbake.packages.archives import Entry, conda_entries, conda_paths
from rlbake.packages.wheel_file import WheelFile
from rlbake.packages.wheels import Wheel
from rlbake.store import Store

_TARGET = f"targets/{PLATFORM.cuda_target}"
# Manuals; bytecode that carries file times; and conda's linker, which cannot find Debian's libraries.
_UNWANTED = re.compile(r"share/(doc|info|man)/|compiler_compat/ld$|.*__pycache__/")
_ACTIVATE = f"""\
# The image starts with this environment active. This file is for scripts that activate it anyway.
export VIRTUAL_ENV={VENV}
export PATH="{VENV}/bin:$PATH"
"""


def _installed(files: Sequence[CondaFile], prefix: str, store: Store, advance: Advance) -> Iterator[Entry]:
    for file in files:
        for entry in conda_entries(store.path(file.sha256), prefix, file.filename):
            if not _UNWANTED.match(entry.path):
                target = f"{prefix[1:]}/{entry.target}" if entry.kind == "hardlink" else entry.target
                yield replace(entry, path=f"{prefix[1:]}/{entry.path}", target=target)
        advance(file.size or 0)


def write_python(
    writer: LayerWriter,
    files: Sequence[CondaFile],
    version: str,
    store: Store,
    compiler: Compiler,
    advance: Advance,
) -> None:
    """Python with its standard library compiled, and the empty virtual environment that wheels go into."""
    name = f"python{minor(version)}"
    sources = []
    for entry in _installed(files, PYTHON, store, advance):
        library = entry.path.startswith(f"{PYTHON[1:]}/lib/{name}/") and entry.path.endswith(".py")
        if library and entry.kind == "file" and entry.path not in writer:
            sources.append(Source(entry.path, len(entry.data), entry.data.__bytes__))
        writer.add(entry)
    venv = VENV[1:]
    settings = f"home = {PYTHON}/bin\ninclude-system-site-packages = false\nversion = {version}\n"
    for entry in (
        *compiler.start(sources),
        Entry.text(f"{venv}/pyvenv.cfg", settings),
        Entry.text(f"{venv}/bin/activate", _ACTIVATE),
        Entry.symlink(f"{venv}/bin/python", f"{PYTHON}/bin/{name}"),
        Entry.symlink(f"{venv}/bin/python3", "python"),
        Entry.symlink(f"{venv}/bin/{name}", "python"),
        # Not a link: the script takes its prefix from the path by which it was called.
        Entry.text(f"{venv}/bin/python3-config", f'#!/bin/sh\nexec {PYTHON}/bin/{name}-config "$@"\n', 0o755),
        Entry.symlink(f"{venv}/lib64", "lib"),
        Entry.directory(f"{venv}/lib/{name}/site-packages"),
    ):
        writer.add(entry)


def write_cuda(writer: LayerWriter, files: Sequence[CondaFile], store: Store, advance: Advance) -> None:
    """The toolkit, and /usr/local/cuda in the layout of NVIDIA's own installer."""
    for entry in _installed(files, CUDA_PREFIX, store, advance):
        writer.add(entry)
    layout = {"bin": "bin", "nvvm": "nvvm", "targets": "targets", "include": f"{_TARGET}/include"}
    for name, target in (layout | {"lib": f"{_TARGET}/lib", "lib64": f"{_TARGET}/lib"}).items():
        writer.add(Entry.symlink(f"{CUDA_HOME[1:]}/{name}", f"{CUDA_PREFIX}/{target}"))


def write_cuda_links(
    writer: LayerWriter,
    files: Sequence[CondaFile],
    wheels: Sequence[Wheel],
    cuda: str,
    site: str,
    store: Store,
) -> None:
    """Give the toolkit the headers and libraries of NVIDIA's wheels, so that they need not be there twice."""
    taken = {
        "/".join(path.split("/")[2:4])
        for file in files
        for path in conda_paths(store.path(file.sha256), file.filename)
        if path.startswith(f"{_TARGET}/")
    }
    major = cuda.partition(".")[0]
    links: dict[str, str] = {}
    for wheel in wheels:
        with WheelFile(wheel.path) as archive:
            names = sorted(archive.namelist())
        for found in filter(
            None, (re.match(r"nvidia/([^/]+)/(include|lib)/([^/]+)", name) for name in names)
        ):
            component, folder, name = found.groups()
            # A stack can hold libraries of two CUDA majors. Only the toolkit's own may be compiled against.
            stated = re.search(r"\bcu(\d+)\b", f"{wheel.name} {component}")
            ours = not stated or stated[1] == major
            if name.startswith(("__", ".")) or (folder == "include" and not ours):
                continue
            links.setdefault(f"{folder}/{name}", f"{site}/{found[0]}")
            if ours and (versioned := re.fullmatch(r"(lib.+\.so)\.\d+", name)):
                links.setdefault(f"lib/{versioned[1]}", f"{site}/{found[0]}")
    for link, target in sorted(links.items()):
        if link not in taken:
            writer.add(Entry.symlink(f"{CUDA_PREFIX[1:]}/{_TARGET}/{link}", target))
