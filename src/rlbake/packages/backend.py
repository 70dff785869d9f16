"""Call a project's build backend (PEP 517), with its locked build dependencies and nothing else."""

import contextlib
import os
import subprocess
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyproject_hooks

from rlbake.base import programs
from rlbake.base.errors import InputError, MachineError, VerdictError
from rlbake.model.lock import Package
from rlbake.packages.tree import Tree

Run = Callable[[Sequence[str], str, Mapping[str, str]], tuple[int, str]]
"""Runs a command in a folder with more variables, and returns its exit code and output."""

STEADY_ENVIRONMENT = {
    "LC_ALL": "C.UTF-8",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONHASHSEED": "0",
    "SOURCE_DATE_EPOCH": "315532800",  # 1980, the earliest that a zip file can hold
    "TZ": "UTC",
}
# Not a sandbox, but every well-behaved client gives up at once: this proxy address has no host.
_OFFLINE = {"PIP_NO_INDEX": "1", "UV_OFFLINE": "1", "http_proxy": "offline:/", "https_proxy": "offline:/"}
_COMPILERS = (
    "cc",
    "c++",
    "gcc",
    "g++",
    "clang",
    "gfortran",
    "nvcc",
    "cargo",
    "rustc",
    "go",
    "cmake",
    "ninja",
)
_COMPILER_WANTED = "compiler-wanted"
_LOG_LINES = 30


class BuildFailed(VerdictError):
    """The project's own build code failed."""


@dataclass(frozen=True)
class Backend:
    """One unpacked project. It lies in `scratch`, which is called `seen_as` where the backend runs."""

    package: Package
    tree: Tree
    scratch: Path
    seen_as: Path
    python: str
    run: Run

    def requires(self) -> list[str]:
        """The build dependencies that the backend asks for on top of pyproject.toml's."""
        with self._hooks() as hooks:
            return list(hooks.get_requires_for_build_wheel())

    def metadata(self) -> str:
        with self._hooks() as hooks:
            name = hooks.prepare_metadata_for_build_wheel(self._output("metadata"))
        return (self.scratch / "metadata" / name / "METADATA").read_text(errors="replace")

    def wheel(self) -> Path:
        with self._hooks() as hooks:
            return self.scratch / "dist" / hooks.build_wheel(self._output("dist"))

    def wanted_a_compiler(self) -> bool:
        return (self.scratch / _COMPILER_WANTED).exists()

    def _output(self, name: str) -> str:
        (self.scratch / name).mkdir(exist_ok=True)
        return str(self.seen_as / name)

    @contextlib.contextmanager
    def _hooks(self) -> Iterator[pyproject_hooks.BuildBackendHookCaller]:
        def runner(
            cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
        ) -> None:
            own = self.package.build.env if self.package.build else {}
            status, log = self.run(cmd, str(cwd), {**STEADY_ENVIRONMENT, **own, **(extra_environ or {})})
            if status:
                raise self._failure(log)

        project = self.seen_as / self.tree.project.relative_to(self.scratch.resolve())
        try:
            hooks = pyproject_hooks.BuildBackendHookCaller(
                str(project), self.tree.backend, self.tree.backend_path, runner, self.python
            )
        except ValueError as error:
            raise InputError(
                f"{self.package.name}: backend-path: {error}.", "Correct its pyproject.toml."
            ) from None
        try:
            # They are addressed to the project's authors.
            with warnings.catch_warnings(action="ignore", category=pyproject_hooks.BuildBackendWarning):
                yield hooks
        except (pyproject_hooks.BackendUnavailable, pyproject_hooks.HookMissing) as error:
            raise self._failure(f"The build backend '{self.tree.backend}' cannot be used: {error}") from None

    def _failure(self, log: str) -> BuildFailed | MachineError:
        name = self.package.name
        if "No space left on device" in log:
            return MachineError(
                f"The disk filled up while {name} was being built.", "Free some room (`rlbake cache prune`)."
            )
        hint = (
            f"Under [builds.{name}] (or [addons.{name}.build]), `requires` adds build dependencies "
            "that it does not declare and `env` sets variables. Builds have no network."
        )
        if not (self.package.build and self.package.build.native):
            hint += " If it needs the image's libraries or tools, set `native = true` there."
        if "unable to detect version" in log:
            hint = (
                "Its version comes from git's history, which a locked source lacks. State it under "
                f'[builds.{name}]: env = {{ SETUPTOOLS_SCM_PRETEND_VERSION = "1.0" }}'
            )
        tail = "".join(f"\n  {line}" for line in log.strip().splitlines()[-_LOG_LINES:])
        return BuildFailed(f"{name} does not build from {self.package.filename}:{tail}", hint)


def on_host(package: Package, tree: Tree, scratch: Path, python: Path, wheels: Mapping[str, Path]) -> Backend:
    """A backend that runs on `python` with `wheels` (file name to path), and finds no compiler."""
    environment = scratch / "environment"
    _install(environment, python, wheels)
    tripwires = scratch / "tripwires"
    for folder in (tripwires, scratch / "home"):
        folder.mkdir(exist_ok=True)
    # The host's compilers must never shape a wheel. These stand-ins note that one was wanted, and fail.
    for name in _COMPILERS:
        (tripwires / name).write_text(f'#!/bin/sh\n: > "${{0%/*}}/../{_COMPILER_WANTED}"\nexit 127\n')
        (tripwires / name).chmod(0o755)
    variables = _OFFLINE | {
        "PATH": os.pathsep.join((str(environment / "bin"), str(tripwires), "/usr/bin", "/bin")),
        "HOME": str(scratch / "home"),
        "CC": "cc",
        "CXX": "c++",
        # The cache may lie inside somebody's repository.
        "GIT_CEILING_DIRECTORIES": str(scratch.resolve()),
    }

    def run(command: Sequence[str], folder: str, more: Mapping[str, str]) -> tuple[int, str]:
        done = subprocess.run(
            command,
            cwd=folder,
            env=variables | dict(more),
            umask=0o022,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        return done.returncode, done.stdout

    return Backend(package, tree, scratch, scratch.resolve(), str(environment / "bin/python"), run)


def _install(environment: Path, python: Path, wheels: Mapping[str, Path]) -> None:
    def uv(*arguments: str | Path) -> None:
        done = programs.uv_offline(*arguments, cache=environment.parent / "uv")
        if done.returncode:
            raise MachineError(
                f"Cannot set up a build environment:\n{done.stderr.strip()}",
                "Check that the cache's disk has room and lets programs run.",
            )

    uv("venv", "--clear", "--no-project", "--python", python, environment)
    named = environment / "wheels"
    named.mkdir()
    for filename, path in wheels.items():
        (named / filename).symlink_to(path)
    if wheels:
        uv("pip", "install", "--python", environment, "--no-index", "--no-deps", *named.iterdir())
