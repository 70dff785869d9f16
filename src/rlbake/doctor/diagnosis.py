"""From evidence to a diagnosis: the cause, how it is known, the smallest fix and the nearest variant."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from rlbake.base.errors import InputError, MachineError, RlbakeError
from rlbake.check import Finding, known_faults
from rlbake.doctor import examining, matching, nearest, readings, suspects
from rlbake.doctor.edits import Edit
from rlbake.doctor.evidence import Evidence, Failure
from rlbake.doctor.examining import Examiner, Scope, Trial
from rlbake.doctor.inventory import Inventory, settle
from rlbake.doctor.names import CORE
from rlbake.doctor.paste.text import WHAT_TO_PASTE
from rlbake.store import Store

SECONDS_TO_SUGGEST = 12
_MOST_IN_FULL = 3
# What a run meets first: a model that cannot load, then an import.
_KINDS_IN_ORDER = ("driver", "model", "missing-module", "missing-name")

Basis = Literal["traceback", "symptom", "message", "versions"]


@dataclass(frozen=True)
class Cause:
    basis: Basis
    finding: Finding
    failure: Failure | None = None
    remarks: tuple[str, ...] = ()
    """What it rests on that the input does not state, and what else to know."""


@dataclass(frozen=True)
class Diagnosis:
    inventory: Inventory
    cause: Cause | None
    unexplained: Failure | None
    others: tuple[Finding, ...]
    """Findings besides the cause, for the versions that the input states."""
    edits: tuple[Edit, ...]
    nearest: nearest.Nearest | None
    models: tuple[str, ...]
    checked: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def healthy(self) -> bool:
        return self.cause is None and self.unexplained is None


def diagnose(evidence: Evidence, edits: Sequence[Edit], store: Store) -> Diagnosis:
    if evidence.empty:
        raise InputError("There is no package version and no traceback in the input.", WHAT_TO_PASTE)
    inventory, failures = settle(evidence), evidence.failures
    examiner = Examiner(evidence, inventory, store)
    pointed_at = suspects.pointed_at(failures, inventory.known)
    edited = {f"{edit.package}/(your edit)": f"+++ b/{edit.path}" for edit in edits}
    trials = list(examiner.table(edited))
    cause = _explained(trials, failures)
    try:
        for trial in _analysed(examiner, pointed_at, cause, trials[0]):
            trials.append(trial)
            # Analysis adds both sides' lines to what the table already said, so it is preferred.
            if explained := _explained([trial], failures):
                cause = (
                    explained if cause is None or explained.finding.known == cause.finding.known else cause
                )
                cause = _with_suggestion(cause, trial, examiner)
                break
    except MachineError:
        examiner.notes.append(
            "The package index could not be read, so only the known faults were looked for."
        )

    found = _stated(trials, edits, evidence.models)
    if failures:
        cause = cause or _by_symptom(inventory, failures) or _by_message(inventory, failures)
    elif errors := [finding for finding in found if finding.severity == "error"]:
        cause = Cause("versions", errors[0], remarks=_model_floors(errors[0], found))
        for source in [trial for trial in trials if errors[0] in trial.findings][-1:]:
            cause = _with_suggestion(cause, source, examiner)
    involved = [cause.finding.consumer, cause.finding.provider] if cause else pointed_at
    return Diagnosis(
        inventory=inventory,
        cause=cause,
        unexplained=readings.root(failures) if failures and not cause else None,
        others=tuple(f for f in found if cause is None or _identity(f) != _identity(cause.finding)),
        edits=tuple(edits),
        nearest=nearest.choose(evidence, inventory, [*involved, *pointed_at[:1]]),
        models=tuple(evidence.models),
        checked=tuple(examiner.checked.values()),
        notes=tuple(dict.fromkeys([*evidence.notes, *examiner.notes])),
    )


def _analysed(
    examiner: Examiner, pointed_at: list[str], cause: Cause | None, table: Trial
) -> Iterator[Trial]:
    """The checks that are worth their time, the quick and promising ones first."""
    inventory, evidence, options = examiner.inventory, examiner.evidence, examiner.options
    present = {*inventory.known, *inventory.conflicts, *(name for name in pointed_at if name in CORE)}
    present -= set(inventory.absent)
    groups: list[Sequence[str]] = [
        *suspects.pairs(present, pointed_at, evidence.engines, bool(evidence.failures))
    ]
    # The driver and the GPU are judged against torch alone, and glibc against the package that failed.
    alone = ["torch"] if options.driver or (options.native and options.gpus) else []
    alone += pointed_at[:1] if options.native and options.glibc else []
    singles = [[name] for name in dict.fromkeys(alone) if name in present]
    work: list[tuple[Sequence[str], Scope]]
    if cause:
        sides = {cause.finding.consumer, cause.finding.provider}
        work = [
            (pair, "failure") for pair in groups if set(pair) == sides and any(map(examiner.frames, pair))
        ]
    elif evidence.failures:
        blamed = any(examining.HOST_AT_FAULT.search(failure.text) for failure in evidence.failures)
        work = [(group, "failure") for group in (*singles * blamed, *groups)]
        if not options.native and any(map(readings.may_be_a_mismatch, evidence.failures)):
            work += [(pair, "all") for pair in groups[:_MOST_IN_FULL]]
    elif any(finding.severity == "error" for finding in table.findings):
        # These versions have to change in any case. The trainer's use of its engine shows how far.
        work = [(pair, "entry points") for pair in groups if pair[0] == "verl" and pair[1] in nearest.ENGINES]
    else:
        work = [(group, "failure") for group in singles]
        work += [(pair, "all" if pair[0] == "verl" else "entry points") for pair in groups]
    for group, scope in work:
        yield from examiner.analyse(group, scope)


def _explained(trials: Iterable[Trial], failures: Sequence[Failure]) -> Cause | None:
    for trial in trials:
        if match := matching.best(trial.findings, failures):
            finding = replace(match.finding, severity="error")
            return Cause("traceback", finding, match.failure, tuple(trial.assumed(finding)))
    return None


def _with_suggestion(cause: Cause, trial: Trial, examiner: Examiner) -> Cause:
    """A known fault comes with its fix. For any other, look for the nearest releases that are free of it."""
    from rlbake.check import suggest

    finding = cause.finding
    if finding.known or finding.kind in ("native-abi", "driver"):
        return cause
    pins = examining.pins(trial.versions)
    try:
        found = suggest.suggest(pins, finding, examiner.store, examiner.options, seconds=SECONDS_TO_SUGGEST)
    except RlbakeError:
        found = []
    if not found:
        command = f"rlbake check {' '.join(f'--pin {pin}' for pin in pins)} --suggest"
        advice = (
            f"Move {finding.consumer} or {finding.provider} to a release that fits. This finds one: {command}"
        )
        return replace(cause, finding=replace(finding, advice=advice))
    moves = [
        f"{move.package} {move.version}"
        + ", which installs only with an override" * (not move.resolves)
        + f", which has {move.new_errors} other error(s)" * bool(move.new_errors)
        for move in found
    ]
    advice = f"Move to {moves[0]}." + "".join(f" Or to {move}." for move in moves[1:3])
    return replace(cause, finding=replace(finding, advice=advice))


def _model_floors(cause: Finding, found: Sequence[Finding]) -> tuple[str, ...]:
    """What else the model needs, of packages that the input does not show to be too old."""
    shown = {finding.known for finding in found}
    floors = (
        f
        for f in known_faults.faults()
        if (f.kind, f.consumer) == ("model", cause.consumer) and f.id not in shown
    )
    return tuple(f"Where {floor.provider} is used: {floor.message}." for floor in floors)


def _by_symptom(inventory: Inventory, failures: Sequence[Failure]) -> Cause | None:
    possible = dict(examining.by_symptom(inventory))
    matches = filter(None, (matching.best([finding], failures) for finding in possible))
    # Two faults may share a symptom. The frames decide, or else which needs fewer unknowns.
    match = min(matches, key=lambda m: (-m.closeness, len(possible[m.finding])), default=None)
    if match is None:
        return None
    missing = possible[match.finding]
    assumptions = (f"It needs {' and '.join(missing)}, which the input does not show.",) if missing else ()
    return Cause("symptom", match.finding, match.failure, assumptions)


def _by_message(inventory: Inventory, failures: Sequence[Failure]) -> Cause | None:
    reading = readings.read(failures, inventory)
    return Cause("message", reading[1], reading[0]) if reading else None


def _identity(finding: Finding) -> tuple[str, ...]:
    return (finding.known,) if finding.known else (finding.consumer, finding.kind, finding.symbol)


def _stated(trials: Sequence[Trial], edits: Sequence[Edit], models: Sequence[str]) -> list[Finding]:
    """The findings that rest on no guess, the gravest first."""
    found: dict[tuple[str, ...], Finding] = {}
    for trial in trials:
        for finding in (finding for finding in trial.findings if not trial.assumed(finding)):
            places = {place.partition(":")[0] for place in (finding.where, finding.provider_where)}
            if any(edit.path in places for edit in edits):
                advice = "That file was edited by hand, which may cure this. `rlbake adopt` keeps the edit."
                finding = replace(finding, severity="warning", advice=advice)
            elif suspects.is_optional(finding, models):
                finding = replace(finding, severity="warning", advice="It matters only if you use that code.")
            found[_identity(finding)] = finding

    def gravity(finding: Finding) -> tuple[object, ...]:
        rank = (
            _KINDS_IN_ORDER.index(finding.kind) if finding.kind in _KINDS_IN_ORDER else len(_KINDS_IN_ORDER)
        )
        return finding.severity, finding.kind == "metadata", rank

    return sorted(found.values(), key=gravity)
