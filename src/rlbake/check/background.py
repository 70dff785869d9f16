"""Does work on another core: a build's check while its layers are written, or a part of a check."""

import contextlib
import ctypes
import functools
import importlib
import io
import multiprocessing
import signal
import threading
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from rlbake.base.machine import cores

_BESIDE_A_BUILD, _BESIDE_A_REBUILD = "check beside a build", "check beside a rebuild"
_PR_SET_PDEATHSIG = 1


def _quietly(work: Callable[[], object]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's, which then ends this process.
    # The result is left in the cache. Saying it, or whatever went wrong, falls to the parent.
    with contextlib.suppress(Exception), contextlib.redirect_stderr(io.StringIO()):
        work()


@contextlib.contextmanager
def _during(process: BaseProcess) -> Iterator[None]:
    process.start()
    try:
        yield
        process.join()
    finally:
        process.kill()
        process.join()


def is_beside_a_build() -> bool:
    """The other cores are then busy and memory is short, but there is time: the build takes longer."""
    return multiprocessing.current_process().name == _BESIDE_A_BUILD


def spare_cores() -> int:
    """For threads."""
    return 1 if is_beside_a_build() else min(3, cores())


def can_fork() -> bool:
    """Whether there is a second core, and no thread whose locks a copy of this process would find held."""
    in_charge = (
        not multiprocessing.parent_process() or multiprocessing.current_process().name == _BESIDE_A_REBUILD
    )
    return cores() > 1 and threading.active_count() == 1 and in_charge


def _while_the_parent_lives(work: Callable[[], object]) -> None:
    """The parent may itself be a helper, which is killed without a chance to end its own."""
    if prctl := getattr(ctypes.CDLL(None), "prctl", None):
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    _quietly(work)


def forked(work: Callable[[], object]) -> contextlib.AbstractContextManager[None]:
    """A copy of this process does `work`, which must leave its result in the cache, during the block."""
    return _during(multiprocessing.get_context("fork").Process(target=_while_the_parent_lives, args=(work,)))


def _when_told(order: Connection, enforce: Callable[[], object]) -> None:
    importlib.import_module("rlbake.check.pipeline")
    order.recv()
    enforce()


@contextlib.contextmanager
def alongside(enforce: Callable[[], object], *, brief: bool) -> Iterator[Callable[[], None]]:
    """Yields a function that starts `enforce`, which must pickle, elsewhere. The verdict comes at the end.

    If the block is `brief`, the check may use all the cores.
    """
    name = _BESIDE_A_REBUILD if brief else _BESIDE_A_BUILD
    receiver, sender = multiprocessing.Pipe(duplex=False)
    start = functools.cache(lambda: sender.send(None))
    work = functools.partial(_when_told, receiver, enforce)
    process = multiprocessing.get_context("spawn").Process(None, _quietly, name, (work,))
    with receiver, sender, _during(process):
        yield start
        start()
    enforce()
