"""Reads a lock's compiled libraries into the cache on a second core, while its Python code is analysed."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from rlbake.check import background
from rlbake.check.native import elf
from rlbake.check.native.binaries import is_nvidia
from rlbake.check.options import Options
from rlbake.model.lock import Lock
from rlbake.packages.reader import locked
from rlbake.packages.reader.distribution import Distribution, UnreadableError
from rlbake.store import Store

# Less than this is read sooner than a process starts.
_WORTH_A_PROCESS = 500_000_000


def gathering(
    lock: Lock, packages: Mapping[str, Distribution], store: Store, workspace: Path, options: Options
) -> AbstractContextManager[None]:
    # With `errors_only`, which libraries are wanted is known only after the analysis.
    if not options.native or options.errors_only or len(os.sched_getaffinity(0)) < 2:
        return contextlib.nullcontext()
    unread = [
        (package.name, package.sizes[path])
        for package in packages.values()
        if package.stream and not (package.remote or is_nvidia(package))
        for path in package.libraries
        if not elf.is_cached(package, path, store)
    ]
    if sum(size for _, size in unread) < _WORTH_A_PROCESS:
        return contextlib.nullcontext()
    return background.meanwhile(partial(_gather, lock, sorted(dict(unread)), store, workspace))


def _gather(lock: Lock, names: Sequence[str], store: Store, workspace: Path) -> None:
    for package in filter(None, map(lock.package, names)):
        opened = locked.read(lock, package, store, workspace)
        for path in opened.libraries:
            with contextlib.suppress(
                UnreadableError, elf.ForeignError
            ):  # The check meets it again, and says so.
                elf.library(opened, path, store)
