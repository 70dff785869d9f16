"""Reading a version range, and writing a requirement."""

from collections.abc import Iterable

from packaging.specifiers import SpecifierSet
from packaging.version import Version


def exact(specifier: str | SpecifierSet) -> Version | None:
    """The one version that it allows, if it is a pin."""
    pins = [
        clause.version
        for clause in SpecifierSet(str(specifier))
        if clause.operator == "==" and "*" not in clause.version
    ]
    return Version(pins[0]) if pins else None


def requirement_line(name: str, extras: Iterable[str], specifier: object) -> str:
    listed = ",".join(sorted(set(extras)))
    return f"{name}[{listed}]{specifier}" if listed else f"{name}{specifier}"
