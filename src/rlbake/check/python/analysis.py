"""Chooses what to walk for a set of pins or for a lock, and turns what was seen into findings."""

import fnmatch
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from rlbake.check import tables
from rlbake.check.python.callers import Callers
from rlbake.check.python.faults import Fault
from rlbake.check.python.modules import Module
from rlbake.check.python.reach import Path
from rlbake.check.python.relevance import Relevance, imported_names, imports_any
from rlbake.check.python.survey import Sighting, Survey
from rlbake.check.python.values import Unit
from rlbake.check.report import Finding, Severity
from rlbake.check.stack import Stack
from rlbake.packages.reader.distribution import Distribution

# A package with up to this much source is read whole, as a trainer is whatever its size.
_SMALL = 3_000_000


@dataclass(frozen=True)
class Analysis:
    findings: list[Finding]
    imported: set[str] | None = None
    """The modules on a lock's path. None for pins, which have no path."""


def analyse(stack: Stack) -> Analysis:
    survey = Survey(stack)
    entries = _entries(survey, stack)
    consumers = [d for d in stack.distributions.values() if not stack.closed or d.name in _followed(stack)]
    path = Path(survey, entries, _followed(stack)) if stack.closed else None
    for consumer in consumers:
        if path and _is_small(consumer):
            path.extend(consumer.name)
    for consumer in consumers:
        _sweep(survey, consumer, stack, path)
    callers = Callers(survey, entries)
    judged: list[tuple[Severity, Sighting]] = []
    for sighting in list(survey.sightings):
        unit, fault = sighting.unit, sighting.fault
        if (
            fault.there
            and fault.there.module.owner
            and fault.there.module.path in fault.there.module.owner.damaged
        ):
            continue
        if fault.provider not in stack.versions:
            # Most absent packages are optional ones.
            if path and sighting.certain and not unit.name and unit.module in path.certain:
                judged.append(("error", sighting))
        elif path and not unit.name and unit.module in path.certain:
            judged.append(("error", sighting))
        elif path and stack.errors_only and unit.module not in path.modules:
            continue
        # Whoever asks if a package is available expects an answer, whatever guards the known askers have.
        elif (fault.kind == "behaviour" and unit.name.endswith("_available")) or callers.can_meet(
            unit, fault
        ):
            # In an engine, a branch of a function is one of its many optional features.
            owner = sighting.place.module.owner
            optional = unit.name and not sighting.certain and unit.module not in entries
            on_path = path is None or (
                not (optional and owner and not _is_small(owner)) and path.leads_to(unit)
            )
            judged.append(("error" if on_path else "warning", sighting))
    return Analysis(_findings(stack, judged), path.modules if path else None)


def _is_small(distribution: Distribution) -> bool:
    size = sum(distribution.sizes[path] for path in distribution.python_files)
    return size <= _SMALL or distribution.name in tables.entry_points().trainers


def _followed(stack: Stack) -> set[str]:
    known = tables.entry_points()
    named = {*stack.requested, *known.modules, *filter(None, [stack.checkout])}
    return named - (set(known.foundations) - {stack.checkout})


def _entries(survey: Survey, stack: Stack) -> list[str]:
    known = tables.entry_points()
    entries: set[str] = set()
    for name, distribution in stack.distributions.items():
        patterns = list(known.modules.get(name, ()))
        patterns += [p for model in stack.models for p in tables.family(model).modules.get(name, ())]
        patterns += [p for other, p in known.together.get(name, ()) if other in stack.versions]
        if name == stack.checkout and name not in known.modules:
            patterns.append("*")
        elif name in stack.requested or name == stack.checkout:
            patterns.append(distribution.import_name)
        if stack.closed or name in known.modules:
            modules = (
                survey.program.names(distribution) if any("*" in pattern for pattern in patterns) else []
            )
            entries.update(
                pattern for pattern in patterns if "*" not in pattern and survey.program.module(pattern)
            )
            entries.update(found for pattern in patterns for found in fnmatch.filter(modules, pattern))
    return sorted(entries)


