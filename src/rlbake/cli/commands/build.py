"""`rlbake build`"""

import dataclasses
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from rlbake.base.errors import InputError
from rlbake.base.progress import human_size
from rlbake.cli.commands import Invocation, invoked
from rlbake.cli.commands.lock import lock_if_new
from rlbake.cli.renamed import RenamedOption

if TYPE_CHECKING:
    from rlbake.build.image_file import Kind
    from rlbake.build.pipeline import Built


@click.command()
@click.argument("variant")
@click.option(
    "--builder", type=click.Choice(["direct", "dockerfile"]), help="How to build (default: direct)."
)
@click.option("--oci", type=click.Path(path_type=Path), metavar="DIR", help="Write the OCI layout here.")
@click.option("--sif", type=click.Path(path_type=Path), metavar="FILE", help="Write a file for Apptainer.")
@click.option(
    "--squashfs", type=click.Path(path_type=Path), metavar="FILE", help="Write a file for enroot and pyxis."
)
@click.option(
    "--load/--no-load",
    default=None,
    help="Load the image into the container engine (default: if one answers, and no file is asked for).",
)
@click.option("--without", multiple=True, metavar="ADDON", help="Leave an add-on out.")
@click.option(
    "--from-source", multiple=True, metavar="ADDON", help="Compile an add-on instead of fetching it."
)
@click.option("--fallback", multiple=True, metavar="ADDON", help="Use an add-on's fallback, not its wheel.")
@click.option("--strict", is_flag=True, help="Fail if an add-on's compiled wheel is unavailable.")
@click.option(
    "--analysis/--no-analysis",
    "check",
    cls=RenamedOption,
    formerly="--check/--no-check",
    default=True,
    help="Refuse a stack in which `rlbake check` finds errors (the default).",
)
@click.option("--record", is_flag=True, help="Build with no compiled add-on, and record the digest.")
@invoked
def cli(
    invocation: Invocation,
    variant: str,
    builder: Literal["direct", "dockerfile"] | None,
    record: bool,
    sif: Path | None,
    squashfs: Path | None,
    **options: Any,
) -> None:
    """Build a variant's image from its lock. A variant that has no lock yet is locked first."""
    from rlbake.build import image_file, reproduction
    from rlbake.build.pipeline import BuildOptions, build

    lock_if_new(invocation, variant)
    workspace = invocation.workspace
    asked: dict[image_file.Kind, Path | None] = {"sif": sif, "squashfs": squashfs}
    files = {kind: path.absolute() for kind, path in asked.items() if path}
    for path in files.values():
        image_file.require_target(path)
    if len({path.resolve() for path in files.values()}) < len(files):
        raise InputError("--sif and --squashfs name the same file.", "Give each a name of its own.")
    if files and options["load"] is None:
        options["load"] = False
    chosen = BuildOptions(builder=builder, **options)
    if record:
        chosen = reproduction.recordable(workspace, variant, chosen)
    built = build(workspace, invocation.store, variant, chosen)
    if record:
        reproduction.record(workspace, built)
    expected = reproduction.expected_digest(workspace, built)
    for kind, path in files.items():
        image_file.write(built.image, kind, path, invocation.store)
    data = _data(built, expected) | {kind: str(files[kind]) if kind in files else None for kind in asked}
    invocation.result(data, "\n".join(_lines(built, expected, files)))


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


def _lines(built: "Built", expected: str | None, files: "dict[Kind, Path]") -> list[str]:
    image = built.image
    lines = []
    for conflict in built.conflicts:
        more = f" and {len(conflict.paths) - 1} more" if len(conflict.paths) > 1 else ""
        same = " with the same contents" if conflict.identical else ""
        lines.append(
            f"note: {conflict.loser} and {conflict.winner} both own {conflict.paths[0]}"
            f"{more}{same}; {conflict.winner} wins."
        )
    agreement = " (as recorded)" if expected == image.digest else ""
    lines += [
        f"Built {built.tag}: {len(image.layers)} layers, {human_size(image.size)}",
        f"  fixed tag  {built.fixed_tag}",
        f"  digest     {image.digest}{agreement}",
        f"  layout     {built.layout}",
        *(f"  {kind:<10} {path} ({human_size(path.stat().st_size)})" for kind, path in files.items()),
    ]
    if expected and not agreement:
        lines.append(
            f"warning: {expected} is recorded for this lock. `rlbake cache verify` looks for damage."
        )
    name = built.lock.variant
    if built.loaded:
        lines.append(f"It is in the container engine: rlbake run {name}")
    elif not files:
        lines += [
            "It is not in a container engine. To use it:",
            f"  tar -C {shlex.quote(str(built.layout))} -c . | docker load",
            f"  rlbake build {name} --sif {name}.sif",
        ]
    for addon in built.plan.addons:
        if addon.fallback and built.plan.routes[addon.name] == "fallback":
            version = addon.fallback.package.version
            lines += ["", f"This image has the fallback of {addon.name}, {version}."]
            lines += addon.fallback.note.splitlines()
    for addon in built.left_out:
        lines += ["", f"This image does NOT have {addon.name}.", *addon.without.splitlines()]
    return lines
