"""Finds the old releases that the resolver has fallen back to, and that are known not to work.

To keep the newest fsspec, uv goes back to a datasets from before it declared any upper bound. The authors'
pip kept datasets and took an older fsspec.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path

from packaging.requirements import Requirement

from rlbake.check import known_faults


def floors(versions: Mapping[str, str], python: str, workspace: Path) -> Iterator[tuple[str, str, str]]:
    """A package, the range that would leave its fault behind, and that fault."""
    for fault in known_faults.faults(workspace):
        if fault.unmet or fault.advice_only or not fault.applies(versions, python=python):
            continue
        for name in filter(None, map(_raised_by, fault.install)):
            ends = (clause.version for clause in fault.when.get(name, ()) if clause.operator == "<")
            yield from ((name, f">={end}", fault.message) for end in ends)


def _raised_by(fix: str) -> str | None:
    """The package, if the fix is nothing but a lower bound on it."""
    wanted, *others = map(Requirement, fix.split())
    return None if others or [clause.operator for clause in wanted.specifier] != [">="] else wanted.name
