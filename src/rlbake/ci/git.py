"""Questions to the git repository that holds a workspace."""

import os
from dataclasses import dataclass
from pathlib import Path

from rlbake.base import programs
from rlbake.base.errors import InputError


@dataclass(frozen=True)
class Checkout:
    root: Path

    @classmethod
    def holding(cls, folder: Path) -> "Checkout":
        done = programs.git(folder, "rev-parse", "--show-toplevel")
        if done.returncode:
            raise InputError(
                f"git cannot read a repository at {folder}: {os.fsdecode(done.stderr).strip()}",
                "Run this in the workspace's checkout, or name it with -C.",
            )
        return cls(Path(os.fsdecode(done.stdout).removesuffix("\n")).resolve())

    def _output(self, problem: str, *arguments: str) -> bytes:
        done = programs.git(self.root, *arguments)
        if done.returncode:
            raise InputError(
                problem,
                "Check the spelling. A shallow clone needs its history first: `git fetch --unshallow`.",
            )
        return done.stdout

    def commit(self, revision: str) -> str:
        problem = f"'{revision}' is not a revision of {self.root}."
        arguments = ("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        return self._output(problem, *arguments).decode().strip()

    def changed_since(self, revision: str) -> list[Path]:
        """The files that differ from where this branch left `revision`, uncommitted and new ones included."""
        problem = f"'{revision}' and HEAD have no history in common here."
        base = self._output(problem, "merge-base", self.commit(revision), "HEAD").decode().strip()
        names = self._output(problem, "diff", "--name-only", "--no-renames", "-z", base, "--")
        names += self._output(problem, "ls-files", "--others", "--exclude-standard", "-z")
        return [self.root / os.fsdecode(name) for name in names.split(b"\0") if name]

    def read(self, revision: str, path: Path) -> bytes | None:
        """A file as it was at `revision`, or None if it was not there."""
        commit = self.commit(revision)
        if not path.is_relative_to(self.root):
            return None
        done = programs.git(
            self.root, "cat-file", "blob", f"{commit}:{path.relative_to(self.root).as_posix()}"
        )
        return None if done.returncode else done.stdout
