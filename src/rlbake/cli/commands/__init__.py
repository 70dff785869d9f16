"""Subcommands. Each module is named for its command and exposes it as `cli`."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import click

from rlbake.net import uv_settings

if TYPE_CHECKING:
    from rlbake.store import Store
    from rlbake.workspace import Workspace


class Invocation:
    """What every command is given: the workspace, the cache, and where the result goes."""

    # True while stdout still awaits its one JSON document, so that an error can take its place.
    owes_json: ClassVar[bool] = False

    def __init__(self, directory: Path, as_json: bool) -> None:
        self.directory = directory
        self.as_json = as_json
        Invocation.owes_json = as_json
        uv_settings.use_project(directory)

    @functools.cached_property
    def workspace(self) -> "Workspace":
        from rlbake.workspace import Workspace

        return Workspace.open(self.directory)

    @functools.cached_property
    def store(self) -> "Store":
        from rlbake.store import Store

        return Store.default()

    def result(self, data: dict[str, Any], text: str) -> None:
        """Print the command's one result on stdout: `data` under --json, else `text`."""
        Invocation.owes_json = False
        if self.as_json:
            click.echo(json.dumps(data, indent=2))
        elif text:
            click.echo(text)


def invoked(function: Callable[..., int | None]) -> Callable[..., int | None]:
    """Give a command `-C` and `--json`, on either side of its name, and pass it an `Invocation` first.

    What the command returns is the exit code.
    """

    @click.option("-C", "directory", metavar="DIR", help="The workspace (default: the current directory).")
    @click.option("--json", "as_json", is_flag=True, help="Print the result alone on stdout, as JSON.")
    @functools.wraps(function)
    def wrapper(directory: str | None, as_json: bool, **arguments: Any) -> int | None:
        context: click.Context | None = click.get_current_context()
        while context := context and context.parent:
            directory = directory or context.params.get("directory")
            as_json = as_json or context.params.get("as_json", False)
        return function(Invocation(Path(directory or "."), as_json), **arguments)

    return wrapper
