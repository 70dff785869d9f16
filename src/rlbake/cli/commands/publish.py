"""`rlbake publish`"""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rlbake.base.errors import InputError
from rlbake.base.progress import human_size
from rlbake.cli import registry_options
from rlbake.cli.commands import Invocation, invoked

if TYPE_CHECKING:
    from rlbake.publish.record import Device


@click.command()
@click.argument("variant")
@registry_options.registry(required=True)
@click.option(
    "--require",
    type=click.Choice(["cpu", "cuda"]),
    default="cpu",
    show_default=True,
    help="With cuda, the smoke job must have passed on a GPU.",
)
@click.option(
    "--report",
    "reports",
    metavar="PATH",
    multiple=True,
    type=click.Path(path_type=Path),
    help="A smoke report from another machine, or a folder of them.",
)
@click.option(
    "--override",
    metavar="REASON",
    help="Publish although the check or the smoke job has not passed, and record why.",
)
@click.option(
    "--sign",
    metavar="KEY",
    envvar="RLBAKE_SIGNING_KEY",
    show_envvar=True,
    help="Sign with cosign: a key file, a key's URL, or 'keyless'.",
)
@click.option("--without", multiple=True, metavar="ADDON", help="Publish the image without this add-on.")
@click.option(
    "--from-source", multiple=True, metavar="ADDON", help="Compile an add-on instead of fetching it."
)
@click.option("--fallback", multiple=True, metavar="ADDON", help="Use an add-on's fallback, not its wheel.")
@click.option(
    "--builder", type=click.Choice(["direct", "dockerfile"]), help="How to build (default: direct)."
)
@invoked
def cli(
    invocation: Invocation,
    variant: str,
    registry: str,
    require: "Device",
    reports: tuple[Path, ...],
    override: str | None,
    sign: str | None,
    **options: Any,
) -> None:
    """Push a variant's image, with its evidence, if the check and the smoke job passed for it.

    Builds VARIANT if need be, and needs no engine. The tags are written last.
    """
    from rlbake import check
    from rlbake.build.pipeline import BuildOptions, build
    from rlbake.oci.registry import Repository
    from rlbake.publish import gate, pipeline, security
    from rlbake.publish.locate import repository_of
    from rlbake.publish.signing import Cosign

    if override is not None and not override.strip():
        raise InputError("--override needs a reason.", "Everyone who pulls the image will see it.")
    workspace, store = invocation.workspace, invocation.store
    chosen = workspace.variant(variant)
    reference = repository_of(registry, chosen.name)
    given = gate.load_reports(reports)
    cosign = Cosign.find(sign) if sign else None

    built = build(workspace, store, chosen.name, BuildOptions(load=False, whole=True, check=False, **options))
    report = check.check_lock(
        built.lock, store, chosen.accept, without=options["without"], workspace=workspace.root
    )
    candidate = pipeline.Candidate(built.image, built.plan, report)
    admission = pipeline.admit(candidate, store, given, require, override)
    with Repository.open(reference) as repository:
        others = [repository_of(registry, name) for name in workspace.names() if name != chosen.name]
        siblings = [repository.sibling(other.repository) for other in others]
        release, transfers = pipeline.publish(repository, candidate, admission, siblings, cosign)

    image, stack = built.image, candidate.stack
    sizes = {
        action: sum(transfer.size for transfer in transfers if transfer.action == action)
        for action in ("uploaded", "mounted", "present")
    }
    system = built.lock.system
    pending = security.pending_fixes(system) if system else None
    data = {
        "variant": chosen.name,
        "digest": image.digest,
        "config_digest": image.config_digest,
        "reference": str(reference.pinned(image.digest)),
        "tag": str(reference.tagged(stack.tag)),
        "fixed_tag": str(reference.tagged(stack.fixed_tag(image.config_digest))),
        "size": image.size,
        "uploaded": sizes["uploaded"],
        "layers": [dataclasses.asdict(transfer) for transfer in transfers],
        "signed": cosign is not None,
        "security_fixes_pending": pending,
        "release": release.model_dump(mode="json"),
    }
    lines = [
        f"Published {data['tag']}",
        f"  fixed tag  {data['fixed_tag']}",
        f"  digest     {image.digest}",
        f"  layers     {human_size(sizes['uploaded'])} uploaded, {human_size(sizes['mounted'])} linked from "
        f"other variants, {human_size(sizes['present'])} already there",
        *(f"  smoke job  {run}" for run in release.smoke),
        *([f"  OVERRIDDEN {release.override.reason}"] if release.override else []),
        *([f"  security   {security.summary(system, pending)}"] if system else []),
        f"  evidence   {', '.join(release.evidence)}; {'signed' if cosign else 'not signed'}",
    ]
    invocation.result(data, "\n".join(lines))
