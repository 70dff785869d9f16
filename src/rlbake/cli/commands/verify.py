"""`rlbake verify`"""

from typing import TYPE_CHECKING, Any

import click

from rlbake.base.errors import VerdictError
from rlbake.cli import registry_options
from rlbake.cli.commands import Invocation, invoked

if TYPE_CHECKING:
    from rlbake.publish.verify import Verification


@click.command()
@click.argument("variant", metavar="VARIANT[:TAG|@DIGEST]")
@registry_options.registry(required=True)
@registry_options.key
@registry_options.without
@invoked
def cli(
    invocation: Invocation, variant: str, registry: str, key: str | None, without: tuple[str, ...]
) -> int:
    """Build a published image again from the lock inside it, and name the first file that differs."""
    from rlbake.publish.locate import locate
    from rlbake.publish.pull import summarise
    from rlbake.publish.signing import Cosign
    from rlbake.publish.verify import verify

    workspace = invocation.workspace
    cosign = Cosign.find(key) if key else None
    with locate(workspace, registry, variant, without) as published:
        if cosign:
            summarise(published, cosign)
        result = verify(published, workspace, invocation.store)
    name, reference = result.lock.variant, str(published.remote.reference)
    local = workspace.stored_lock(name) if name in workspace.names() else None
    data = {
        "variant": name,
        "reference": reference,
        "digest": result.published.digest,
        "rebuilt_digest": result.rebuilt.digest,
        "verified": result.first is None,
        "compared": result.compared,
        "layers_written": result.layers_written,
        "difference": _difference(result),
        "same_lock_as_workspace": local == result.lock if local else None,
        "signature_verified": cosign is not None,
    }
    lines = _verdict(result, reference)
    if local and local != result.lock:
        lines.append(
            f"Its lock is not the one here. `rlbake diff {name} {name}@{data['digest']}` compares them."
        )
    invocation.result(data, "\n".join(lines))
    return VerdictError.exit_code if result.first else 0


def _difference(result: "Verification") -> dict[str, Any] | None:
    if result.first is None:
        return None
    index, difference = result.first.index, result.first.difference
    return {
        "layer": None if index is None else index + 1,
        "layer_name": result.layer_name,
        "path": difference.path,
        "what": difference.what,
        "published": difference.left,
        "rebuilt": difference.right,
    }


def _verdict(result: "Verification", reference: str) -> list[str]:
    if found := _difference(result):
        name = f" ({found['layer_name']})" if found["layer_name"] else ""
        place = f"layer {found['layer']}{name}, " if found["layer"] else ""
        return [
            f"NOT VERIFIED: {reference} is not what its lock builds.",
            f"The first difference is in {place}{found['path']}: its {found['what']}",
            f"  published  {found['published']}",
            f"  rebuilt    {found['rebuilt']}",
        ]
    if result.compared == "files":
        how = (
            "BuildKit built it, so files and configuration were compared, less times and installer metadata."
        )
    elif result.published.digest == result.rebuilt.digest:
        how = "The rebuilt image has the same digest."
    else:
        how = "The layers hold the same bytes; only their compression or the manifest differs."
    count = len(result.rebuilt.layers)
    made = (
        f"{result.layers_written} of {count} layers were made now; the others came from this machine's cache."
    )
    return [f"Verified: {reference} is what its lock builds.", how, made]
