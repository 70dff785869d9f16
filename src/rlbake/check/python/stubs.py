"""Modules that take their names from compiled code, as `torch` does. Their stubs say which names they get."""

import re

from packaging.specifiers import SpecifierSet

from rlbake.check import tables
from rlbake.check.python.packages import Package

_DECLARED = re.compile(rb"\n(?:def |class | +\w+ as |(?:from [\w.]+ )?import \w+ as )?(\w+)")


def are_trusted(module: str) -> bool:
    return module in tables.table("modules")["stubbed"]


def declared(module: str, owner: Package) -> frozenset[str] | None:
    """None unless this release has the stubs that data/modules.toml lists for the module."""
    paths = tables.table("modules")["stubbed"][module].get("stubs")
    if not (paths and all(map(owner.has_stub, paths))):
        return None
    return frozenset(
        name.decode() for path in paths for name in _DECLARED.findall(b"\n" + owner.source(path))
    )


def may_have_been_left_out(module: str, owner: Package, name: str) -> bool:
    """Stubs are not complete. A name that the package's own text gives in full is taken to be there."""
    known = tables.table("modules")["stubbed"][module]
    if any(re.fullmatch(pattern, name) for pattern in known.get("unlisted", ())):
        return True
    releases = known.get("unlisted-in", {}).get(name)
    if releases and SpecifierSet(releases).contains(owner.version, prereleases=True):
        return True
    return bool(owner.search("naming", f"{module}.{name}"))
