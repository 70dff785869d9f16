"""Options that every command which reads a registry has."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def registry(*, required: bool) -> Callable[[Command], Command]:
    return click.option(
        "--registry",
        metavar="R",
        envvar="RLBAKE_REGISTRY",
        show_envvar=True,
        required=required,
        help="The team's registry, such as ghcr.io/team. Images are R/VARIANT.",
    )


key = click.option(
    "--key",
    metavar="FILE",
    envvar="RLBAKE_VERIFY_KEY",
    show_envvar=True,
    help="Refuse an image that this cosign public key did not sign.",
)
without = click.option(
    "--without", multiple=True, metavar="ADDON", help="Take the image that lacks this add-on."
)
