"""The option that `run` and `smoke` share."""

import click

runtime = click.option(
    "--runtime",
    type=click.Choice(["auto", "docker", "apptainer", "enroot"]),
    default="auto",
    envvar="RLBAKE_RUNTIME",
    show_envvar=True,
    help="What starts the container. docker also means Podman. By default, the first of these that is here.",
)
