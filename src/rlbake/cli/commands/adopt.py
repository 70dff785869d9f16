"""`rlbake adopt`"""

import datetime
import re
import shlex
from pathlib import Path

import click

from rlbake.base.errors import InputError, MachineError, VerdictError
from rlbake.cli.commands import Invocation, invoked


@click.command()
@click.argument("path", required=False, type=click.Path(allow_dash=True, path_type=Path))
@click.option("--name", default="adopted", show_default=True, metavar="NAME", help="The new variant's name.")
@click.option(
    "--from", "start", type=click.Path(path_type=Path), metavar="FILE", help="Follow this install file."
)
@click.option(
    "--extra", "extras", multiple=True, metavar="NAME", help="Install this extra or dependency group."
)
@click.option(
    "--patch",
    "patches",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Apply this diff from the repository to a dependency.",
)
@click.option("--python", type=click.Path(path_type=Path), help="Adopt this interpreter's environment.")
@click.option(
    "--as-of", type=click.DateTime(["%Y-%m-%d"]), metavar="DATE", help="Default: from the pins and commits."
)
@click.option("--python-version", metavar="X.Y", help="The image's Python.")
@click.option(
    "--pin", "pins", multiple=True, metavar="NAME==VERSION", help="Overrule the input on a package."
)
@click.option("--no-lock", is_flag=True, help="Only resolve the Python packages, and write no lock.")
@click.option("--force", is_flag=True, help="Replace a variant of that name.")
@invoked
def cli(
    invocation: Invocation,
    path: Path | None,
    name: str,
    start: Path | None,
    extras: tuple[str, ...],
    patches: tuple[Path, ...],
    python: Path | None,
    as_of: datetime.datetime | None,
    python_version: str | None,
    pins: tuple[str, ...],
    no_lock: bool,
    force: bool,
) -> None:
    """Turn a repository or an environment into a variant, and lock it.

    PATH is a repository, or one install file: requirements, a freeze, pyproject.toml, setup.py, uv.lock, a
    conda file, a Dockerfile, a script or a README; - is standard input. Scripts are read and never run.
    With --python, files edited by hand become patches and editable checkouts become sources.
    """
    from packaging.utils import canonicalize_name

    from rlbake import adopt
    from rlbake.adopt import output
    from rlbake.packages.reader.pins import parse

    if (path is None) == (python is None):
        raise InputError(
            "Give either a PATH or --python PATH.", "For example: rlbake adopt path/to/repository"
        )
    if start and python:
        raise InputError(
            "--from chooses a file in a repository, and --python reads none.", "Drop one of the two."
        )
    if python_version and not re.fullmatch(r"3\.\d{1,2}", python_version):
        raise InputError(
            f"'{python_version}' is not a Python version.", "Write it as in --python-version 3.12."
        )
    request = adopt.Request(
        name=name,
        python=python_version,
        as_of=as_of.date() if as_of else None,
        pins={pin.name: str(pin.version) for pin in parse(list(pins))},
        extras=[canonicalize_name(extra) for extra in extras],
        patches=[adopt.inside(path or Path(), patch) for patch in patches],
        force=force,
        lock=not no_lock,
    )
    workspace, store = invocation.workspace, invocation.store
    adopt.variant_path(workspace, request)
    with store.scratch() as scratch:
        if python:
            subject = adopt.of_environment(python, request, store)
        else:
            assert path is not None
            subject = adopt.of_path(path, start, request, workspace, scratch)
        adopted = adopt.adopt(subject, request, workspace, store)
    rlbake = (
        "rlbake" if workspace.root == Path.cwd() else f"rlbake -C {shlex.quote(str(invocation.directory))}"
    )
    invocation.result(
        output.data(adopted, subject, workspace), output.text(adopted, subject, workspace, rlbake)
    )
    if problem := adopted.problem:
        kind = MachineError if isinstance(problem, MachineError) else VerdictError
        raise kind(f"The variant is written, but it cannot be locked. {problem.message}", problem.hint)
