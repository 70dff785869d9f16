"""Keeps track of everything that this process has started, however it detaches."""

import contextlib
import ctypes
import os
import re
import signal
import time
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
# enroot starts the programs that serve the image's files, and then becomes this process.
_inherited: set[int] = set()


def adopt_orphans() -> None:
    """Stay the ancestor of daemons such as Ray's, and get SIGTERM if the caller dies."""
    _inherited.update(descendants(os.getpid()))
    libc = ctypes.CDLL(None, use_errno=True)
    for option, value in ((_PR_SET_CHILD_SUBREAPER, 1), (_PR_SET_PDEATHSIG, signal.SIGTERM)):
        if libc.prctl(option, ctypes.c_ulong(value), 0, 0, 0):
            raise OSError(ctypes.get_errno(), "prctl failed")


def descendants(ancestor: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for entry in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            # The name, in brackets, may hold anything. The state and the parent follow it.
            parent = Path(f"/proc/{entry}/stat").read_bytes().rpartition(b")")[2].split()[1]
            children.setdefault(int(parent), []).append(int(entry))
    found = list(children.get(ancestor, ()))
    for process in found:
        found.extend(children.get(process, ()))
    return found


def end_descendants(patience: float = 60) -> None:
    """Kill and reap them all. One stuck in a driver call cannot be killed, so the wait is bounded."""
    deadline = time.monotonic() + patience
    while (alive := set(descendants(os.getpid())) - _inherited) and time.monotonic() < deadline:
        for process in alive:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        time.sleep(0.02)


def _total(pattern: str, *files: str) -> int:
    total = 0
    for file in files:
        with contextlib.suppress(OSError):
            total += sum(map(int, re.findall(pattern, Path(file).read_text(), re.M)))
    return total


def memory_of(process: int) -> int:
    """Bytes held by a process and its descendants, with each shared page counted in proportion."""
    files = (f"/proc/{member}/smaps_rollup" for member in (process, *descendants(process)))
    return 1024 * _total(r"^Pss: +(\d+) kB", *files)


def out_of_memory_kills() -> int:
    """How many processes the kernel has killed in this container for want of memory."""
    files = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")
    return _total(r"^oom_kill (\d+)", *files)
