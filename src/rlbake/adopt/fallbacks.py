"""Finds the releases that the resolver has chosen for an open requirement, and that are known not to work.

To keep the newest fsspec, uv goes back to a datasets from before it declared any upper bound. The authors'
pip kept datasets and took an older fsspec. And their transformers is that of the day on which they installed
it, which may be months before their last commit.
"""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from packaging.requirements import Requirement

from rlbake.adopt import knowledge
from rlbake.check import known_faults
from rlbake.check.known_faults import KnownFault
from rlbake.resolve.specifiers import exact


def floors(versions: Mapping[str, str], python: str, workspace: Path) -> Iterator[tuple[str, str, str]]:
    """A package, the range that would leave its fault behind, and that fault."""
    for fault in known_faults.faults(workspace):
        if fault.unmet or fault.advice_only or not fault.applies(versions, python=python):
            continue
        for name in filter(None, map(_raised_by, fault.install)):
            ends = (clause.version for clause in fault.when.get(name, ()) if clause.operator == "<")
            yield from ((name, f">={end}", fault.message) for end in ends)


def cures(
    versions: Mapping[str, str],
    python: str,
    models: Collection[str],
    engines: Collection[str],
    workspace: Path,
) -> Iterator[tuple[str, str, KnownFault]]:
    """A package, its release that fixes a fault of these models with these engines, and that fault."""
    for fault in known_faults.faults(workspace):
        unused = set(knowledge.ENGINES).intersection(fault.when).difference(engines)
        if fault.model and not unused and fault.applies(versions, models, python):
            for wanted, *others in (map(Requirement, fix.split()) for fix in fault.install):
                if not others and wanted.name in fault.when and (pin := exact(str(wanted.specifier))):
                    yield wanted.name, str(pin), fault


def brings_an_error(
    versions: Mapping[str, str], name: str, version: str, models: Collection[str], workspace: Path
) -> bool:
    errors = (fault for fault in known_faults.faults(workspace) if fault.severity == "error")
    moved = {**versions, name: version}
    return any(fault.applies(moved, models) and not fault.applies(versions, models) for fault in errors)


def _raised_by(fix: str) -> str | None:
    """The package, if the fix is nothing but a lower bound on it."""
    wanted, *others = map(Requirement, fix.split())
    return None if others or [clause.operator for clause in wanted.specifier] != [">="] else wanted.name
