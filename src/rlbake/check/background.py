"""Does work on another core: a build's check while its layers are written, or one half of a check."""

import contextlib
import io
import multiprocessing
import signal
from collections.abc import Callable, Iterator


def _quietly(work: Callable[[], object]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's, which then ends this process.
    # The result is left in the cache. Saying it, or whatever went wrong, falls to the parent.
    with contextlib.suppress(Exception), contextlib.redirect_stderr(io.StringIO()):
        work()


@contextlib.contextmanager
def meanwhile(work: Callable[[], object]) -> Iterator[None]:
    """Do `work`, which must pickle and leave its result in the cache, during the block."""
    process = multiprocessing.get_context("spawn").Process(target=_quietly, args=(work,))
    process.start()
    try:
        yield
        process.join()
    finally:
        process.kill()
        process.join()


@contextlib.contextmanager
def alongside(enforce: Callable[[], object]) -> Iterator[None]:
    """Do the work of `enforce` during the block. The verdict comes at its end."""
    with meanwhile(enforce):
        yield
    enforce()
