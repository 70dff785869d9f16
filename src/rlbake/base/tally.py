"""Counts the bytes that background threads have handled, from before there is a meter to show them."""

import threading
from collections.abc import Collection
from concurrent.futures import FIRST_EXCEPTION, CancelledError, Future, wait

from rlbake.base import progress


class Tally:
    def __init__(self) -> None:
        self._done = 0
        self._mutex = threading.Lock()
        self._cancelled = threading.Event()

    def add(self, size: int) -> None:
        """For the threads. It raises once the work has been cancelled."""
        if self._cancelled.is_set():
            raise CancelledError
        with self._mutex:
            self._done += size

    def cancel(self) -> None:
        self._cancelled.set()

    def follow(self, jobs: Collection[Future[None]], label: str, total: int) -> None:
        """Show what is left of `total` until the jobs have ended. The first to fail raises here."""
        shown = self._done
        with progress.meter(label, max(total - shown, 0)) as advance:
            running = set(jobs)
            while running:
                ended, running = wait(running, 0.2, FIRST_EXCEPTION)
                for job in ended:
                    job.result()
                done = self._done
                advance(done - shown)
                shown = done
