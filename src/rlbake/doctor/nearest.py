"""Chooses the variant that is closest to what somebody was trying to run."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.version import Version

from rlbake.base.errors import RlbakeError
from rlbake.check.known_faults import NOT_OF_VERSIONS
from rlbake.doctor.case import Case, Cause
from rlbake.doctor.names import CORE, ENGINES
from rlbake.model.lock import Lock
from rlbake.model.trainer import Trainer
from rlbake.workspace import SHIPPED, Workspace

# Another stack does not mend a machine or a setting. It does bring its own packages.
_NOT_MENDED = NOT_OF_VERSIONS - {"install", "missing-package"}
_FARTHEST_ENGINE = 3  # minor releases
# Models that have no family file. No shipped variant is known to serve them.
_OTHER_MODEL = re.compile(
    r"llama|gemma|internvl|\bglm|deepseek|mi[sx]tral|\bphi-?\d|llava|kimi|minicpm|gpt-oss|omni\b"
    r"|molmo|nemotron",
    re.I,
)


@dataclass(frozen=True)
class Nearest:
    name: str
    description: str
    versions: Mapping[str, str]
    moves: Mapping[str, tuple[str, str]]
    """For each main package that would change, the present version and the variant's."""
    driver_floor: int | None
    """Set only if the driver in the input is older."""


def choose(case: Case, cause: Cause | None) -> Nearest | None:
    """None unless a variant has the user's trainer, engine and model, and is free of the cause."""
    evidence, inventory = case.evidence, case.inventory
    if (cause and cause.finding.kind in _NOT_MENDED) or _OTHER_MODEL.search(case.text):
        return None
    brings_its_own_code = any(f.is_a_models_own for f in case.frames)
    if brings_its_own_code or not (case.trainer or evidence.models):
        return None
    # The engine at fault is the one in use, whatever else is installed.
    involved = [cause.finding.consumer, cause.finding.provider] if cause else case.running
    used = [e for e in ENGINES if e in evidence.engines] or [e for e in ENGINES if e in involved]
    used = used or [engine for engine in ENGINES if inventory.has(engine)]
    driver = int(inventory.host.get("driver", "0").partition(".")[0])

    is_a_checkout = any(
        f.checkout and case.package_of(f.module) in case.trainers.packages() for f in case.frames
    )

    def would_work(lock: Lock) -> bool:
        versions, trainer = lock.versions(), _trainer_of(case, lock)
        if case.trainer and (trainer is None or trainer.name != case.trainer.name):
            return False
        if (used and not versions.keys() & used) or not set(evidence.models) <= set(lock.models):
            return False
        # The variant would not replace a checkout, which is written for the engine of its day.
        ours = (
            _apart(inventory.known[e], versions[e]) for e in used if e in inventory.known and e in versions
        )
        if is_a_checkout and max(ours, default=0) > _FARTHEST_ENGINE:
            return False
        return cause is None or _is_free_of(case, cause, lock)

    def too_new(lock: Lock) -> bool:
        return 0 < driver < (lock.driver_floor() or 0)

    def unlikeness(lock: Lock) -> tuple[object, ...]:
        versions, trainer = lock.versions(), _trainer_of(case, lock)
        apart = sum(
            _apart(inventory.known[name], versions[name])
            for name in CORE
            if name in inventory.known and name in versions
        )
        built_on = len(trainer.lineage) if trainer else 0
        return too_new(lock), built_on, apart, lock.cuda, ENGINES[0] not in versions, lock.variant

    lock = min(filter(would_work, _stacks()), key=unlikeness, default=None)
    if lock is None:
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


def _trainer_of(case: Case, lock: Lock) -> Trainer | None:
    """A trainer that is not on the index is mounted into its variant, which bears its name."""
    namesake = (trainer for trainer in case.trainers if trainer.name == lock.variant)
    return next(namesake, None) or case.trainers.of_lock(lock)


def _is_free_of(case: Case, cause: Cause, lock: Lock) -> bool:
    versions = lock.versions() | {addon.name: addon.version for addon in lock.addons}
    finding = cause.finding
    if finding.kind in ("missing-module", "missing-package") and finding.provider not in versions:
        return False
    fault = next((fault for fault in case.faults if fault.id == finding.known), None)
    patched = fault is not None and fault.patch in [f"{patch.package}/{patch.name}" for patch in lock.patches]
    if fault and not (patched or fault.unmet) and fault.applies(versions, lock.models, lock.python):
        return False
    needs = map(Requirement, cause.needs)
    return all(need.name in versions and need.specifier.contains(versions[need.name]) for need in needs)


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
