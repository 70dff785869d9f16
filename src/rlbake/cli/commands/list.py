"""`rlbake list`"""

from typing import TYPE_CHECKING, Any

import click

from rlbake.base.errors import InputError
from rlbake.cli.commands import Invocation, invoked

if TYPE_CHECKING:
    from rlbake.workspace import Workspace

_NOTES = {"stale": "  (the lock is stale)", "missing": "(not locked yet)", "unreadable": "(cannot be read)"}


def _describe(workspace: "Workspace", name: str) -> dict[str, Any]:
    from rlbake.model.plan import portable_plan

    variant, lock = workspace.variant(name), workspace.stored_lock(name)
    return {
        "name": name,
        "description": variant.description,
        "aliases": variant.aliases,
        "file": str(variant.files[-1]),
        "lock": "missing" if lock is None else "stale" if workspace.staleness(variant, lock) else "fresh",
        "versions": lock.main_versions() if lock else {},
        "tag": portable_plan(lock).tag if lock else None,
    }


@click.command()
@invoked
def cli(invocation: Invocation) -> None:
    """List the variants, with their main versions."""
    rows: list[dict[str, Any]] = []
    errors: list[InputError] = []
    for name in invocation.workspace.names():
        try:
            rows.append(_describe(invocation.workspace, name))
        except InputError as error:
            errors.append(error)
            rows.append({"name": name, "lock": "unreadable", "versions": {}, "error": error.message})
    width = max(len(row["name"]) for row in rows)
    lines = (
        f"{row['name']:{width}}  "
        + ", ".join(map(" ".join, row["versions"].items()))
        + _NOTES.get(row["lock"], "")
        for row in rows
    )
    invocation.result({"variants": rows}, "\n".join(lines))
    if errors:
        raise InputError("\n".join(error.message for error in errors), errors[0].hint)
