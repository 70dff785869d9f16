"""Walks modules and functions on request, and records their faults and what they refer to."""

import dataclasses
import os
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from rlbake.check.python import definitions
from rlbake.check.python.classes import Class
from rlbake.check.python.faults import Fault
from rlbake.check.python.frame import Attempt, Frame, raises_again
from rlbake.check.python.modules import Module, Program
from rlbake.check.python.overrides import override_faults, replacement_faults, subclass_faults
from rlbake.check.python.passing import parameters
from rlbake.check.python.statements import Walker
from rlbake.check.python.values import Function, Place, Scope, Unit
from rlbake.check.stack import Stack


class Edge(NamedTuple):
    source: Unit
    target: Unit
    muted: bool
    """It is in dead code, or behind a gate."""
    conditional: bool
    attempts: tuple[Attempt, ...]

    def catches(self, fault: Fault, broadly: bool = True) -> bool:
        """`broadly` counts `except Exception` too."""
        for attempt in self.attempts if fault.exception else ():
            handler = attempt.handler_for(fault)
            if handler and not raises_again(handler):
                return broadly or definitions.catches_absence(handler)
        return False


@dataclass(frozen=True)
class Sighting:
    unit: Unit
    fault: Fault
    place: Place
    certain: bool


class Survey:
    def __init__(self, stack: Stack) -> None:
        self.program = Program(stack, Walker)
        self.sightings: list[Sighting] = []
        self.outgoing: dict[Unit, dict[Edge, None]] = defaultdict(dict)
        self.incoming: dict[Unit, list[Edge]] = defaultdict(list)
        self.functions: dict[Unit, list[Function]] = defaultdict(list)
        self.classes: dict[Unit, Class] = {}
        self.members: dict[Unit, list[Unit]] = defaultdict(list)
        """The functions and classes that a module or a class defines outside dead and gated code."""
        self._walked: set[Unit] = set()

    def walk(self, unit: Unit) -> None:
        """Check a module's top level, a class's overrides or a function's body, unless that is done."""
        module = self.program.module(unit.module)
        if unit in self._walked or module is None or not module.is_source:
            return
        self._walked.add(unit)
        if unit.name:
            self.walk(Unit(unit.module))
        self._guarded(module, lambda: self._walk(module, unit))

    def _walk(self, module: Module, unit: Unit) -> None:
        if not unit.name:
            _ = module.scope
            Walker(Scope(module), self, unit).block(module.outline.statements)
        for function in self.functions.get(unit, ()):
            self._walk_function(function, unit)
        if cls := self.classes.get(unit):
            self.subclass(unit, cls)

    def subclass(self, unit: Unit, cls: Class) -> None:
        for fault in subclass_faults(cls):
            self.sightings.append(Sighting(unit, fault, fault.here or cls.place, False))

    def _walk_function(self, function: Function, unit: Unit, of: Class | None = None) -> None:
        names = parameters(function, definitions.arguments_of(function, of))
        Walker(function.scope, self, unit).enter(function, names, self).walk_function()

    def _guarded(self, module: Module, action: Callable[[], None]) -> None:
        try:
            action()
        except RecursionError:
            assert module.owner
            module.owner.damaged[module.path] = "it is nested too deeply to follow"
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            # One strange file should not cost the verdict on all the others.
            if os.environ.get("RLBAKE_TRACEBACK"):
                raise
            assert module.owner
            module.owner.damaged[module.path] = f"rlbake failed on it, which is a bug: {error!r}"

    def walk_module(self, name: str, wanted: Callable[[Function], bool] = lambda _: True) -> list[Unit]:
        """Check the module, its classes, and its `wanted` functions. Returns all that it defines."""
        self.walk(Unit(name))
        waiting = list(self.members.get(Unit(name), ()))
        for unit in waiting:
            if unit in self.classes or any(map(wanted, self.functions[unit])):
                self.walk(unit)
            waiting += self.members.get(unit, ())
        return waiting

    def fault(self, frame: Frame, fault: Fault, place: Place) -> None:
        function = frame.scope.function
        if fault.kind == "version":
            # Elsewhere, refusing an old version is how an optional feature says what it needs.
            asks = function is not None and re.fullmatch(r"_?is_\w+_available", function.node.name)
            if not (frame.certain and (function is None or asks)):
                return
            if fault.there and fault.there.module.owner is place.module.owner:
                place = fault.there
            symbol = function.symbol if function else fault.symbol
            fault = dataclasses.replace(fault, kind="behaviour", symbol=symbol, there=None)
        if fault.kind not in ("raise", "refusal") and fault.provider != place.module.package:
            self.sightings.append(Sighting(frame.unit, fault, place, frame.certain))

    def refer(self, frame: Frame, target: Unit, imports: bool = False) -> None:
        attempts = tuple(frame.attempts)
        while target != frame.unit and self.link(
            Edge(frame.unit, target, frame.muted, frame.doubt > 0, attempts)
        ):
            if not (imports and "." in target.module):
                return
            target = Unit(target.module.rpartition(".")[0])

    def link(self, edge: Edge) -> bool:
        """Says whether the edge is new."""
        if edge in self.outgoing[edge.source]:
            return False
        self.outgoing[edge.source][edge] = None
        self.incoming[edge.target].append(edge)
        return True

    def define(self, frame: Frame, definition: Function | Class) -> None:
        if frame.muted:
            return
        unit = Unit(frame.module.name, definition.qualname)
        holder = Unit(frame.module.name, frame.scope.prefix.rstrip("."))
        if unit not in self.members[holder]:
            self.members[holder].append(unit)
        if isinstance(definition, Function):
            self.functions[unit].append(definition)
            return
        self.classes[unit] = definition
        scope = Scope(frame.module, {}, frame.scope, f"{definition.qualname}.", definition)
        walker = Walker(scope, self, frame.unit)
        walker.doubt, walker.attempts = frame.doubt, frame.attempts
        walker.block(definition.node.body)

    def graft(self, frame: Frame, onto: Class | Module, name: str, function: Function) -> None:
        """A function is assigned to another package's module or class. In a class, it gets a `self`."""
        home, own = onto if isinstance(onto, Module) else onto.module, frame.module.owner
        if frame.muted or home.owner is own or function.module.owner is not own:
            return
        faults = (
            override_faults(onto, name, function)
            if isinstance(onto, Class)
            else replacement_faults(onto, name, function)
        )
        for fault in faults:
            self.sightings.append(Sighting(frame.unit, fault, fault.here or function.place, False))
        if isinstance(onto, Module):
            return
        first = function.node.args.args[:1]
        key = (function.node, onto)
        if first and first[0].arg == "self" and key not in function.module.definitions:
            function.module.definitions[key] = True
            self._walk_function(function, frame.unit, onto)
