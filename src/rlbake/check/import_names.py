"""What to install for a missing module. It is looked up in data/import-names.toml, and never guessed."""

import functools
from collections.abc import Mapping

from rlbake.check import tables


@functools.cache
def requirements() -> dict[str, str]:
    """By module, in lower case."""
    data = tables.table("import-names")
    named = {module.lower(): requirement for module, requirement in data["modules"].items()}
    return {name.replace("-", "_"): name for name in data["same-name"].split()} | named


def requirement_for(module: str, known: Mapping[str, str] | None = None) -> str | None:
    parts, known = module.lower().split("."), known or requirements()
    return next(filter(None, (known.get(".".join(parts[:length])) for length in (3, 2, 1))), None)
