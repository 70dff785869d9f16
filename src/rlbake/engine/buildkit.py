"""The one call that the docker SDK cannot make: a BuildKit build, through `docker buildx`."""

import os
import re
import shutil
import subprocess
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path

from docker.context.config import get_current_context_name

from rlbake.base.errors import InputError, MachineError, RlbakeError, redact
from rlbake.engine.failures import FREE_ROOM
from rlbake.model.platform import PLATFORM


def buildx() -> list[str]:
    """The command that starts buildx: Docker's plug-in, or the same program on its own."""
    docker = shutil.which("docker")
    if docker and subprocess.run([docker, "buildx", "version"], capture_output=True).returncode == 0:
        return [docker, "buildx"]
    if standalone := shutil.which("docker-buildx"):
        return [standalone]
    raise MachineError(
        "This build needs BuildKit, and `docker buildx` is not installed.",
        "Install Docker's buildx plug-in (docker-buildx or docker-buildx-plugin).",
    )


def own_builder() -> str:
    """The builder inside the engine. One that the user has selected may not see the engine's images."""
    if os.environ.get("DOCKER_HOST"):
        return "default"
    return os.environ.get("DOCKER_CONTEXT") or get_current_context_name()


def _failure(log: str) -> RlbakeError:
    errors = re.findall(r"(?m)^(?:ERROR|error): (.*)", log) or log.splitlines()[-1:] or ["no output"]
    cause = errors[-1].removeprefix("failed to solve: ")
    if "no space left on device" in log.lower():
        return MachineError("BuildKit ran out of disk.", FREE_ROOM)
    if "failed to compute cache key" in cause and "not found" in cause:
        return InputError(
            f"A step of the Dockerfile names a file that is not in the build context: {cause}",
            "Keep it in the workspace's files/ folder, and name it as in `COPY files/NAME /PATH`.",
        )
    if re.search("did not complete successfully|executor failed running|(?i:dockerfile) parse error", cause):
        return InputError(
            f"A step of the Dockerfile failed: {cause}",
            "Its output is above. Steps run with no network: name what they need in the variant.",
        )
    return MachineError(f"BuildKit failed: {cause}", "Its output is above.")


def build(context: Path, tag: str, arguments: Mapping[str, str], on_output: Callable[[str], None]) -> None:
    """Build the folder's Dockerfile with no network, and leave the image in the engine under `tag`."""
    command = [*buildx(), "build", "--builder", own_builder(), "--progress", "plain", "--network", "none"]
    command += [f"--build-arg={name}={value}" for name, value in arguments.items()]
    command += ["--platform", PLATFORM.oci, "--load", "--tag", tag, str(context)]
    # Attestations would wrap the image in an index, with the time and the place of the build.
    environment = os.environ | {"BUILDX_NO_DEFAULT_ATTESTATIONS": "1", "BUILDX_GIT_INFO": "0"}
    tail: deque[str] = deque(maxlen=200)
    with subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        assert process.stdout is not None
        try:
            for line in process.stdout:
                tail.append(line)
                on_output(redact(line.rstrip("\n")))
        except BaseException:
            process.terminate()  # BuildKit cancels a build whose client has gone.
            raise
    if process.returncode:
        raise _failure("".join(tail))
