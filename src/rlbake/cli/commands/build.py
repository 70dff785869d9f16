"""`rlbake build`"""

import dataclasses
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from rlbake.base.progress import human_size
from rlbake.cli.commands import Invocation, invoked

if TYPE_CHECKING:
    from rlbake.build.pipeline import Built


@click.command()
@click.argument("variant")
@click.option(
    "--builder", type=click.Choice(["direct", "dockerfile"]), help="How to build (default: direct)."
)
@click.option("--oci", type=click.Path(path_type=Path), metavar="DIR", help="Write the OCI layout here.")
@click.option(
    "--load/--no-load", default=None, help="Load the image into the engine (default: if one answers)."
)
@click.option("--without", multiple=True, metavar="ADDON", help="Leave an add-on out.")
@click.option(
    "--from-source", multiple=True, metavar="ADDON", help="Compile an add-on instead of fetching it."
)
@click.option("--fallback", multiple=True, metavar="ADDON", help="Use an add-on's fallback, not its wheel.")
@click.option("--strict", is_flag=True, help="Fail if an add-on's compiled wheel is unavailable.")
@click.option("--check/--no-check", default=True, help="Refuse a stack in which `rlbake check` finds errors.")
@click.option("--record", is_flag=True, help="Build with no compiled add-on, and record the digest.")
@invoked
def cli(
    invocation: Invocation,
    variant: str,
    builder: Literal["direct", "dockerfile"] | None,
    record: bool,
    **options: Any,
) -> None:
    """Build a variant's image from its lock."""
    from rlbake.build import reproduction
    from rlbake.build.pipeline import BuildOptions, build

    workspace = invocation.workspace
    chosen = BuildOptions(builder=builder, **options)
    if record:
        chosen = reproduction.recordable(workspace, variant, chosen)
    built = build(workspace, invocation.store, variant, chosen)
    if record:
        reproduction.record(workspace, built)
    expected = reproduction.expected_digest(workspace, built)
    invocation.result(_data(built, expected), "\n".join(_lines(built, expected)))


def _data(built: "Built", expected: str | None) -> dict[str, Any]:
    return {
        "variant": built.lock.variant,
        "tag": built.tag,
        "fixed_tag": built.fixed_tag,
        "digest": built.image.digest,
        "config_digest": built.image.config_digest,
        "expected_digest": expected,
        "size": built.image.size,
        "builder": built.builder,
        "oci": str(built.layout),
        "loaded": built.loaded,
        "addons": [addon.name for addon in built.plan.addons],
        "routes": built.plan.routes,
        "without": [addon.name for addon in built.left_out],
        "conflicts": [dataclasses.asdict(conflict) for conflict in built.conflicts],
        "layers": [
            {"name": each.name, "digest": each.digest, "size": each.size, "new": each.digest in built.written}
            for each in built.image.layers
        ],
    }


def _lines(built: "Built", expected: str | None) -> list[str]:
    image = built.image
    lines = []
    for conflict in built.conflicts:
        count, same = len(conflict.paths), " with the same contents" * conflict.identical
        lines.append(
            f"note: {conflict.loser} and {conflict.winner} both own {conflict.paths[0]}"
            f"{f' and {count - 1} more' * (count > 1)}{same}; {conflict.winner} wins."
        )
    agreement = " (as recorded)" if expected == image.digest else ""
    lines += [
        f"Built {built.tag}: {len(image.layers)} layers, {human_size(image.size)}",
        f"  fixed tag  {built.fixed_tag}",
        f"  digest     {image.digest}{agreement}",
        f"  layout     {built.layout}",
    ]
    if expected and not agreement:
        lines.append(
            f"warning: {expected} is recorded for this lock. `rlbake cache verify` looks for damage."
        )
    if built.loaded:
        lines.append(f"It is in the engine: rlbake run {built.lock.variant}")
    else:
        layout = shlex.quote(str(built.layout))
        lines += [
            "It is not in an engine. To use it:",
            f"  tar -C {layout} -c . | docker load",
            f"  apptainer build {built.lock.variant}.sif oci:{layout}:{built.plan.version}",
        ]
    for addon in built.plan.addons:
        if addon.fallback and built.plan.routes[addon.name] == "fallback":
            version = addon.fallback.package.version
            lines += ["", f"This image has the fallback of {addon.name}, {version}."]
            lines += addon.fallback.note.splitlines()
    for addon in built.left_out:
        lines += ["", f"This image does NOT have {addon.name}.", *addon.without.splitlines()]
    return lines
