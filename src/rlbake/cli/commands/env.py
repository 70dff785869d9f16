"""`rlbake env`"""

import dataclasses
import shlex
from pathlib import Path

import click

from rlbake.cli.commands import Invocation, invoked

_FOUND = {True: "found here", False: "NOT found here", None: "not checked"}


@click.command()
@click.argument("variant")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--python", type=click.Path(path_type=Path), help="Use this interpreter, not the lock's own.")
@click.option("--without", multiple=True, metavar="ADDON", help="Leave out an add-on.")
@invoked
def cli(
    invocation: Invocation, variant: str, folder: Path, python: Path | None, without: tuple[str, ...]
) -> None:
    """Make a plain virtual environment from a variant's lock, patches included.

    It needs no container and no root, and it says what the host must supply.
    """
    from rlbake.run import environment, host_needs

    lock = invocation.workspace.lock(variant)
    made = environment.create(lock, invocation.store, folder, invocation.workspace.root, python, without)
    needs = host_needs.needs(
        lock, invocation.workspace.variant(variant), (wheel.filename for wheel in made.wheels)
    )

    patches = [f"{patch.package}/{patch.name}" for patch in lock.patches]
    lines = [f"Made {folder} from the lock of '{lock.variant}': {len(made.wheels)} packages."]
    lines += [f"Patched: {', '.join(patches)}"] if patches else []
    lines += [f"Its Python sets, unless you do: {', '.join(made.env)}"] if made.env else []
    if made.env_skipped:
        lines.append(f"Not set, because they name paths in the image: {', '.join(made.env_skipped)}")
    for fallback in made.fallbacks:
        lines += ["", f"It has the fallback of {fallback.package.name}, {fallback.package.version}."]
        lines += fallback.note.splitlines()
    for addon, why in made.left_out:
        lines += ["", f"It has NO {addon.name}: {why}.", *addon.without.splitlines()]
    if needs:
        lines += ["", "The host must supply:"]
        lines += [f"  {need.what}: {need.why} ({_FOUND[need.found]})" for need in needs]
    lines += ["", f"Next: source {shlex.quote(str(folder / 'bin/activate'))}"]
    data = {
        "variant": lock.variant,
        "folder": str(made.folder),
        "python": str(made.folder / "bin/python"),
        "packages": {wheel.name: wheel.version for wheel in made.wheels},
        "patches": patches,
        "without": [addon.name for addon, _ in made.left_out],
        "env": made.env,
        "host": [dataclasses.asdict(need) for need in needs],
    }
    invocation.result(data, "\n".join(lines))
