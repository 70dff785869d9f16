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
        if (
            fault.install
            and not (fault.unmet or fault.advice_only)
            and fault.applies(versions, python=python)
        ):
            wanted, *others = map(Requirement, fault.install[0].split())
            is_a_floor = not others and [clause.operator for clause in wanted.specifier] == [">="]
            for clause in fault.when.get(wanted.name, ()) if is_a_floor else ():
                if clause.operator == "<":
                    yield wanted.name, f">={clause.version}", fault.message
