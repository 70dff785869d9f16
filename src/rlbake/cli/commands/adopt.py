"""`rlbake adopt`"""

import datetime
import os
import re
from pathlib import Path

import click

from rlbake.base.errors import InputError
from rlbake.cli.commands import Invocation, invoked


@click.command()
@click.argument("file", required=False, type=click.Path(allow_dash=True, path_type=Path))
@click.option("--python", type=click.Path(path_type=Path), help="Adopt this interpreter's environment.")
@click.option("--name", default="adopted", show_default=True, metavar="NAME", help="The new variant's name.")
@click.option(
    "--as-of", type=click.DateTime(["%Y-%m-%d"]), metavar="DATE", help="Default: a guess from the pins."
)
@click.option("--python-version", metavar="X.Y", help="The image's Python, if the input does not say.")
@click.option(
    "--pin", "pins", multiple=True, metavar="NAME==VERSION", help="Overrule the input on a package."
)
@click.option("--force", is_flag=True, help="Replace a variant of that name.")
@invoked
def cli(
    invocation: Invocation,
    file: Path | None,
    python: Path | None,
    name: str,
    as_of: datetime.datetime | None,
    python_version: str | None,
    pins: tuple[str, ...],
    force: bool,
) -> None:
    """Turn an existing environment into a variant.

    FILE is a requirements file, a freeze or a conda export; - is standard input. With --python, files
    edited by hand become patches and editable checkouts become sources.
    """
    from rlbake import adopt
    from rlbake.adopt.draft import grouped
    from rlbake.doctor import edits, live, paste
    from rlbake.doctor.evidence import Evidence
    from rlbake.packages.reader.pins import parse

    if (file is None) == (python is None):
        raise InputError("Give either a FILE or --python PATH.", "For example: rlbake adopt requirements.txt")
    if python_version and not re.fullmatch(r"3\.\d{1,2}", python_version):
        raise InputError(
            f"'{python_version}' is not a Python version.", "Write it as in --python-version 3.12."
        )
    request = adopt.Request(
        name=name,
        base=file.parent if file else Path(),
        python=python_version,
        as_of=as_of.date() if as_of else None,
        pins={pin.name: str(pin.version) for pin in parse(list(pins))},
        force=force,
    )
    adopt.variant_path(invocation.workspace, request)
    edited = []
    if file:
        evidence = paste.read(file, as_requirements=True)
    else:
        assert python is not None
        environment = live.inspect(python)
        live.add_to(evidence := Evidence(), environment)
        edited = edits.find(environment, invocation.store)
    draft = adopt.draft_variant(evidence, edited, request, invocation.workspace, invocation.store)
    files = [os.path.relpath(path) for path in adopt.write(draft, invocation.workspace, request)]

    cuda = f", CUDA {draft.cuda}" if draft.cuda else ""
    lines = [f"Wrote {path}" for path in files]
    lines += [f"{len(draft.requirements)} requirements, Python {draft.python}{cuda}, as of {draft.as_of}."]
    for title, reasons in (("Changed on the way", draft.changed), ("Not carried over", draft.not_carried)):
        rows = [f"  {', '.join(things)}: {why}" for why, things in grouped(reasons).items()]
        lines += ["", f"{title}:", *rows] if rows else []
    lines += ["", *evidence.notes, f"Next: rlbake lock {name} && rlbake build {name}"]
    data = {
        "variant": name,
        "files": files,
        "python": draft.python,
        "cuda": draft.cuda,
        "as_of": str(draft.as_of),
        "requirements": sorted(draft.requirements.values()),
        "overrides": sorted(draft.overrides),
        "sources": sorted(draft.sources),
        "addons": sorted(draft.addons),
        "patches": list(draft.patches),
        "changed": [{"what": what, "why": why} for what, why in draft.changed.items()],
        "not_carried": [{"what": what, "why": why} for what, why in draft.not_carried.items()],
        "notes": evidence.notes,
    }
    invocation.result(data, "\n".join(lines))
