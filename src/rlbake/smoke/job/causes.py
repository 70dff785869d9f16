"""Finds the root error in a log, and words how a process ended."""

import re
import signal
from pathlib import Path

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_EXCEPTION = re.compile(r"(?:^|[)\]|]:? +)((?:\w+\.)*\w*(?:Error|Exception)(?:\(\w+\))?(?:: .*)?)$")
_FATAL = re.compile(r"Fatal Python error: .*|terminate called .*|\S+: error: .*")
# What a parent says when its child has died. The child's own error is elsewhere in the log.
_SECOND_HAND = re.compile(
    r"Engine core initialization failed|EngineDeadError|EngineCore encountered|WorkerProc initialization"
    r"|RayTaskError|ActorDiedError|ChildFailedError|CancelledError|^EOFError|^BrokenPipeError"
)
_TAIL_BYTES = 4 << 20


def root_error(log: str) -> str | None:
    """The first exception that was neither handled, nor a warning, nor an echo of another."""
    errors: list[str] = []
    in_traceback = False
    for raw in log.splitlines():
        line = _COLOUR.sub("", raw).rstrip()
        if "Traceback (most recent call last)" in line:
            in_traceback = "WARNING" not in line
        elif "During handling of the above exception" in line:
            del errors[-1:]
        elif in_traceback and (found := _EXCEPTION.search(line)):
            errors.append(found[1])
            in_traceback = "RayTaskError" in line  # Ray prints the remote frames after its wrapper.
        elif found := _FATAL.search(line):
            errors.append(found[0])
    first_hand = [error for error in errors if not _SECOND_HAND.search(error)]
    return next((error[:600] for error in first_hand or errors), None)


def tail(path: Path, start: int = 0) -> str:
    """The log from byte `start`, or its last few megabytes."""
    with path.open("rb") as file:
        file.seek(max(start, path.stat().st_size - _TAIL_BYTES))
        return file.read().decode(errors="replace")


def ending(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    return f"was killed by {signal.Signals(-code).name}"


def cause_first(log: str, symptom: str) -> str:
    if cause := root_error(log):
        return f"{cause} ({symptom})"
    unexplained = symptom.endswith("SIGKILL")
    return f"{symptom} and logged no error, which is usual when memory runs out" if unexplained else symptom


def describe(error: BaseException) -> str:
    """An exception on one line, led by the first one of its chain, with the place that raised it."""
    while error.__cause__:
        error = error.__cause__
    trace, place = error.__traceback__, ""
    while trace:
        file = trace.tb_frame.f_code.co_filename
        if not file.startswith("<"):
            place = f" (at {file.rpartition('site-packages/')[2]}:{trace.tb_lineno})"
        trace = trace.tb_next
    return f"{type(error).__name__}: {' '.join(str(error).split())[:600]}{place}"