def _sweep(survey: Survey, consumer: Distribution, stack: Stack, path: Path | None) -> None:
    """Walk what `consumer` uses of the other packages."""
    small = _is_small(consumer)
    others = [other for other in stack.distributions.values() if other is not consumer]
    # An engine's functions are trusted with the foundations and, in a lock, with the releases that it pins.
    foundations = tables.entry_points().foundations
    trusted = [other for other in others if other.name in foundations or (path and consumer.pins(other))]
    fewer = [other for other in others if other not in trusted]
    everyone, some = _import_names(consumer, others), _import_names(consumer, fewer)
    wanted: dict[Module, set[str]] = {}
    for module in filter(None, map(survey.program.module, survey.program.names(consumer))):
        if stack.focus and not any(fnmatch.fnmatch(module.path, pattern) for pattern in stack.focus):
            continue
        on_path = path is None or module.name in path.modules
        if consumer.name == stack.checkout or stack.focus or (small and on_path):
            wanted[module] = everyone
        elif on_path or (small and not stack.errors_only):
            wanted[module] = some
    if path is None and not (small or stack.focus):
        for provider in trusted:
            _sweep_imports(survey, consumer, provider, wanted)
    users = {
        module: Relevance(module, names) for module, names in wanted.items() if imports_any(module, names)
    }
    if small:
        # What one module takes from another package, the rest may take from that module.
        exports = {name for relevance in users.values() for name in relevance.exports}
        for module, names in wanted.items():
            module.parse_whole()
            known = users[module].words if module in users else set()
            borrowed = imported_names(module) & exports
            if borrowed - known or (stack.focus and module not in users):
                users[module] = Relevance(module, names, borrowed)
        # A subclass of a subclass, and so on, still inherits from the other package.
        while further := {name for relevance in users.values() for name in relevance.subclasses} - exports:
            exports |= further
            for module, names in wanted.items():
                if (imported := imported_names(module)) & further:
                    users[module] = Relevance(module, names, imported & exports)
    for module, relevance in users.items():
        survey.walk_module(module.name, relevance.wanted)


def _sweep_imports(
    survey: Survey, consumer: Distribution, provider: Distribution, modules: Iterable[Module]
) -> None:
    """Walk only what runs on import, and the functions that import `provider`."""
    names = _import_names(consumer, [provider])
    leads = [f"{keyword} {name}" for name in names for keyword in ("from", "import")]
    for module in modules:
        if imports_any(module, names):
            survey.walk_module(module.name, lambda function: any(lead in function.text for lead in leads))
            consumer.damaged[f"*.py -> {provider.name}"] = (
                "imports were checked, but not the calls in functions"
            )


def _import_names(consumer: Distribution, providers: list[Distribution]) -> set[str]:
    names = {name for provider in providers for name in provider.top_levels} - set(consumer.top_levels)
    return names | tables.former_modules({provider.name for provider in providers})


def _findings(stack: Stack, judged: Iterable[tuple[Severity, Sighting]]) -> list[Finding]:
    """One finding for each fault, however many places it shows in."""
    groups: dict[tuple[str, str, str], list[tuple[Severity, Sighting]]] = defaultdict(list)
    for severity, sighting in judged:
        groups[sighting.place.module.package, sighting.fault.kind, sighting.fault.symbol].append(
            (severity, sighting)
        )
    findings = []
    for (consumer, kind, symbol), group in groups.items():
        group.sort(
            key=lambda entry: (
                entry[0],
                entry[1].unit != Unit(entry[1].unit.module),
                entry[1].place.module.path,
                entry[1].place.line,
            )
        )
        severity, first = group[0]
        fault, there = first.fault, first.fault.there
        findings.append(
            Finding(
                severity=severity,
                kind=kind,
                consumer=consumer,
                provider=fault.provider or symbol.partition(".")[0],
                symbol=symbol,
                message=fault.message,
                advice=_advice(stack, consumer, fault),
                where=str(first.place),
                code=first.place.code,
                provider_where=(str(there) if there.line else there.module.path) if there else "",
                provider_code=there.code if there else "",
                raises=fault.raises,
                symptom="|".join(dict.fromkeys(filter(None, (s.fault.pattern for _, s in group)))),
                also=tuple(dict.fromkeys(str(s.place) for _, s in group if s.place != first.place)),
            )
        )
    return findings


def _advice(stack: Stack, consumer: str, fault: Fault) -> str:
    if not fault.provider:
        return f"Add the package that has {fault.symbol} to the variant's requirements."
    if fault.provider == "python":
        return f"Use a release of {consumer} that supports Python {stack.python}."
    return (
        f"Move {consumer} or {fault.provider} to a release that fits the other "
        f"(`rlbake check --suggest` finds the nearest), or carry a patch for {consumer}."
    )
