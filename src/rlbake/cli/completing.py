"""Completes the names of variants in the shell."""

from pathlib import Path

import click

from rlbake.base.errors import RlbakeError

_TAKE_A_VARIANT = ("variant", "variants", "names", "before", "after")


def attach(command: click.Command) -> None:
    """Give each of the command's variant arguments the workspace's names."""
    for parameter in command.params:
        if isinstance(parameter, click.Argument) and parameter.name in _TAKE_A_VARIANT:
            parameter._custom_shell_complete = _variant_names
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            attach(subcommand)


def _variant_names(context: click.Context, _: click.Parameter, begun: str) -> list[str]:
    from rlbake.workspace import Workspace

    directory = context.params.get("directory") or context.find_root().params.get("directory")
    try:
        return [name for name in Workspace.open(Path(directory or ".")).names() if name.startswith(begun)]
    except (RlbakeError, OSError):
        return []
