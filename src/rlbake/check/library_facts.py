"""Reads a lock's compiled libraries into the cache on a second core, while its Python code is analysed."""

import contextlib
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial

from rlbake.check import background
from rlbake.check.native import elf
from rlbake.check.native.binaries import Binary, is_nvidia
from rlbake.check.stack import Stack
from rlbake.packages.reader.distribution import UnreadableError
from rlbake.store import Store

_WORTH_A_PROCESS = 100_000_000


def gathering(stack: Stack, store: Store) -> AbstractContextManager[None]:
    # With `errors_only`, which libraries are wanted is known only after the analysis.
    if stack.errors_only or not background.can_fork():
        return contextlib.nullcontext()
    unread = [
        Binary(package, path)
        for package in stack.distributions.values()
        if package.stream and not (package.remote or is_nvidia(package))
        for path in package.libraries
        if not elf.is_cached(package, path, store)
    ]
    if sum(binary.size for binary in unread) < _WORTH_A_PROCESS:
        return contextlib.nullcontext()
    return background.forked(partial(_gather, unread, store))


def _gather(binaries: Sequence[Binary], store: Store) -> None:
    os.nice(10)  # The Python code takes longer, so it goes first.
    for binary in binaries:
        with contextlib.suppress(UnreadableError):  # The check meets it again, and says so.
            elf.library(binary.owner, binary.path, store)
