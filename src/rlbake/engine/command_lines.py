"""The command lines that ask Apptainer and enroot for what a `RunRequest` asks of an engine. No I/O."""

import csv
import io
from collections.abc import Mapping
from dataclasses import dataclass

from rlbake.base.errors import InputError
from rlbake.engine.request import ROOT, Mount, RunRequest, gpu_choice

APPTAINER_PREFIX = "APPTAINERENV_"


@dataclass(frozen=True)
class CommandLine:
    words: list[str]
    env: dict[str, str]
    """To set for the program itself. Any user of the machine can read a command line, but not these."""


def _visible_gpus(request: RunRequest, environment: Mapping[str, str]) -> dict[str, str]:
    """These runtimes pass on every device, so CUDA is told which to use. "all" is what Slurm granted."""
    if not request.gpus:
        return {}
    choice = gpu_choice(request.gpus)
    if isinstance(choice, list):
        visible: str | None = ",".join(choice)
    elif choice > 0:
        visible = ",".join(map(str, range(choice)))
    else:
        visible = environment.get("CUDA_VISIBLE_DEVICES")
    return {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}


def _refuse_unsupported(request: RunRequest, runtime: str) -> None:
    if request.network not in ("host", "none"):
        raise InputError(f"{runtime} has no network '{request.network}'.", "Give --network host or none.")
    if request.memory_bytes:
        raise InputError(
            f"rlbake cannot limit a container's memory under {runtime}.",
            "Leave out --memory. Under Slurm, give the job `--mem`.",
        )


def _apptainer_mount(mount: Mount) -> str:
    fields = ["type=bind", f"src={mount.source.resolve()}", f"dst={mount.target}"]
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(fields if mount.writable else [*fields, "ro"])
    return f"--mount={text.getvalue()}"


def apptainer(request: RunRequest, environment: Mapping[str, str]) -> CommandLine:
    _refuse_unsupported(request, "Apptainer")
    env = _visible_gpus(request, environment) | dict(request.env)
    # The host's home and variables would bring its ~/.local packages, PYTHONPATH and CC into the image.
    options = ["--cleanenv", "--no-eval", "--no-mount=cwd"]
    # Apptainer lets only --home set HOME.
    target = env.pop("HOME", None)
    home = next((mount for mount in request.mounts if mount.target == target), None)
    options.append(f"--home={home.source.resolve()}:{home.target}" if home else "--no-home")
    options += [_apptainer_mount(mount) for mount in request.mounts if mount != home]
    options.append(f"--pwd={request.workdir or '/'}")
    if request.gpus:
        options.append("--nv")
    if request.network == "none":
        options += ["--net", "--network=none"]
    if request.hostname:
        options.append(f"--hostname={request.hostname}")
    if request.user == ROOT:
        options.append("--fakeroot")
    # `run` goes through the image's entry point and default command, which a file of any origin has.
    action = "exec" if request.command else "run"
    words = ["apptainer", "--silent", action, *options, request.image, *request.command]
    return CommandLine(words, {APPTAINER_PREFIX + name: value for name, value in env.items()})


def _enroot_mount(mount: Mount) -> str:
    def field(path: object) -> str:
        if ":" in str(path):
            raise InputError(f"enroot cannot mount {path}: the path has a colon.", "Rename the directory.")
        return str(path).translate({ord(character): f"\\{ord(character):03o}" for character in " \t\n\\"})

    flags = f"x-create=auto,rbind,{'rw' if mount.writable else 'ro'}"
    return f"--mount={field(mount.source.resolve())}:{field(mount.target)}:none:{flags}"


def enroot(request: RunRequest, environment: Mapping[str, str]) -> CommandLine:
    _refuse_unsupported(request, "enroot")
    env = _visible_gpus(request, environment) | dict(request.env)
    if not request.gpus:
        env["NVIDIA_VISIBLE_DEVICES"] = "void"  # Otherwise enroot's hook fails on a machine with no driver.
    options = [_enroot_mount(mount) for mount in request.mounts]
    for name, value in env.items():
        if "\n" in value:
            raise InputError(f"enroot cannot pass on {name}: its value has several lines.", "Use a file.")
        options.append(f"--env={name}" if environment.get(name) == value else f"--env={name}={value}")
    if request.network == "none":
        options.append("--net")
    if request.user == ROOT:
        options.append("--root")
    command = list(request.command)
    if request.workdir and command:
        command = ["sh", "-c", 'cd "$0" && exec "$@"', request.workdir, *command]
    # Whatever the site's defaults are. A login shell would reset PATH.
    settings = {"ENROOT_LOGIN_SHELL": "no", "ENROOT_MOUNT_HOME": "no", "ENROOT_REMAP_ROOT": "no"}
    return CommandLine(["enroot", "start", *options, request.image, *command], settings)
