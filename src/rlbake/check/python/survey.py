"""The questions that a check asks about one module. Each answer is kept in its wheel's index."""

import gc
import re
from collections.abc import Callable, Collection, Container, Hashable, Iterable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from rlbake.check import tables
from rlbake.check.python import call_chains, plain_imports, relevance
from rlbake.check.python.evaluator import Evaluator
from rlbake.check.python.expressions import METHOD
from rlbake.check.python.facts import Facts
from rlbake.check.python.index import Index
from rlbake.check.python.modules import Module
from rlbake.check.python.packages import Package, labelled
from rlbake.check.python.program import Program
from rlbake.check.python.values import Function
from rlbake.check.python.walks import Edge, ModuleWalk, Record, Sighting
from rlbake.check.stack import Stack
from rlbake.store import Store

T = TypeVar("T")
_OBJECTS_OF_A_SMALL_CHECK = 2_000_000
_OBJECTS_PER_COLLECTION = 20_000
_LATE_IMPORT = re.compile(r"\n[ \t]+(?:from [\w.]+ )?import |import_module\(")


class TopLevel(NamedTuple):
    imports: list[Edge]
    sightings: list[Sighting]


def _rows(items: Iterable[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    return list(dict.fromkeys(map(tuple, items)))


def _imports_in(record: Record) -> list[Edge]:
    return [edge for edge in record.edges if not (edge.name or edge.muted)]


class Survey:
    def __init__(self, stack: Stack, store: Store) -> None:
        self.stack = stack
        self.program = Program(stack, store, Evaluator)
        self.index = Index(store, [stack.python, stack.closed], Facts(stack, self.program))
        self._walks: dict[Module, ModuleWalk] = {}
        self._called: set[Module] = set()
        """Those with a function that some module calls on import."""
        self._saves_memory = stack.errors_only or not stack.closed
        """A build needs memory too, and pins are walked whole. Otherwise time is worth more."""
        self._objects_before_collecting = _OBJECTS_OF_A_SMALL_CHECK
        entries = stack.entries
        self._revisited = {*entries.own, *entries.partners, *entries.once_imported} - tables.foundations()
        """The packages whose modules are asked several questions, so that their walks are worth keeping."""

    def save(self, only: Container[Package] | None = None) -> None:
        """Keep all searches, and the answers about `only` these packages."""
        self.index.save(only)
        for package in self.program.packages.values():
            package.save()

    def _walk(self, module: Module) -> ModuleWalk:
        if module not in self._walks:
            self._walks[module] = ModuleWalk(module)
        return self._walks[module]

    def _ask(self, module: Module, question: tuple[Hashable, ...], compute: Callable[[], T]) -> T:
        assert module.owner

        def computed() -> T:
            answer = compute()
            module.note_read()
            walked_again = module in self._walks and (
                module.package in self._revisited or not self.stack.closed
            )
            if not (walked_again or module in self._called):
                self._walks.pop(module, None)
                module.release()
            self._tidy(module)
            return answer

        return self.index.answer(module.owner, (module.name, *question), computed)

    def _sightings(self, rows: Iterable[tuple[Any, ...]]) -> list[Sighting]:
        found, packages = map(Sighting._make, rows), self.program.packages
        return [sighting._replace(message=labelled(sighting.message, packages)) for sighting in found]

    def _tidy(self, walked: Module) -> None:
        if not self._saves_memory:
            return
        walked.end_walk()
        # The collector is off (see analysis.py). This frees what recent walks left, and no older object.
        if gc.get_count()[0] > self._objects_before_collecting:
            gc.collect(0)
            self._objects_before_collecting = _OBJECTS_PER_COLLECTION

    def top_level(self, module: Module) -> TopLevel:
        """What importing the module imports, and what fails while it does."""
        assert module.owner
        own, large = module.package in self.stack.entries.own, not self.stack.is_small(module.owner.wheel)

        def compute() -> tuple[list[Any], list[Any]]:
            if not own and (plain := plain_imports.of(module, large)) is not None:
                return [("", name, "", False, False, ()) for name in plain], []
            imports, sightings = self._on_import(module)
            return _rows(imports), _rows(sightings)

        imports, sightings = self._ask(module, ("top level", own, large), compute)
        return TopLevel(list(map(Edge._make, imports)), self._sightings(sightings))

    def _on_import(self, module: Module) -> TopLevel:
        assert module.owner
        thorough = module.package in self.stack.entries.own or (
            self.stack.is_small(module.owner.wheel) and module.package not in tables.foundations()
        )
        records = self._walk(module).top_level(plain_imports.may_fail(module, thorough))
        imports = [edge for record in records for edge in _imports_in(record)]
        sightings = [sighting for record in records for sighting in record.sightings]
        calls = [call for record in records for call in record.calls]
        for chain in call_chains.starting_with(
            () if module.package in tables.foundations() else calls,
            lambda function: self._record_of(function).calls,
        ):
            called = self._record_of(chain.function)
            edges = [edge._replace(source="") for edge in _imports_in(called) if not edge.conditional]
            faults = [sighting for sighting in called.sightings if sighting.certain and not sighting.dropped]
            if not (faults and chain.may_be_diverted()):
                imports += edges
                sightings += [sighting._replace(module=module.name, unit="") for sighting in faults]
        return TopLevel(imports, sightings)

    def _record_of(self, function: Function) -> Record:
        self._called.add(function.module)
        record = self._walk(function.module).record(function.qualname)
        self._tidy(function.module)
        return record

    def late_imports(self, module: Module) -> list[Edge]:
        """The imports inside its functions."""

        def compute() -> list[Any]:
            if not _LATE_IMPORT.search(module.text):
                return []
            records = self._walk(module).records_with(_LATE_IMPORT.search)
            return _rows(edge for record in records for edge in _imports_in(record) if edge.source)

        return list(map(Edge._make, self._ask(module, ("late imports",), compute)))

    def imported(self, module: Module) -> tuple[list[str], list[str]]:
        """The packages that its text may import, and the names that it may import from any module."""
        return self._ask(module, ("imported",), lambda: relevance.imported(module.text))

    def exports(
        self, module: Module, providers: Collection[str], borrowed: Collection[str]
    ) -> tuple[list[str], list[str]]:
        """Its names that stand for something of the packages with these import names, and the subclasses.

        `borrowed` are names that stand for something of theirs in the package's other modules.
        """

        def compute() -> tuple[list[str], list[str]]:
            relevant = self._walk(module).relevance(providers, borrowed)
            return sorted(relevant.exports), sorted(relevant.subclasses)

        return self._ask(module, ("exports", tuple(sorted(providers)), tuple(sorted(borrowed))), compute)

    def uses(
        self, module: Module, providers: Collection[str], borrowed: Collection[str], trusting: bool
    ) -> list[Sighting]:
        """What it gets wrong about those packages.

        If `trusting`, a class that inherits only from a foundation is not read for that reason.
        """
        own = module.package in self.stack.entries.own

        def compute() -> list[Any]:
            walk = self._walk(module)
            relevant = walk.relevance(providers, borrowed)
            words = None if own else partial(relevant.words_for, trusting=trusting)
            records = walk.records(partial(relevant.wanted, trusting=trusting), words)
            return _rows(sighting for record in records for sighting in record.sightings)

        question = ("uses", tuple(sorted(providers)), tuple(sorted(borrowed)), trusting, own)
        return self._sightings(self._ask(module, question, compute))

    def imports_of(self, module: Module, providers: Collection[str]) -> list[Sighting]:
        """The faults of its top level, and of the functions that import these packages."""
        leads = [f"{keyword} {name}" for name in sorted(providers) for keyword in ("from", "import")]

        def compute() -> list[Any]:
            records = self._walk(module).records(lambda f: any(lead in f.text for lead in leads))
            return _rows(sighting for record in records for sighting in record.sightings)

        return self._sightings(self._ask(module, ("imports of", *leads), compute))

    def faults_in(self, module: Module, unit: str) -> list[Sighting]:
        """Of one unit, and of the top level that runs before it."""

        def compute() -> list[Any]:
            walk = self._walk(module)
            inside = [
                sighting
                for record in (*walk.top_level(bool), walk.record(unit))
                for sighting in record.sightings
            ]
            return _rows([*self._on_import(module).sightings, *inside])

        return self._sightings(self._ask(module, ("faults in", unit), compute))

    def parse_whole(self, module: Module) -> None:
        """Find a syntax error in a function that the check has no other reason to read."""
        self._ask(module, ("parses",), module.parse_whole)

    def mentioning(self, owner: Package, word: str) -> list[Module]:
        """Its modules whose text has this word."""
        return [module for module in self.program.search(owner, "naming", word) if module.owner is owner]

    def references(self, user: Module, module: str, name: str) -> list[Edge]:
        """The places in `user` that name this unit. For a method, those that name any method called so."""
        word = (name or module).rpartition(".")[2]

        def matches(edge: Edge) -> bool:
            if not name:  # Importing a module imports the packages above it.
                return not edge.name and f"{edge.module}.".startswith(f"{module}.")
            return (edge.module, edge.name) == (module, name) or (
                "." in name and (edge.module, edge.name) == (METHOD, word)
            )

        def compute() -> list[Any]:
            records = ModuleWalk(user, word).records_with(lambda text: word in text)
            return _rows(edge for record in records for edge in record.edges if matches(edge))

        return list(map(Edge._make, self._ask(user, ("references", module, name), compute)))
