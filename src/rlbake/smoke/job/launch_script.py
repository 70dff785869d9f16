"""Finds the command with which a shell script starts its trainer, by running the script up to that point."""

import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from . import causes
from .steps import Failed

# It takes the place of Python. Any call but the trainer's goes on to the real one.
_RECORDER = """#!/bin/sh
for word in "$@"; do
    case "$word" in {modules})
        printf '%s\\0' "$@" > {record}
        exit 0
    esac
done
exec {python} "$@"
"""


def trainer_command(launch: Sequence[str], modules: Sequence[str], directory: Path, log: Path) -> list[str]:
    """Python's command line in the script's last call of one of `modules`. The call itself is not made."""
    programs, record = directory / ".recorder", directory / ".recorder/command"
    programs.mkdir(exist_ok=True)
    record.unlink(missing_ok=True)
    recorder = _RECORDER.format(
        modules="|".join(map(shlex.quote, modules)),
        record=shlex.quote(str(record)),
        python=shlex.quote(sys.executable),
    )
    for name in ("python", "python3", f"python3.{sys.version_info.minor}"):
        (programs / name).write_text(recorder)
        (programs / name).chmod(0o755)
    env = os.environ | {"PATH": os.pathsep.join([str(programs), *os.get_exec_path()])}
    with log.open("w") as file:
        code = subprocess.call(launch, stdout=file, stderr=subprocess.STDOUT, cwd=directory, env=env)
    if not record.exists():
        last = causes.tail(log).strip().rpartition("\n")[2][:300]
        said = f". Its last line of output: {last}" if last else ""
        raise Failed(
            f"the script {causes.ending(code)} and did not run `python -m {modules[0]}`{said}", log=log.name
        )
    return ["python", *os.fsdecode(record.read_bytes()).split("\0")[:-1]]
