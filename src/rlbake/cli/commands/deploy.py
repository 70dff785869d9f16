"""`rlbake deploy`"""

from pathlib import Path

import click

from rlbake.cli import registry_options
from rlbake.cli.commands import Invocation, invoked

_NEXT = {
    "apptainer": "{folder}/apptainer.sh COMMAND",
    "slurm": "{folder}/apptainer.sh --pull && RLBAKE_DEPLOY_DIR={folder} sbatch {folder}/job.sbatch",
    "pyxis": "{folder}/pyxis.sh --pull && RLBAKE_DEPLOY_DIR={folder} sbatch {folder}/job.sbatch",
    "kuberay": "kubectl apply -f {folder}/rayjob.yaml",
}


@click.command()
@click.argument("variant", metavar="VARIANT[:TAG|@DIGEST]")
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@click.option(
    "--to",
    "target",
    type=click.Choice(["apptainer", "slurm", "kuberay"]),
    required=True,
    help="Where it will run.",
)
@click.option("--pyxis", is_flag=True, help="With --to slurm: use pyxis and enroot, not Apptainer.")
@registry_options.registry(required=True)
@registry_options.key
@registry_options.without
@click.option(
    "--nodes", type=click.IntRange(1), default=1, show_default=True, help="Machines, the head included."
)
@click.option("--gpus-per-node", type=click.IntRange(0), help="[default: 8, or 0 for an image with no CUDA]")
@click.option(
    "--preflight-timeout",
    metavar="SECONDS",
    type=click.IntRange(10),
    default=300,
    show_default=True,
    help="For the cluster to form and pass the pre-flight.",
)
@click.option(
    "-o",
    "--output",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="[default: deploy/VARIANT]",
)
@click.option("--force", is_flag=True, help="Replace files that differ.")
@invoked
def cli(
    invocation: Invocation,
    variant: str,
    command: tuple[str, ...],
    target: str,
    pyxis: bool,
    registry: str,
    key: str | None,
    without: tuple[str, ...],
    nodes: int,
    gpus_per_node: int | None,
    preflight_timeout: int,
    output: Path | None,
    force: bool,
) -> None:
    """Write files that run a published image, pinned by digest, under Apptainer, Slurm or KubeRay.

    With no COMMAND, a cluster job runs the pre-flight alone. Slurm also gets a job that runs `rlbake smoke`.
    """
    import shlex

    from rlbake.base.errors import InputError
    from rlbake.publish.locate import locate
    from rlbake.publish.pull import summarise
    from rlbake.publish.signing import Cosign
    from rlbake.run import deploy

    if target == "apptainer" and nodes > 1:
        raise InputError("--to apptainer runs on one machine.", "For several, use --to slurm.")
    if pyxis and target != "slurm":
        raise InputError("--pyxis is a plug-in of Slurm.", "Give --to slurm, or leave --pyxis out.")
    kind = "pyxis" if pyxis else target
    cosign = Cosign.find(key) if key else None
    with locate(invocation.workspace, registry, variant, without) as published:
        summary = summarise(published, cosign)
        lock = published.lock(invocation.store)
    reference = published.remote.reference
    gpus = gpus_per_node if gpus_per_node is not None else 8 if lock.cuda else 0
    job = deploy.Job(command, nodes, gpus, preflight_timeout)
    files = deploy.render(invocation.workspace, kind, reference, published.stack, lock, job)
    folder = output or invocation.directory / "deploy" / lock.variant
    paths = deploy.write(files, folder, force=force)
    data = {
        "variant": lock.variant,
        "target": target,
        "digest": reference.digest,
        "reference": str(reference),
        "files": [str(path.absolute()) for path in paths],
    }
    step = _NEXT[kind].format(folder=shlex.quote(str(folder)))
    invocation.result(data, "\n".join([str(summary), *(f"Wrote {path}" for path in paths), f"Next: {step}"]))
