"""Chooses the variant that is closest to what somebody was trying to run."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from packaging.version import Version

from rlbake.base.errors import RlbakeError
from rlbake.doctor.evidence import Evidence
from rlbake.doctor.inventory import Inventory
from rlbake.doctor.names import CORE
from rlbake.model.lock import Lock
from rlbake.workspace import SHIPPED, Workspace

ENGINES = ("vllm", "sglang")


@dataclass(frozen=True)
class Nearest:
    name: str
    description: str
    versions: Mapping[str, str]
    moves: Mapping[str, tuple[str, str]]
    """For each main package that would change, the present version and the variant's."""
    driver_floor: int | None
    """Set only if the driver in the input is older."""


def choose(evidence: Evidence, inventory: Inventory, involved: Collection[str]) -> Nearest | None:
    """`involved` are the packages at fault. Their engine is the one in use, whatever else is installed."""
    used = [e for e in ENGINES if e in evidence.engines] or [e for e in ENGINES if e in involved]
    used = used or [engine for engine in ENGINES if inventory.has(engine)]
    driver = int(inventory.host.get("driver", "0").partition(".")[0])

    def too_new(lock: Lock) -> bool:
        return 0 < driver < (lock.driver_floor() or 0)

    def unlikeness(lock: Lock) -> tuple[object, ...]:
        versions = lock.versions()
        apart = sum(
            _apart(inventory.known[name], versions[name])
            for name in CORE
            if name in inventory.known and name in versions
        )
        return (
            too_new(lock),
            bool(used) and not any(engine in versions for engine in used),
            # A variant named for a framework that is not on the index is for that framework's users.
            (lock.variant == "rllm") != (inventory.has("rllm") or "rllm" in involved),
            not set(evidence.models) <= set(lock.models),
            apart,
            lock.cuda,
            "vllm" not in versions,
            lock.variant,
        )

    lock = min(_stacks(), key=unlikeness, default=None)
    if lock is None or not (evidence.models or any(inventory.has(name) or name in involved for name in CORE)):
        return None
    versions = lock.main_versions()
    moves = {
        name: (have, versions[name])
        for name, have in inventory.known.items()
        if name in versions and Version(have).public != Version(versions[name]).public
    }
    return Nearest(
        lock.variant, lock.description, versions, moves, lock.driver_floor() if too_new(lock) else None
    )


def _stacks() -> Iterator[Lock]:
    shipped = Workspace(SHIPPED)
    for name in shipped.names():
        with contextlib.suppress(RlbakeError):
            if (lock := shipped.stored_lock(name)) and lock.cuda:
                yield lock


def _apart(one: str, other: str) -> int:
    """In minor releases, up to a limit: one package that is far away must not decide alone."""
    (a, b), (c, d) = ((Version(text).major, Version(text).minor) for text in (one, other))
    return 5 if a != c else min(abs(b - d), 5)
