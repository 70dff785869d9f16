"""`rlbake init`"""

import re
import shlex
from pathlib import Path

import click

from rlbake.base.errors import InputError
from rlbake.cli.commands import Invocation, invoked

_VARIANT = """\
format = 1
extends = "{parent}"

# Packages to add. One that is named here replaces the inherited requirement.
requirements = []

# Python packages uploaded after this day are ignored. Move it to take newer ones.
# as-of = {as_of}

[system]
# Take Debian's security fixes. Locking with them, or with more packages, needs apt.
security = {security}
# packages = ["tmux"]

# [env]
# NCCL_DEBUG = "WARN"
"""


@click.command()
@click.argument("folder", metavar="[DIR]", type=click.Path(path_type=Path), default=".")
@click.option("--extends", "parent", default="vllm", show_default=True, help="The variant to start from.")
@click.option("--name", help="The new variant's name (default: my-PARENT).")
@invoked
def cli(invocation: Invocation, folder: Path, parent: str, name: str | None) -> None:
    """Start a workspace, with a variant that extends a shipped one."""
    from rlbake.base.files import write_text
    from rlbake.model.variant import NAME
    from rlbake.resolve import debian
    from rlbake.workspace import Workspace

    root = invocation.directory / folder
    extended = Workspace(root.resolve()).variant(parent)
    name = name or f"my-{extended.name}"
    if not NAME.fullmatch(name):
        nearest = "-".join(re.findall(r"[a-z0-9]+", name.lower())) or "mine"
        raise InputError(
            f"'{name}' cannot name an image.", f"Use lower-case letters and digits, as in '{nearest}'."
        )
    path = root / "variants" / f"{name}.toml"
    if path.exists():
        raise InputError(f"{path} already exists.", "Edit it, or choose another --name.")
    security = "true" if debian.can_resolve() or extended.system.security else "false"
    write_text(path, _VARIANT.format(parent=extended.name, as_of=extended.as_of, security=security))
    rlbake = "rlbake" if root == Path() else f"rlbake -C {shlex.quote(str(root))}"
    invocation.result(
        {"workspace": str(root.resolve()), "variant": name, "file": str(path.resolve())},
        f"Wrote {path}. Edit it, then:\n  {rlbake} lock {name}\n  {rlbake} build {name}",
    )
