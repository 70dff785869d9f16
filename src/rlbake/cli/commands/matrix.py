import json

import click

from rlbake.cli.commands import Invocation, invoked


@click.command("matrix")
@click.argument("variants", nargs=-1)
@click.option("--changed-since", metavar="REF", help="Keep only variants whose inputs changed since REF.")
@invoked
def cli(invocation: Invocation, variants: tuple[str, ...], changed_since: str | None) -> None:
    """Print a GitHub Actions matrix of the workspace's variants."""
    from rlbake.ci import matrix
    from rlbake.ci.git import Checkout

    workspace = invocation.workspace
    changed = None if changed_since is None else Checkout.holding(workspace.root).changed_since(changed_since)
    families = workspace.families()
    selected = matrix.select(workspace, variants, changed)
    rows = [matrix.row(variant, families, workspace.stored_lock(variant.name)) for variant in selected]
    # One line, as $GITHUB_OUTPUT takes it.
    invocation.result({"include": rows}, json.dumps({"include": rows}))
