"""Options that have a clearer name than they once had. The old name keeps working, and is not shown."""

from collections.abc import Sequence
from typing import Any

import click


class RenamedOption(click.Option):
    """Use as `click.option("--new", cls=RenamedOption, formerly="--old")`, or "--old/--no-old" for a pair."""

    def __init__(self, declarations: Sequence[str], *, formerly: str, **settings: Any) -> None:
        super().__init__([*declarations, formerly], **settings)
        self._shown = click.Option(declarations, **settings)

    def get_help_record(self, ctx: click.Context) -> tuple[str, str] | None:
        return self._shown.get_help_record(ctx)
