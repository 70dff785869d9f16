"""`rlbake pull`"""

import shlex
from pathlib import Path

import click

from rlbake.base.errors import MachineError
from rlbake.base.progress import say
from rlbake.cli import registry_options
from rlbake.cli.commands import Invocation, invoked


@click.command()
@click.argument("variant", metavar="VARIANT[:TAG|@DIGEST]")
@registry_options.registry(required=True)
@registry_options.key
@registry_options.without
@click.option("--dry-run", is_flag=True, help="Show the image, and download no layer.")
@click.option("--oci", type=click.Path(path_type=Path), metavar="DIR", help="Also write an OCI layout here.")
@click.option(
    "--load/--no-load", default=None, help="Load the image into the engine (default: if one answers)."
)
@click.option(
    "--evidence",
    "evidence_folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Save the SBOM, the provenance and the reports here.",
)
@invoked
def cli(
    invocation: Invocation,
    variant: str,
    registry: str,
    key: str | None,
    without: tuple[str, ...],
    dry_run: bool,
    oci: Path | None,
    load: bool | None,
    evidence_folder: Path | None,
) -> None:
    """Fetch a published image by its digest, and show what it holds and what it passed."""
    from rlbake import engine
    from rlbake.base.files import replacing
    from rlbake.publish import evidence, pull
    from rlbake.publish.locate import locate
    from rlbake.publish.signing import Cosign

    store = invocation.store
    cosign = Cosign.find(key) if key else None
    connected = None
    if not dry_run and load is not False:
        try:
            connected = engine.connect()
        except MachineError as error:
            if load:
                raise
            say(f"The image will not be loaded. {error.message}")

    with locate(invocation.workspace, registry, variant, without) as published:
        summary = pull.summarise(published, cosign)
        name, lines = published.stack.variant, [str(summary)]
        if evidence_folder and summary.release:
            for file_name, content in evidence.read_evidence(published.repository, summary.release).items():
                with replacing(evidence_folder / file_name) as file:
                    file.write(content)
            lines.append(f"Its evidence is in {evidence_folder}")
        elif evidence_folder:
            say("It has no evidence to save.")
        layout = None
        if not dry_run and (oci or not connected):
            layout = pull.lay_out(summary, store, oci)
            lines.append(f"To load its OCI layout: tar -C {shlex.quote(str(layout))} -c . | docker load")
        if connected:
            pull.load(summary, store, connected)
            lines.append(f"It is in the engine: rlbake run {name}")
    delivered = {"loaded": connected is not None, "oci": str(layout.absolute()) if layout else None}
    invocation.result(summary.to_json() | delivered, "\n".join(lines))
