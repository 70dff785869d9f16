"""Progress on stderr: a bar on a terminal, and a line now and then in a log."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

Advance = Callable[[int], None]
_SECONDS_BETWEEN_LINES = 10


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def human_size(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"


@contextlib.contextmanager
def meter(label: str, total: int) -> Iterator[Advance]:
    """Show the bytes done and the time left. Yields a function, safe in threads, that adds bytes."""
    with (_bar if sys.stderr.isatty() else _lines)(label, total) as advance:
        yield advance


@contextlib.contextmanager
def _bar(label: str, total: int) -> Iterator[Advance]:
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total or None)
        yield lambda size: bar.advance(task, size)
        bar.update(task, completed=total)


@contextlib.contextmanager
def _lines(label: str, total: int) -> Iterator[Advance]:
    started = spoke = time.monotonic()
    done = 0
    mutex = threading.Lock()

    def advance(size: int) -> None:
        nonlocal done, spoke
        with mutex:
            done += size
            now = time.monotonic()
            if now - spoke >= _SECONDS_BETWEEN_LINES and 0 < done < total:
                spoke = now
                left = (now - started) * (total - done) / done
                say(f"{label}: {human_size(done)} of {human_size(total)}, about {left:.0f} s left")

    yield advance
    say(f"{label}: {human_size(total or done)} in {time.monotonic() - started:.1f} s")
