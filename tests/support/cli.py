"""Runs the command line as a user would, in a process of its own."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]


class Finished(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)

    def succeeded(self):
        assert self.returncode == 0, f"{self.args} exited with {self.returncode}:\n{self.stderr}{self.stdout}"
        return self


@dataclass(frozen=True)
class Rlbake:
    cache: Path
    folder: Path
    time_limit: float = 600

    def __call__(self, *arguments, cwd=None, env=None, input=None) -> Finished:
        """`env` is laid over this process's environment; None as a value removes a variable."""
        environment = {**os.environ, "RLBAKE_CACHE": self.cache, **(env or {})}
        done = subprocess.run(
            [sys.executable, "-m", "rlbake", *map(str, arguments)],
            cwd=cwd or self.folder,
            env={name: str(value) for name, value in environment.items() if value is not None},
            input=input or "",
            capture_output=True,
            text=True,
            timeout=self.time_limit,
        )
        return Finished(done.args, done.returncode, done.stdout, done.stderr)
