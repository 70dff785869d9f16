"""`rlbake diff`"""

import click

from rlbake.cli import registry_options
from rlbake.cli.commands import Invocation, invoked
from rlbake.cli.renamed import RenamedOption


@click.command()
@click.argument("before", metavar="A")
@click.argument("after", metavar="B")
@registry_options.registry(required=False)
@click.option(
    "--analysis/--no-analysis",
    "check",
    cls=RenamedOption,
    formerly="--check/--no-check",
    default=True,
    help="Compare the findings of `rlbake check`.",
)
@click.option("--native", is_flag=True, help="Check native code too, which downloads the large wheels.")
@invoked
def cli(
    invocation: Invocation, before: str, after: str, registry: str | None, check: bool, native: bool
) -> None:
    """Compare two locks, as Markdown: versions moved, findings gained and lost, and bytes to pull.

    Each of A and B is a variant, VARIANT@GIT-REVISION, a lock file, or with a registry VARIANT:TAG or
    VARIANT@DIGEST.
    """
    from rlbake.ci import diff, diff_sides

    workspace, store = invocation.workspace, invocation.store
    old, new = (diff_sides.read_lock(workspace, store, text, registry) for text in (before, after))
    gained = lost = None
    if check:
        was, now = (diff_sides.findings(workspace, store, lock, native=native) for lock in (old, new))
        gained, lost = diff.only_in(now, was), diff.only_in(was, now)
    pull = diff.download(old, new, store)
    result = diff.Diff(before, after, diff.changes(old, new), pull, gained, lost)
    invocation.result(result.to_json(), result.markdown())
