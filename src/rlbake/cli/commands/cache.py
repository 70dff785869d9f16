"""`rlbake cache`"""

import dataclasses
from pathlib import Path

import click

from rlbake.base.errors import InputError, VerdictError
from rlbake.base.progress import human_size, say
from rlbake.cli.commands import Invocation, invoked

_MEANINGS = {
    "downloads": "wheels, sdists, Debian and conda packages, base images",
    "wheels": "built from source or patched",
    "layers": "of images",
    "unfinished": "downloads to resume, and work in progress",
    "homes": "compiler caches and other files that `rlbake run` left in HOME",
    "other": "interpreters, package lists, records, smoke reports",
}


def _count(files: int) -> str:
    return "1 file" if files == 1 else f"{files} files"


def _worth_keeping(invocation: Invocation) -> set[str]:
    from rlbake.cache import contents
    from rlbake.cache import prune as pruning
    from rlbake.model.lock import Lock

    workspace, store = invocation.workspace, invocation.store
    locks: list[Lock] = []
    for name in workspace.names():
        try:
            locks += filter(None, [workspace.stored_lock(name)])
        except InputError as error:
            say(f"warning: the files of '{name}' count as not needed: {error.message}")
    return contents.needed(store, locks) | pruning.compiled_wheels(store)


@click.group(invoke_without_command=True)
@invoked
def cli(invocation: Invocation) -> None:
    """Show the cache's size; prune, verify, export or import it."""
    if click.get_current_context().invoked_subcommand:
        return
    from rlbake.cache import contents

    store, keep = invocation.store, _worth_keeping(invocation)
    sizes = contents.sizes(store)
    total = sum(sizes.values())
    prunable = sum(blob.size for blob in contents.blobs(store) if blob.sha256 not in keep)
    lines = [f"{store.root}: {human_size(total)}"]
    lines += [f"  {kind:<10} {human_size(size):>9}  {_MEANINGS[kind]}" for kind, size in sizes.items()]
    if prunable:
        lines.append(f"No lock here needs {human_size(prunable)} of it: rlbake cache prune")
    data = {"path": str(store.root), "size": total, "sizes": sizes, "prunable": prunable}
    invocation.result(data, "\n".join(lines))


@cli.command()
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="Also remove what locks need, compiled wheels and compiler caches.",
)
@click.option(
    "--keep-days",
    type=click.FloatRange(min=0),
    default=0,
    metavar="N",
    help="Keep files used in the last N days.",
)
@click.option("--dry-run", is_flag=True, help="Say how much would go, and remove nothing.")
@invoked
def prune(invocation: Invocation, everything: bool, keep_days: float, dry_run: bool) -> None:
    """Remove what no lock of this workspace needs. Safe beside a running build."""
    from rlbake.cache import prune as pruning

    keep = set() if everything else _worth_keeping(invocation)
    pruned = pruning.prune(invocation.store, keep, keep_days=keep_days, tools=everything, dry_run=dry_run)
    text = f"{'Would remove' if dry_run else 'Removed'} {_count(pruned.files)}, {human_size(pruned.size)}."
    if pruned.spared:
        text += f" {human_size(pruned.spared)} stays because a running command may be using it."
    invocation.result(dataclasses.asdict(pruned) | {"dry_run": dry_run}, text)


@cli.command()
@invoked
def verify(invocation: Invocation) -> int:
    """Hash every file, and remove the damaged ones so that they are made again."""
    from rlbake.cache import contents
    from rlbake.packages import interpreter

    read, damaged = contents.verify(invocation.store)
    size = sum(blob.size for blob in read)
    lines = [f"damaged, and removed: {blob.sha256} ({human_size(blob.size)})" for blob in damaged]
    pythons = interpreter.verify(invocation.store)
    lines += [f"damaged, and removed: {path}" for path in pythons]
    names = [*(blob.sha256 for blob in damaged), *map(str, pythons)]
    verdict = f"{len(names)} damaged. The next build makes them again." if names else "none is damaged."
    lines.append(f"Read {_count(len(read))}, {human_size(size)}: {verdict}")
    invocation.result({"files": len(read), "size": size, "damaged": names}, "\n".join(lines))
    return VerdictError.exit_code if names else 0


@cli.command()
@click.argument("variant")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--without", multiple=True, metavar="ADDON", help="Leave an add-on out.")
@click.option(
    "--from-source", multiple=True, metavar="ADDON", help="Carry an add-on's source, not its wheel."
)
@invoked
def export(
    invocation: Invocation, variant: str, file: Path, without: tuple[str, ...], from_source: tuple[str, ...]
) -> None:
    """Write all the files that a variant's build reads to one tar file."""
    from rlbake.cache import transfer

    workspace = invocation.workspace
    lock = workspace.lock(variant)
    listing = transfer.export(
        invocation.store, lock, file, workspace=workspace.root, without=without, from_source=from_source
    )
    invocation.result(
        {"variant": listing.variant, "file": str(file), "files": len(listing.files), "size": listing.size},
        f"Wrote {_count(len(listing.files))} of '{listing.variant}' to {file}, {human_size(listing.size)}.\n"
        f"On the other machine: rlbake cache import {file.name}",
    )


@cli.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@invoked
def import_(invocation: Invocation, file: Path) -> None:
    """Add an export's files to the cache, each checked against its hash."""
    from rlbake.cache import transfer

    imported = transfer.import_(invocation.store, file)
    listing = imported.listing
    invocation.result(
        {"variant": listing.variant, "files": len(listing.files), "new": imported.new, "size": listing.size},
        f"The cache has all {_count(len(listing.files))} of '{listing.variant}'; {imported.new} are new.",
    )
