"""`rlbake list`"""

from typing import Any

import click

from rlbake.cli.commands import Invocation, invoked


@click.command()
@invoked
def cli(invocation: Invocation) -> None:
    """List the variants, with their main versions."""
    from rlbake.plan import make_plan

    workspace = invocation.workspace
    rows: list[dict[str, Any]] = []
    for name in workspace.names():
        variant, lock = workspace.variant(name), workspace.stored_lock(name)
        state = (
            "missing" if lock is None else "fresh" if lock.inputs == workspace.inputs(variant) else "stale"
        )
        rows.append(
            {
                "name": name,
                "description": variant.description,
                "aliases": variant.aliases,
                "file": str(variant.files[-1]),
                "lock": state,
                "versions": lock.main_versions() if lock else {},
                "tag": make_plan(lock, [addon.name for addon in lock.addons]).tag if lock else None,
            }
        )
    width = max(len(row["name"]) for row in rows)
    notes = {"fresh": "", "stale": "  (the lock is stale)", "missing": "(not locked yet)"}
    lines = (
        f"{row['name']:{width}}  {', '.join(map(' '.join, row['versions'].items()))}{notes[row['lock']]}"
        for row in rows
    )
    invocation.result({"variants": rows}, "\n".join(lines))
