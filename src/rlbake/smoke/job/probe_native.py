"""Loads every compiled extension of the engine and of flash-attn, with all symbols resolved."""

import ctypes
import multiprocessing
import os
import re
import sys
from collections.abc import Sequence
from importlib import metadata
from multiprocessing.connection import Connection
from pathlib import Path

from . import causes, environment
from .context import Context
from .steps import Failed, NotRun, Passed


def libraries(distribution: str) -> list[Path]:
    """Its shared objects, except those for another Python and those that only its own ones link to."""
    ours = f".cpython-{sys.version_info.major}{sys.version_info.minor}-"
    return [
        Path(str(file.locate()))
        for file in metadata.distribution(distribution).files or ()
        if file.suffix == ".so"
        and not file.parts[0].endswith(".libs")
        and (ours in file.name or not re.search(r"\.cpython-\d+", file.name))
    ]


def _load(library: Path, answer: Connection) -> None:
    try:
        ctypes.CDLL(str(library), mode=os.RTLD_NOW)
        answer.send(None)
    except OSError as error:
        answer.send(str(error).removeprefix(f"{library}: "))


def fault_in(library: Path) -> str | None:
    """Why it does not load. Each gets a process: two builds of one operator cannot share one."""
    forking = multiprocessing.get_context("fork")
    reader, writer = forking.Pipe(duplex=False)
    child = forking.Process(target=_load, args=(library, writer))
    child.start()
    child.join()
    fault: str | None = reader.recv() if reader.poll() else f"loading it {causes.ending(child.exitcode or 0)}"
    return fault


def load_all(context: Context, distributions: Sequence[str]) -> int:
    import torch  # noqa: F401  (They link to torch's libraries, and count on those being loaded.)

    files = [library for name in distributions for library in libraries(name)]
    if not files:
        raise Failed(f"{' and '.join(distributions)}: no compiled extension is installed")
    faults = {library: fault for library in files if (fault := fault_in(library))}
    if not context.on_gpu and not environment.has_driver_library():
        others = {library: fault for library, fault in faults.items() if "libcuda.so" not in fault}
        if faults and not others:
            raise NotRun("there is neither an NVIDIA driver nor a CUDA toolkit's stub to load them against")
        faults = others
    if faults:
        raise Failed("; ".join(f"{path.parent.name}/{path.name}: {fault}" for path, fault in faults.items()))
    return len(files)


def extensions(context: Context) -> Passed:
    context.require_engine()
    names = [name for name in context.recipe.extensions if name in context.versions]
    count = load_all(context, names)
    unused = "" if context.on_gpu else "; none of their kernels was run"
    return Passed(f"{count} extensions of {' and '.join(names)} load{unused}", {"extensions": count})
