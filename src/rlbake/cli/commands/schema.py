"""`rlbake schema`"""

import json

import click

from rlbake.cli.commands import Invocation, invoked


@click.command()
@invoked
def cli(invocation: Invocation) -> None:
    """Print the JSON Schema of variant files, for an editor to check and complete them."""
    from rlbake.model.schema import variant_schema

    schema = variant_schema()
    invocation.result(schema, json.dumps(schema, indent=2))
