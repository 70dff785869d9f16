"""`rlbake context`"""

from pathlib import Path

import click

from rlbake.base.progress import human_size
from rlbake.cli.commands import Invocation, invoked


@click.command("context")
@click.argument("variant")
@click.argument("folder", type=click.Path(path_type=Path), metavar="DIR")
@click.option("--without", multiple=True, metavar="ADDON", help="Leave an add-on out.")
@click.option(
    "--from-source", multiple=True, metavar="ADDON", help="Compile an add-on instead of fetching it."
)
@click.option("--fallback", multiple=True, metavar="ADDON", help="Use an add-on's fallback, not its wheel.")
@click.option("--strict", is_flag=True, help="Fail if an add-on's compiled wheel is unavailable.")
@invoked
def cli(
    invocation: Invocation,
    variant: str,
    folder: Path,
    without: tuple[str, ...],
    from_source: tuple[str, ...],
    fallback: tuple[str, ...],
    strict: bool,
) -> None:
    """Write a folder that any BuildKit builds with no network: the Dockerfile and all that it reads."""
    from rlbake.build import context, pipeline

    workspace = invocation.workspace
    context.require_usable(folder)
    options = pipeline.BuildOptions(
        without=without, from_source=from_source, fallback=fallback, strict=strict
    )
    plan, ingredients = pipeline.ingredients(workspace, invocation.store, variant, options)
    context.write_context(workspace, plan, ingredients, folder)

    commands = context.commands(plan, ingredients, folder.absolute())
    left_out = [addon for addon in plan.lock.addons if addon not in plan.addons]
    lines = [f"Wrote {folder} ({human_size(ingredients.size)}). To build it:"]
    lines += [f"  {command}" for command in commands]
    for addon in left_out:
        lines += ["", f"The image will NOT have {addon.name}.", *addon.without.splitlines()]
    data = {
        "variant": plan.lock.variant,
        "tag": plan.tag,
        "context": str(folder.absolute()),
        "commands": commands,
        "routes": plan.routes,
        "without": [addon.name for addon in left_out],
    }
    invocation.result(data, "\n".join(lines))
