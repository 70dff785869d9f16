"""Run a build backend in a container, where the image's own gcc, nvcc and libraries shape the wheel."""

import contextlib
import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from rlbake import engine
from rlbake.base import progress
from rlbake.base.errors import MachineError
from rlbake.model.lock import Package
from rlbake.packages.backend import Backend
from rlbake.packages.tree import Tree

# One fixed place, because compilers write paths into what they make.
_INSIDE = Path("/build")
_PYTHON = "/opt/venv/bin/python"
# These set how fast a build goes, not what it makes.
_PASSED_ON = ("MAX_JOBS", "NVCC_THREADS", "CMAKE_BUILD_PARALLEL_LEVEL")
_SECONDS_BETWEEN_LINES = 30


def _after(package: Package, command: list[str]) -> list[str]:
    """The command, after the build's own shell commands. The first that fails ends the build."""
    if not (package.build and package.build.before):
        return command
    return ["sh", "-ec", "\n".join([*package.build.before, 'exec "$@"']), "sh", *command]


def in_container(package: Package, tree: Tree, scratch: Path, image: str) -> Backend:
    """A backend that runs in `image`, which has the package's build dependencies, with no network."""
    spoke = time.monotonic()

    def report(line: str) -> None:
        nonlocal spoke
        if time.monotonic() - spoke >= _SECONDS_BETWEEN_LINES and line.strip():
            spoke = time.monotonic()
            step = re.match(r"\[\d+/\d+\]", line)  # ninja's count, before a very long command
            progress.say(f"Compiling {package.name}: {step[0] if step else line[:100]}")

    def run(command: Sequence[str], folder: str, variables: Mapping[str, str]) -> tuple[int, str]:
        python, script, hook, control = command
        mounts = (
            engine.Mount(scratch, str(_INSIDE), writable=True),
            engine.Mount(Path(script), "/hook/call.py"),
            engine.Mount(Path(control), "/hook/control", writable=True),
        )
        speed = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        with contextlib.closing(engine.connect()) as connected:
            if not connected.about.address.startswith("unix://"):
                raise MachineError(
                    f"Compiling {package.name} needs a local engine, not {connected.about.address}.",
                    "Point DOCKER_HOST at a local Docker or Podman.",
                )
            # What the build writes must be ours to read and remove. A rootless engine's root is us.
            user = "0:0" if connected.about.rootless else f"{os.getuid()}:{os.getgid()}"
            request = engine.RunRequest(
                image,
                _after(package, [python, "/hook/call.py", hook, "/hook/control"]),
                mounts,
                env={"HOME": "/tmp", "USER": "builder", **speed, **variables},
                user=user,
                workdir=folder,
                hostname="builder",
            )
            result = connected.run(request, report)
        if result.exit_code and (result.out_of_memory or "Killed" in result.output):
            raise MachineError(
                f"Compiling {package.name} ran out of memory.", "Set MAX_JOBS lower, and build again."
            )
        return result.exit_code, result.output

    return Backend(package, tree, scratch, _INSIDE, _PYTHON, run)
