"""`rlbake run`"""

import os
from pathlib import Path

import click

from rlbake.base.errors import InputError
from rlbake.base.progress import say
from rlbake.cli import registry_options
from rlbake.cli.commands import Invocation, invoked


def _typed(option: str) -> bool:
    return click.get_current_context().get_parameter_source(option) is click.core.ParameterSource.COMMANDLINE


@click.command()
@click.argument("variant", metavar="VARIANT[:TAG|@DIGEST]")
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@registry_options.registry(required=False)
@registry_options.key
@registry_options.without
@click.option("--gpus", default="auto", show_default=True, help="auto, all, none, a count, or device=0,1.")
@click.option(
    "--editable",
    multiple=True,
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Use this verl or rLLM checkout in place of the image's.",
)
@click.option("-v", "--volume", multiple=True, metavar="DIR[:PATH][:ro]", help="Mount another folder.")
@click.option("-e", "--env", multiple=True, metavar="NAME[=VALUE]", help="Set or pass on a variable.")
@click.option("--network", default="host", show_default=True, help="The container's network.")
@click.option("--root", is_flag=True, help="Run as root, not as you.")
@click.option("--dry-run", is_flag=True, help="Get the image, then print the `docker run` command.")
@invoked
def cli(
    invocation: Invocation,
    variant: str,
    command: tuple[str, ...],
    registry: str | None,
    key: str | None,
    without: tuple[str, ...],
    gpus: str,
    editable: tuple[Path, ...],
    volume: tuple[str, ...],
    env: tuple[str, ...],
    network: str,
    root: bool,
    dry_run: bool,
) -> int:
    """Start a variant's image for training, in the current folder, and exit with COMMAND's status.

    With a registry it runs the published image. Without, it runs the one last pulled, or else builds it.
    """
    from rlbake import engine
    from rlbake.model.lock import IN_IMAGE, Lock
    from rlbake.publish.labels import Stack
    from rlbake.run import request as run
    from rlbake.run.host import Host
    from rlbake.run.obtain import Source

    editables = [run.Editable.read(folder) for folder in editable]
    volumes = [run.parse_volume(text) for text in volume]
    variables = run.parse_variables(env, os.environ)
    host, connected = Host.inspect(), engine.connect()

    def gpus_for(stack: Stack) -> str:
        return run.choose_gpus(gpus, stack, host, local=connected.about.data_folder is not None)

    source = Source(invocation.workspace, invocation.store, connected, without, require_driver=gpus_for)
    if registry:
        image = source.published(variant, registry, key, insist=_typed("registry") or _typed("key"))
    elif _typed("key"):
        raise InputError("--key checks a published image.", "Give --registry, or set RLBAKE_REGISTRY.")
    else:
        image = source.local(variant)
    found = connected.inspect(image)
    assert found is not None
    stack = Stack.from_labels(found.labels, image)
    chosen = gpus_for(stack)
    if stack.driver_floor and not chosen and gpus == "auto":
        say("This machine has no NVIDIA driver loaded, so the container gets no GPU.")
    if editables:
        replaced = {name for each in editables for name in each.packages}
        for patch in Lock.loads(connected.read_file(image, IN_IMAGE), image).patches:
            if patch.package.replace("-", "_") in replaced:
                say(f"note: the image's patch {patch.package}/{patch.name} is not applied to your checkout.")

    home, models = run.lasting_folders(invocation.store, stack, os.environ, as_root=root and host.uid != 0)
    session = run.Session(
        command, Path.cwd(), home, models, chosen, editables, volumes, variables, network, root
    )
    request = run.request(image, found.env, session, host, rootless=connected.about.rootless)
    words = run.docker_command(request, os.environ)
    if dry_run:
        invocation.result({"image": image, "command": words}, run.spell(words))
        return 0
    if not invocation.as_json:
        return connected.run_attached(request)
    status = connected.run(request, say).exit_code
    invocation.result({"image": image, "command": words, "exit_code": status}, "")
    return status
