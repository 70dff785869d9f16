"""Stops work in other threads promptly, even when it is waiting for a silent server."""

import contextvars
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, as_completed, wait
from typing import NoReturn, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_POLL_SECONDS = 0.1
_interrupted = threading.Event()
# One event for each call of `in_parallel` that this thread is working for.
_batches: contextvars.ContextVar[tuple[threading.Event, ...]] = contextvars.ContextVar("batches", default=())


class Cancelled(KeyboardInterrupt):
    """The user interrupted the command, or another part of the same work failed."""


def interrupt(*signal_arguments: object) -> NoReturn:
    """A signal handler that stops the main thread and every thread that calls `check`."""
    _interrupted.set()
    raise KeyboardInterrupt


def check() -> None:
    if _interrupted.is_set() or any(batch.is_set() for batch in _batches.get()):
        raise Cancelled


def sleep(seconds: float) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        check()
        time.sleep(min(left, _POLL_SECONDS))


def abandonable(work: Callable[[], Result]) -> Result:
    """Run `work`, but stop waiting for it once cancelled. It must call `check` before it changes anything."""
    check()
    if threading.current_thread() is threading.main_thread():
        return work()  # A signal reaches this thread by itself.
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    while not wait([outcome], _POLL_SECONDS).done:
        check()
    return outcome.result()


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> list[Result]:
    """`work` on every item, with results in their order. The first failure, or Ctrl-C, stops the others."""
    failed = threading.Event()
    batches = (*_batches.get(), failed)
    with ThreadPoolExecutor(threads, initializer=lambda: _batches.set(batches)) as pool:
        try:
            futures = [pool.submit(work, item) for item in items]
            for future in as_completed(futures):
                future.result()
        except BaseException:
            failed.set()
            pool.shutdown(cancel_futures=True)
            raise
    return [future.result() for future in futures]
