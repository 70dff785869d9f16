"""Chooses the modules of a package in which to look for faults."""

import fnmatch
from collections.abc import Collection

from rlbake.check import tables
from rlbake.check.python.modules import Module
from rlbake.check.python.survey import Survey, Uses
from rlbake.check.python.walks import Sighting
from rlbake.packages.reader.distribution import Distribution


def sweep(survey: Survey, consumer: Distribution, on_path: Collection[str] | None) -> list[Sighting]:
    """What `consumer` gets wrong about the other packages. For pins, `on_path` is None."""
    stack, program = survey.stack, survey.program
    small, own = stack.is_small(consumer), consumer.name in stack.entries.own
    others = [other for other in stack.distributions.values() if other is not consumer]
    # A library is tested with the foundations and, in a lock, with the releases that it pins.
    trusted = [
        other
        for other in others
        if other.name in tables.foundations() or (on_path is not None and consumer.pins(other))
    ]
    everyone = _import_names(consumer, others)
    untrusted = _import_names(consumer, [other for other in others if other not in trusted])
    wanted: dict[Module, set[str]] = {}
    for name in program.names(consumer):
        reached = on_path is None or name in on_path
        # The directory of a script holds many others, which are not started.
        if not (reached or (own and not stack.errors_only and consumer is not stack.script_directory)):
            continue
        module = program.module(name)
        if module is None or (stack.focus and not any(fnmatch.fnmatch(module.path, p) for p in stack.focus)):
            continue
        thorough = (
            consumer.name == stack.checkout or stack.focus or (small if on_path is None else own and reached)
        )
        wanted[module] = everyone if thorough else untrusted
        if small and reached and (own or on_path is None):
            survey.parse_whole(module)
    sightings = []
    if on_path is None and not (small or stack.focus):
        for provider in trusted:
            sightings += _imports_only(survey, consumer, provider, wanted)
    for uses in _uses(survey, wanted, everyone, small).values():
        sightings += uses.sightings
    return sightings


def _uses(
    survey: Survey, wanted: dict[Module, set[str]], everyone: set[str], small: bool
) -> dict[Module, Uses]:
    imported = {module: survey.imported(module) for module in wanted}

    def ask(module: Module, borrowed: set[str]) -> Uses:
        providers = wanted[module].intersection(imported[module][0])
        return survey.uses(module, providers, borrowed, trusting=wanted[module] is not everyone)

    found = {
        module: ask(module, set())
        for module, providers in wanted.items()
        if survey.stack.focus or not providers.isdisjoint(imported[module][0])
    }
    # What one module takes from another package, the rest may take from that module. And a subclass of a
    # subclass still inherits from the other package.
    exports: set[str] = set()
    further = {name for uses in found.values() for name in uses.exports} if small else set()
    while further:
        exports |= further
        for module, (_, names) in imported.items():
            if not further.isdisjoint(names):
                found[module] = ask(module, exports.intersection(names))
        further = {name for uses in found.values() for name in uses.subclasses} - exports
    return found


def _imports_only(
    survey: Survey, consumer: Distribution, provider: Distribution, modules: Collection[Module]
) -> list[Sighting]:
    names = _import_names(consumer, [provider])
    users = [module for module in modules if not names.isdisjoint(survey.imported(module)[0])]
    if users:
        consumer.damaged[f"*.py -> {provider.name}"] = "imports were checked, but not the calls in functions"
    return [sighting for module in users for sighting in survey.imports_of(module, names)]


def _import_names(consumer: Distribution, providers: list[Distribution]) -> set[str]:
    names = {name for provider in providers for name in provider.top_levels} - set(consumer.top_levels)
    return names | tables.former_modules({provider.name for provider in providers})
