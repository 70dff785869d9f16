"""Settles the mentions of each package into: known, absent, in conflict, or there with no version."""

from collections.abc import Mapping
from dataclasses import dataclass

from packaging.markers import InvalidMarker, Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.version import Version

from rlbake.doctor.evidence import Evidence, HostFact, Mention, Weight
from rlbake.doctor.names import CORE
from rlbake.model.platform import PLATFORM

DEFAULT_PYTHON = "3.12"


@dataclass(frozen=True)
class Inventory:
    """A package is in at most one of the first four. One in none of them was not mentioned."""

    known: Mapping[str, str]
    absent: tuple[str, ...]
    conflicts: Mapping[str, tuple[Mention, ...]]
    unversioned: tuple[str, ...]
    host: Mapping[HostFact, str]
    host_conflicts: Mapping[HostFact, tuple[str, ...]]

    def has(self, name: str) -> bool:
        return name in self.known or name in self.conflicts or name in self.unversioned

    @property
    def not_mentioned(self) -> tuple[str, ...]:
        return tuple(name for name in CORE if not self.has(name) and name not in self.absent)


def settle(evidence: Evidence) -> Inventory:
    facts = {key: _distinct_facts(values) for key, values in evidence.host.items()}
    host = {key: values[0] for key, values in facts.items() if len(values) == 1}
    known: dict[str, str] = {}
    conflicts: dict[str, tuple[Mention, ...]] = {}
    absent: list[str] = []
    unversioned: list[str] = []
    for name, every in sorted(evidence.mentions.items()):
        mentions = [m for m in every if not m.constraint and applies(m, host.get("python", DEFAULT_PYTHON))]
        claims = _distinct([m for m in mentions if m.version or m.absent])
        if len(claims) > 1:
            conflicts[name] = tuple(claims)
        elif claims and claims[0].version:
            known[name] = claims[0].version
        elif claims:
            absent.append(name)
        elif mentions:
            unversioned.append(name)
    if evidence.complete:
        absent += [name for name in CORE if name not in evidence.mentions]
    return Inventory(
        known=known,
        absent=tuple(absent),
        conflicts=conflicts,
        unversioned=tuple(unversioned),
        host=host,
        host_conflicts={key: tuple(values) for key, values in facts.items() if len(values) > 1},
    )


def applies(mention: Mention, python: str) -> bool:
    """Whether a requirement's marker holds on the image's Linux with this Python, in any letter case."""
    if not mention.marker:
        return True
    environment = {name: value.lower() for name, value in PLATFORM.markers(python).items()}
    try:
        return Marker(mention.marker.lower()).evaluate(environment)
    except (InvalidMarker, UndefinedComparison, UndefinedEnvironmentName, KeyError):
        return True


def _distinct(claims: list[Mention]) -> list[Mention]:
    """The claims that cannot all be true, each in its most exact spelling."""
    claims = [claim for claim in claims if claim.weight > Weight.HINT] or claims
    kept: list[Mention] = []
    for claim in sorted(claims, key=lambda claim: (-len(claim.version or ""), -claim.weight)):
        if not any(_covers(exact, claim) for exact in kept):
            kept.append(claim)
    return sorted(kept, key=lambda claim: claim.line)


def _covers(exact: Mention, loose: Mention) -> bool:
    if exact.version is None or loose.version is None:
        return exact.version == loose.version
    full, short = Version(exact.version), Version(loose.version)
    # One torch prints as 2.8.0 in one place and 2.8.0+cu128 in another.
    if short in (full, Version(full.public)):
        return True
    # People say "transformers 4.57" of 4.57.1. Tools do not.
    spoken = loose.weight < Weight.LISTED and len(short.release) == 2 and short.base_version == str(short)
    return spoken and full.release[:2] == short.release


def _distinct_facts(values: Mapping[str, Weight]) -> list[str]:
    best = max(values.values())
    believed = [value for value, weight in values.items() if weight == best]
    return [value for value in believed if not any(other.startswith(f"{value}.") for other in believed)]
