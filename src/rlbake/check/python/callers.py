"""Looks for the guard that a fault may have further out: around the call, or around the import."""

import re
from collections.abc import Collection

from rlbake.check.python.expressions import METHOD
from rlbake.check.python.faults import Fault
from rlbake.check.python.survey import Edge, Survey
from rlbake.check.python.values import Unit

_NOT_FOR_USERS = re.compile(
    r"(?:^|\.)(?:third_?party\w*|_[a-z]\w*|vendor(?:ed)?|tests?|examples?|test_\w+|conftest)(?:\.|$)"
)
# A name that is written in more files than this is surely used somewhere.
MOST_REFERRERS = 30


class Callers:
    def __init__(self, survey: Survey, entries: Collection[str]) -> None:
        self._survey, self._entries = survey, entries
        self._references: dict[Unit, list[Edge] | None] = {}

    def can_meet(self, unit: Unit, fault: Fault) -> bool:
        """False if every way to `unit` within its package is dead, gated or guarded against `fault`."""
        module = Unit(unit.module)
        if not self._open(module, fault if unit == module else _NOTHING):
            return False
        if unit == module:
            return True
        holder = Unit(unit.module, unit.name.rpartition(".")[0])
        return self._open(unit, fault) and (not holder.name or self._open(holder, _NOTHING))

    def _open(self, start: Unit, fault: Fault) -> bool:
        seen, barred = {start}, False
        for unit in (waiting := [start]):
            edges = self._referrers(unit)
            if not edges:
                public = unit.module in self._entries or not _NOT_FOR_USERS.search(unit.module)
                if public and (not unit.name or unit == start or self._open_module(unit, seen)):
                    return True
                barred = True
            for edge in edges or ():
                if edge.muted or edge.catches(fault, broadly=unit == start or not unit.name):
                    barred = True
                elif edge.source not in seen:
                    seen.add(edge.source)
                    waiting.append(edge.source)
        return not barred

    def _open_module(self, unit: Unit, seen: set[Unit]) -> bool:
        """For a function that nothing names: whether its module is imported anywhere but behind gates."""
        module = Unit(unit.module)
        edges = self._referrers(module)
        return module not in seen and (not edges or any(not edge.muted for edge in edges))

    def _referrers(self, unit: Unit) -> list[Edge] | None:
        """The package's own references to `unit`. None if it is an entry point, or is used all over."""
        if unit not in self._references:
            self._references[unit] = self._find_referrers(unit)
        return self._references[unit]

    def _find_referrers(self, unit: Unit) -> list[Edge] | None:
        survey = self._survey
        module = survey.program.module(unit.module)
        word = (unit.name or unit.module).rpartition(".")[2]
        if not (module and module.owner) or not (unit.name or "." in unit.module):
            return None
        if not unit.name and unit.module in self._entries:
            return None
        users = survey.program.mentioning(module.owner, word)
        if len(users) > MOST_REFERRERS:
            users = [user for user in users if _names(user.text, word, unit)]
            if len(users) > MOST_REFERRERS:
                return None
        for user in users:
            survey.walk_module(user.name, lambda function: word in function.text)
        is_method = "." in unit.name and unit not in survey.classes
        edges = [
            *survey.incoming.get(unit, ()),
            *(survey.incoming.get(Unit(METHOD, word), ()) if is_method else ()),
        ]
        inside = f"{unit.module}."
        return [
            edge
            for edge in edges
            if (source := survey.program.module(edge.source.module)) and source.owner is module.owner
            if edge.source != unit and (unit.name or not f"{edge.source.module}.".startswith(inside))
        ]


_NOTHING = Fault("raise", "", "")


def _names(text: str, word: str, unit: Unit) -> bool:
    if unit.name:
        return bool(re.search(rf"{word}\b(?<!\w{word})", text))
    parent = unit.module.split(".")[-2]
    leads = (f"{parent}.{word}", f" .{word} ", f"..{word} ", f"{parent} import {word}", f". import {word}")
    return any(lead in text for lead in leads) or f"{parent} import (" in text
