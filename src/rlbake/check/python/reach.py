"""The code that a variant's entry points lead to."""

import re
from collections.abc import Collection, Iterable

from rlbake.check import tables
from rlbake.check.python.callers import MOST_REFERRERS
from rlbake.check.python.expressions import METHOD
from rlbake.check.python.faults import Fault
from rlbake.check.python.modules import Module
from rlbake.check.python.survey import Edge, Survey
from rlbake.check.python.values import Unit

_IMPORT_ERROR = Fault("raise", "ImportError", "")
_IMPORT = re.compile(r"\n(?:import ([^\n#]+)|from (\.*)([\w.]*) import (\([^)]*\)|[^\n#]*))")
_IMPORT_IN_BLOCK = re.compile(
    r"\n(?:if (?!(?:\w+\.)?TYPE_CHECKING|__name__)|el(?:se|if)|try|with|except)[^\n]*\n"
    r"(?:(?: [^\n]*)?\n)*? +(?:from|import) "
)


class Path:
    """A module is on the path if code on it imports the module without a guard. A function is on it if code
    on it names the function, and a method if its class is on it and such code uses the method's name.

    Imports are followed forwards. Calls are followed backwards, from the few places that have a fault.
    """

    def __init__(self, survey: Survey, entries: Collection[str], followed: Collection[str]) -> None:
        self._survey, self._entries, self._followed = survey, entries, followed
        self._verdicts: dict[Unit, bool] = {}
        self._extended: set[str] = set()
        self.certain = self._imported(entries, set(), conditional=False)
        """The modules that importing the entry points certainly imports."""
        self._on_import = self._imported(entries, set(), conditional=True)
        self.modules = set(self._on_import)
        """Those too that a function may import."""

    def extend(self, package: str) -> None:
        """Follow the imports inside this package's functions."""
        self._extended.add(package)
        survey, done = self._survey, set[Module]()
        while waiting := set(self.modules_of([package])) - done:
            done |= waiting
            for module in sorted(waiting, key=lambda module: module.name):
                for unit in survey.walk_module(module.name, lambda function: "import " in function.text):
                    # An import under a condition, inside a function, is how an optional backend is chosen.
                    targets = [edge.target.module for edge in _imports(survey.outgoing[unit], False)]
                    self._imported(targets, self.modules, conditional=True)

    def modules_of(self, packages: Collection[str]) -> list[Module]:
        modules = map(self._survey.program.module, sorted(self.modules))
        return [module for module in modules if module and module.package in packages]

    def _imported(self, names: Iterable[str], found: set[str], conditional: bool) -> set[str]:
        waiting = list(names)
        for name in waiting:
            if name in found or (module := self._survey.program.module(name)) is None:
                continue
            found.add(name)
            self._scan(module)
            waiting.append(name.rpartition(".")[0])
            waiting += [
                edge.target.module for edge in _imports(self._survey.outgoing[Unit(name)], conditional)
            ]
        return found

    def _scan(self, module: Module) -> None:
        """A module that only imports its own package, plainly, needs no parse. Nor does a foundation's
        module whose plain imports all succeed."""
        survey, unit = self._survey, Unit(module.name)
        if unit in survey.outgoing or not module.is_source:
            return
        named: list[str] = []
        program, own = survey.program, module.name.partition(".")[0]
        simple = module.package not in self._followed and not _IMPORT_IN_BLOCK.search(module.text)
        trusted = module.package in tables.entry_points().foundations and "__version__" not in module.text
        for plain, dots, source, names in _IMPORT.findall(f"\n{module.text}"):
            base = module.absolute(source, len(dots))
            sources = re.findall(r"(?:^|, *)([\w.]+)", plain) or [base]
            members = re.findall(r"\w+", re.sub(r"#.*| as \w+", "", names))
            named += [*sources, *(f"{base}.{name}" for name in members)]
            for name in sources:
                if simple and (top := name.partition(".")[0]) != own and top not in program.standard:
                    other = program.module(name)
                    simple = trusted and other is not None and all(map(other.lookup, members))
        if not simple:
            survey.walk(unit)
        else:
            for name in filter(program.module, named):
                survey.link(Edge(unit, Unit(name), False, False, ()))

    def leads_to(self, unit: Unit) -> bool:
        if unit not in self._verdicts:
            self._verdicts[unit] = False
            self._verdicts[unit] = unit.module in self.modules and self._leads_to(unit)
        return self._verdicts[unit]

    def _leads_to(self, unit: Unit) -> bool:
        survey = self._survey
        if not unit.name:
            edges = _imports(survey.incoming[unit], conditional=True)
            return unit.module in self._on_import or any(
                self.leads_to(edge.source) for edge in edges if not (edge.conditional and edge.source.name)
            )
        holder, _, word = unit.name.rpartition(".")
        if not self.leads_to(Unit(unit.module, holder)):
            return False
        if unit.module in self._entries or word.startswith("__"):
            return True
        pattern = re.compile(rf"\b{word}\b")
        users = [m for m in self.modules_of(self._followed) if word in m.text and pattern.search(m.text)]
        module = survey.program.module(unit.module)
        whole = module is not None and module.package in self._extended
        if len(users) > MOST_REFERRERS:
            return whole
        for user in users:
            survey.walk_module(user.name, lambda function: word in function.text)
        edges = [*survey.incoming[unit], *(survey.incoming[Unit(METHOD, word)] if holder else ())]
        # An engine's branches are its optional features, of which it has hundreds. A trainer's are the run.
        return any(
            self.leads_to(edge.source)
            for edge in edges
            if not edge.muted and not (edge.conditional and not (whole and edge.source.name))
        )


def _imports(edges: Iterable[Edge], conditional: bool) -> list[Edge]:
    return [
        edge
        for edge in edges
        if not (edge.target.name or edge.muted or edge.catches(_IMPORT_ERROR))
        if conditional or not edge.conditional
    ]
