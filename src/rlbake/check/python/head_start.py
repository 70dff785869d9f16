"""Fills the index in other processes. The analysis then runs as always, and finds its answers there.

Nothing here decides anything: if a second process dies, the first works out what is missing.
"""

import contextlib
import functools
import multiprocessing
import os
from collections.abc import Callable, Collection, Iterator

from rlbake.check import background, tables
from rlbake.check.python.modules import Module
from rlbake.check.python.packages import Package
from rlbake.check.python.reach import Reach, imports_of
from rlbake.check.python.survey import Survey
from rlbake.check.python.sweep import sweep

# Bytes of source that are read sooner than a process is set up.
_WORTH_A_PROCESS = 10_000_000
# If this many answers about imports were out of date, so are many about the functions behind them.
_MANY_OUTDATED = 40


def fill_index(survey: Survey) -> Reach:
    _read_new_packages(survey)
    before = survey.index.computed
    reach = Reach(survey)
    if survey.index.computed - before >= _MANY_OUTDATED and background.can_fork():
        _share_sweeps(survey, reach)
    return reach


def _read_new_packages(survey: Survey) -> None:
    stack, packages = survey.stack, survey.program.packages.values()
    # Most packages are only imported. While those are followed, the trainer and its partners are read here.
    main = {*stack.entries.own, *stack.entries.partners, *stack.entries.once_imported} - tables.foundations()
    imported_only = [each for each in packages if each.name not in main and not survey.index.has(each)]
    if _size(imported_only) < _WORTH_A_PROCESS:
        return
    if background.is_beside_a_build():
        _in_stages(survey, set(imported_only))
    if not background.can_fork():
        return
    with _following_elsewhere(survey, imported_only) as hand_over:
        reach = Reach(survey, hand_over)
        for package in packages:
            if package.name in reach.followed & main:
                sweep(survey, package.wheel, reach.modules)


def _in_stages(survey: Survey, imported_only: set[Package]) -> None:
    """One process after another, since only a process that ends gives back the memory of its syntax trees."""

    def own_imports() -> None:
        Reach(survey, lambda module: module.owner in imported_only)

    def all_imports() -> None:
        Reach(survey)

    def functions() -> None:
        reach = Reach(survey)
        for package in survey.program.packages.values():
            if package.name in reach.followed:
                sweep(survey, package.wheel, reach.modules)

    def run(stage: Callable[[], None]) -> None:
        stage()
        survey.save()

    for stage in (own_imports, all_imports, functions):
        with background.forked(functools.partial(run, stage)):
            pass


def _share_sweeps(survey: Survey, reach: Reach) -> None:
    """Each process takes the next package that is left: the trainer first, and then the largest."""
    packages = [package for package in survey.program.packages.values() if package.name in reach.followed]
    packages.sort(key=lambda each: (each.name not in survey.stack.entries.own, -each.wheel.source_size))
    tickets, end = os.pipe()
    os.write(end, bytes(range(len(packages[:256]))))
    os.close(end)

    def take_turns() -> set[Package]:
        taken = set()
        while ticket := os.read(tickets, 1):
            taken.add(package := packages[ticket[0]])
            sweep(survey, package.wheel, reach.modules)
        return taken

    with open(tickets, "rb"), background.forked(lambda: survey.save(take_turns())):
        here = take_turns()
    survey.index.reopen(set(packages) - here)


def _size(packages: Collection[Package]) -> int:
    return sum(package.wheel.sizes[path] for package in packages for path in package.searches.changed)


@contextlib.contextmanager
def _following_elsewhere(survey: Survey, packages: Collection[Package]) -> Iterator[Callable[[Module], bool]]:
    """Yields a function that takes the modules of `packages`, whose imports another process then follows."""
    owners = set(packages)
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def follow() -> None:
        sender.close()
        seen = set()
        for start in iter(receiver.recv, None):
            for name in (waiting := [start]):
                if name not in seen and (module := survey.program.module(name)) and module.owner in owners:
                    seen.add(name)
                    waiting += [edge.module for edge in imports_of(survey, module)[0]]
        survey.save(owners)

    def send(name: str | None) -> None:
        with contextlib.suppress(BrokenPipeError):
            sender.send(name)

    def hand_over(module: Module) -> bool:
        if module.owner in owners:
            send(module.name)
        return module.owner in owners

    with sender, background.forked(follow):
        receiver.close()
        yield hand_over
        send(None)
    survey.index.reopen(owners)
