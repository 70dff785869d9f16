"""`rlbake diff`"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from rlbake.cli import registry_options
from rlbake.cli.commands import Invocation, invoked
from rlbake.errors import InputError

if TYPE_CHECKING:
    from rlbake.check.report import Finding
    from rlbake.lock.model import Lock


@click.command()
@click.argument("before", metavar="A")
@click.argument("after", metavar="B")
@registry_options.registry(required=False)
@click.option("--check/--no-check", default=True, help="Compare the findings of `rlbake check`.")
@click.option("--native", is_flag=True, help="Check native code too, which downloads the large wheels.")
@invoked
def cli(
    invocation: Invocation, before: str, after: str, registry: str | None, check: bool, native: bool
) -> None:
    """Compare two locks, as Markdown: versions moved, findings gained and lost, and bytes to pull.

    Each of A and B is a variant, VARIANT@GIT-REVISION, a lock file, or with a registry VARIANT:TAG or
    VARIANT@DIGEST.
    """
    from rlbake.release import diff

    old, new = (_lock(invocation, text, registry) for text in (before, after))
    gained = lost = None
    if check:
        was, now = (_findings(invocation, lock, native) for lock in (old, new))
        gained, lost = diff.only_in(now, was), diff.only_in(was, now)
    pull = diff.download(old, new, invocation.store)
    result = diff.Diff(before, after, diff.changes(old, new), pull, gained, lost)
    invocation.result(result.to_json(), result.markdown())


def _lock(invocation: Invocation, text: str, registry: str | None) -> "Lock":
    from rlbake.lock.model import Lock
    from rlbake.release.git import Checkout
    from rlbake.release.locate import locate, split_name

    workspace = invocation.workspace
    name, rest = split_name(workspace, text)
    if name not in workspace.names() and (Path(text).exists() or "/" in name or text.endswith(".json")):
        path = Path(text) / "lock.json" if Path(text).is_dir() else Path(text)
        if not path.is_file():
            raise InputError(f"There is no lock at {path}.", "Name a variant, or a lock.json.")
        return Lock.read(path)
    if not rest:
        return workspace.lock(name)
    if rest.startswith((":", "@sha256:")):
        if not registry:
            raise InputError(f"'{text}' names a published image.", "Give --registry, or set RLBAKE_REGISTRY.")
        with locate(workspace, registry, text) as published:
            return published.lock(invocation.store)
    path = workspace.lock_folder(name) / "lock.json"
    content = Checkout.holding(workspace.root).read(rest[1:], path)
    if content is None:
        raise InputError(f"{path} did not exist at {rest[1:]}.", "Name a revision at which it was committed.")
    return Lock.loads(content, f"{path} at {rest[1:]}")


def _findings(invocation: Invocation, lock: "Lock", native: bool) -> "tuple[Finding, ...]":
    from rlbake import check

    workspace = invocation.workspace
    accept = workspace.variant(lock.variant).accept if lock.variant in workspace.names() else ()
    # An add-on is native code from a host of its own.
    without = () if native else tuple(addon.name for addon in lock.addons)
    return check.check_lock(
        lock,
        invocation.store,
        accept,
        check.Options(native=native),
        without=without,
        workspace=workspace.root,
    ).findings
