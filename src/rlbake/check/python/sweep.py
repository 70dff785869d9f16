"""Chooses the modules of a package in which to look for faults."""

import fnmatch
from collections.abc import Collection

from rlbake.check import tables
from rlbake.check.python.modules import Module
from rlbake.check.python.survey import Survey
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
    if on_path is not None:
        untrusted.discard(
            "typing_extensions"
        )  # Its names are all over the annotations, and are never called.
    wanted: dict[Module, set[str]] = {}
    for name in program.names(program.packages[consumer.name]):
        reached = on_path is None or name in on_path
        # A repository holds many scripts, which are not started.
        is_installed = (
            consumer is not stack.script_directory and name.partition(".")[0] not in consumer.neighbours
        )
        if not (reached or (own and is_installed)):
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
    for module, (providers, borrowed) in _concerned(survey, wanted, small).items():
        if stack.errors_only and on_path is not None and module.name not in on_path:
            continue  # It could give only warnings.
        sightings += survey.uses(module, providers, borrowed, trusting=wanted[module] is not everyone)
    return sightings


def _concerned(
    survey: Survey, wanted: dict[Module, set[str]], small: bool
) -> dict[Module, tuple[set[str], set[str]]]:
    """For each module that has to do with other packages: those that it imports, and the borrowed names."""
    imported = {module: survey.imported(module) for module in wanted}
    providers = {module: wanted[module].intersection(imported[module][0]) for module in wanted}
    borrowed: dict[Module, set[str]] = {m: set() for m in wanted if survey.stack.focus or providers[m]}
    # What one module takes from another package, the rest may take from that module. And a subclass of a
    # subclass still inherits from the other package.
    exports: set[str] = set()
    further = {name for m in borrowed if small for name in survey.exports(m, providers[m], ())[0]}
    while further:
        exports |= further
        takers = [module for module, (_, names) in imported.items() if not further.isdisjoint(names)]
        borrowed |= {module: exports.intersection(imported[module][1]) for module in takers}
        further = {name for m in takers for name in survey.exports(m, providers[m], borrowed[m])[1]} - exports
    return {module: (providers[module], names) for module, names in borrowed.items()}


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
