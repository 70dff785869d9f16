"""`rlbake completion`"""

import click
from click.shell_completion import get_completion_class

from rlbake.cli.commands import Invocation, invoked


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@invoked
def cli(invocation: Invocation, shell: str) -> None:
    """Print the script that completes commands, options and variants in a shell.

    For bash, put `eval "$(rlbake completion bash)"` in ~/.bashrc.
    """
    completer = get_completion_class(shell)
    assert completer is not None
    root = click.get_current_context().find_root().command
    script = completer(root, {}, "rlbake", "_RLBAKE_COMPLETE").source()
    invocation.result({"shell": shell, "script": script}, script)
