"""Runs a process on this machine to its end, as container.py does for an engine's container."""

import contextlib
import os
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from rlbake.engine.container import LINES_KEPT, RunResult, signals_passed_on

_SECONDS_TO_CLEAN_UP = 60


def _end(process: subprocess.Popen[str]) -> None:
    """SIGTERM first, so that it can end what it started."""
    process.terminate()
    try:
        process.wait(_SECONDS_TO_CLEAN_UP)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def _ended_after(process: subprocess.Popen[str], seconds: float | None) -> Iterator[threading.Event]:
    expired = threading.Event()

    def expire() -> None:
        expired.set()
        _end(process)

    timer = threading.Timer(seconds or 0, expire)
    timer.daemon = True
    if seconds is not None:
        timer.start()
    try:
        yield expired
    except BaseException:
        _end(process)
        raise
    finally:
        timer.cancel()


def run(
    command: Sequence[str | Path],
    env: Mapping[str, str],
    on_output: Callable[[str], None] | None,
    time_limit: float | None = None,
    cwd: Path | None = None,
) -> RunResult:
    """Pass on each line of either stream as it comes. The result does not tell the two apart."""
    kept: deque[str] = deque(maxlen=LINES_KEPT)
    with (
        subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        ) as process,
        _ended_after(process, time_limit) as expired,
    ):
        for line in process.stdout or ():
            kept.append(line)
            if on_output:
                on_output(line.rstrip("\n"))
        process.wait()
    output = "".join(kept)
    return RunResult(process.returncode, output, output, expired.is_set())


def run_attached(command: Sequence[str], env: Mapping[str, str]) -> int:
    """Run it on this process's standard streams. Returns its exit code."""
    # To read the terminal it must stay in the foreground group. There, Ctrl-C reaches it without our help.
    on_terminal = os.isatty(0)
    with subprocess.Popen(command, env=env, text=True, start_new_session=not on_terminal) as process:
        try:
            with signals_passed_on(process.send_signal):
                if on_terminal:
                    signal.signal(signal.SIGINT, signal.SIG_IGN)
                process.wait()
        except KeyboardInterrupt:
            if on_terminal:
                process.kill()
            else:
                os.killpg(process.pid, signal.SIGKILL)
            raise
    return process.returncode
