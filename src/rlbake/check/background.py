"""Runs a build's check on another core while its layers are written."""

import contextlib
import io
import multiprocessing
import signal
from collections.abc import Callable, Iterator


def _rehearse(enforce: Callable[[], object]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's, which then ends this process.
    # The verdict is left in the cache. Saying it, or whatever went wrong, falls to the parent.
    with contextlib.suppress(Exception), contextlib.redirect_stderr(io.StringIO()):
        enforce()


@contextlib.contextmanager
def alongside(enforce: Callable[[], object]) -> Iterator[None]:
    """Do the work of `enforce`, which must pickle, during the block. The verdict comes at its end."""
    process = multiprocessing.get_context("spawn").Process(target=_rehearse, args=(enforce,))
    process.start()
    try:
        yield
        process.join()
    finally:
        process.kill()
        process.join()
    enforce()
