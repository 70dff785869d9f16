import os
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rlbake.base.errors import InputError, VerdictError
from rlbake.cli import runtime_option
from rlbake.cli.commands import Invocation, invoked
from rlbake.cli.commands.lock import lock_if_new
from rlbake.smoke.job.steps import BY_NAME

if TYPE_CHECKING:
    from rlbake.smoke.options import Device
    from rlbake.smoke.targets import Target


def _here(
    invocation: Invocation, name: str | None, python: str | None, device: str
) -> "tuple[Target, Device]":
    from rlbake.smoke import options, targets

    interpreter = targets.find_python(python)
    lock = targets.image_lock(interpreter)
    if lock and name and name != lock.variant and invocation.workspace.variant(name).name != lock.variant:
        raise InputError(f"This is an image of '{lock.variant}', not of '{name}'.", "Leave the name out.")
    if name and not lock:
        lock = invocation.workspace.lock(name)
    chosen = options.choose_device(device, lock)
    return targets.Here.of(interpreter, lock), chosen


def _container(
    invocation: Invocation,
    name: str | None,
    image: str | None,
    without: tuple[str, ...],
    device: str,
    runtime: str,
) -> "tuple[Target, Device]":
    from rlbake import engine
    from rlbake.smoke import options, targets

    if image:
        options.choose_device(device, None)
        if Path(image).is_file():
            target = targets.Container.of_file(engine.choose_for_file(runtime, Path(image)), Path(image))
        elif runtime in ("apptainer", "enroot") or image.endswith((".sif", ".sqsh")):
            raise InputError(f"There is no file {image}.", "`rlbake build --sif` or `--squashfs` writes one.")
        else:
            target = targets.Container.of(engine.connect(), image)
        if (
            name
            and name != target.lock.variant
            and invocation.workspace.variant(name).name != target.lock.variant
        ):
            raise InputError(f"{image} is an image of '{target.lock.variant}', not of '{name}'.")
        return target, options.choose_device(device, target.lock)
    if not name:
        raise InputError("Name a variant, or give --image or --here.", "`rlbake list` shows the variants.")
    from rlbake.build import image_file
    from rlbake.build.pipeline import BuildOptions, build
    from rlbake.smoke.report import Subject

    lock_if_new(invocation, name)
    chosen = options.choose_device(device, invocation.workspace.lock(name))
    runner = engine.choose(runtime)
    # The static check has a command and a gate of its own. The job is to show what really happens.
    unchecked = BuildOptions(load=isinstance(runner, engine.Engine), without=without, check=False)
    built = build(invocation.workspace, invocation.store, name, unchecked)
    if isinstance(runner, engine.Engine):
        return targets.Container.of(runner, built.fixed_tag), chosen
    file = image_file.in_cache(built.image, runner.file_kind, invocation.store)
    subject = Subject(reference=built.fixed_tag, digest=built.image.config_digest)
    return targets.Container.of_file(runner, file, subject), chosen


@click.command()
@click.argument("variant", required=False)
@click.option("--device", type=click.Choice(["auto", "cuda", "cpu"]), default="auto", show_default=True)
@click.option(
    "--model",
    metavar="M",
    help="A tiny model, a hub name or a directory. tiny:NAME is a few random layers of NAME.",
)
@click.option(
    "--seed",
    metavar="N",
    type=click.IntRange(0, 100000),
    default=0,
    help="For the tiny model's weights, the pictures and the sampling.",
)
@click.option("--here", is_flag=True, help="Test the current environment, with no container engine.")
@click.option("--python", metavar="PATH", help="With --here: the interpreter or environment to test.")
@click.option("--image", metavar="REF", help="Test this image in the engine, or this SIF or squashfs file.")
@runtime_option.runtime
@click.option("--without", metavar="ADDON", multiple=True, help="Build the image without this add-on.")
@click.option(
    "--editable",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="A checkout of a trainer: check it, and train with it in place of the image's.",
)
@click.option(
    "--script",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="Your shell script that starts the trainer: train with its settings, at a tiny size.",
)
@click.option(
    "--rounds",
    metavar="N",
    type=click.IntRange(1),
    default=1,
    help="Repeat rollout, update and sync, and report the server's memory growth.",
)
@click.option(
    "--only",
    metavar="STEP",
    multiple=True,
    type=click.Choice(list(BY_NAME)),
    help="Run only this step and those that it needs.",
)
@click.option(
    "--dtype",
    type=click.Choice(["float32", "bfloat16"]),
    help="The server's type.  [default: bfloat16 on a GPU, else float32]",
)
@click.option(
    "--time-limit",
    metavar="SECONDS",
    type=click.IntRange(1, 86400),
    default=900,
    show_default=True,
    help="For one step. The trainer gets twice this.",
)
@click.option(
    "--gpus",
    metavar="GPUS",
    help="The container's GPUs: all, a count, or device=0,1.  [default: as CUDA_VISIBLE_DEVICES says]",
)
@click.option("--memory", metavar="MB", type=click.IntRange(16), help="Limit the container's memory.")
@click.option(
    "--report-dir",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also put report.json, junit.xml and the logs here.",
)
@invoked
def cli(
    invocation: Invocation,
    variant: str | None,
    device: str,
    here: bool,
    python: str | None,
    image: str | None,
    runtime: str,
    without: tuple[str, ...],
    gpus: str | None,
    memory: int | None,
    **choices: Any,
) -> int:
    """Serve a vision-language model, take a PPO step, and push the weights.

    Locks and builds VARIANT if need be, and runs the job in a container of it.
    """
    from rlbake.engine.gpu_environment import visible_gpus
    from rlbake.smoke import hub, output, runner, trainer
    from rlbake.smoke.options import Options

    for flag, value in {"--image": image, "--without": without, "--gpus": gpus, "--memory": memory}.items():
        if here and value:
            raise InputError(f"{flag} is for a container, and --here starts none.", "Drop one of the two.")
    if python and not here:
        raise InputError("--python needs --here.", "Add --here, or drop --python.")
    if image and without:
        raise InputError("--without is for a build, and --image builds nothing.", "Drop one of the two.")
    choices["workspace"] = invocation.workspace.root
    choices["families"] = invocation.workspace.families()
    if choices["model"]:
        hub.check_name(choices["model"], choices["families"])
    if not gpus and not visible_gpus(os.environ):
        if device == "cuda":
            raise InputError(
                "--device cuda needs a GPU, and CUDA_VISIBLE_DEVICES names none.", "Change or unset it."
            )
        device = "cpu"
    gpus = visible_gpus(os.environ, gpus or "auto")
    if here:
        target, chosen = _here(invocation, variant, python, device)
    else:
        target, chosen = _container(invocation, variant, image, without, device, runtime)
    choices["trainer"] = trainer.choose(invocation.workspace.trainers(), target, choices["editable"])
    if choices["script"]:
        if not choices["trainer"]:
            raise InputError(
                "--script needs a trainer, and this stack holds none that rlbake knows.",
                "Name one with `trainer` in the variant, or drop --script.",
            )
        choices["only"] = choices["only"] or ("trainer",)
    options = Options(device=chosen, gpus=gpus, memory_bytes=memory and memory << 20, **choices)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # A closed terminal gets Ctrl-C's clean-up.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    report, folder = runner.run(target, options, invocation.store)
    invocation.result(report.model_dump(mode="json") | {"folder": str(folder)}, output.text(report, folder))
    return 0 if report.status == "passed" else VerdictError.exit_code
