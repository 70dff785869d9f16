"""A variant file in the making, and its text."""

import datetime
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from rlbake.model.variant import FORMAT


@dataclass
class Draft:
    name: str
    python: str
    as_of: datetime.date = field(default_factory=datetime.date.today)
    as_of_reason: str = ""
    cuda: str | None = None
    gpus: tuple[str, ...] = ()
    requirements: dict[str, str] = field(default_factory=dict)
    """By package, its line."""
    pins: dict[str, str] = field(default_factory=dict)
    """The exact versions among the requirements that come from the index."""
    constraints: dict[str, str] = field(default_factory=dict)
    overrides: dict[str, str] = field(default_factory=dict)
    """By package, the reason why its pin overrules what other packages declare."""
    sources: dict[str, dict[str, str]] = field(default_factory=dict)
    addons: dict[str, dict[str, Any]] = field(default_factory=dict)
    patches: dict[str, str] = field(default_factory=dict)
    """By 'package/name', the file's text."""
    changed: dict[str, str] = field(default_factory=dict)
    """What was carried over, but not exactly as it was."""
    not_carried: dict[str, str] = field(default_factory=dict)

    def drop(self, package: str, why: str) -> None:
        self.requirements.pop(package, None)
        self.pins.pop(package, None)
        self.changed.pop(package, None)
        self.not_carried[package] = why

    def text(self) -> str:
        return "\n".join(self._lines()) + "\n"

    def _lines(self) -> Iterator[str]:
        yield f"format = {FORMAT}"
        yield f"extends = {_value('_cuda' if self.cuda else '_base')}"
        yield 'description = "An adopted environment"'
        yield f"python = {_value(self.python)}"
        if self.cuda:
            yield f"cuda = {_value(self.cuda)}"
        if self.as_of_reason:
            yield f"# {self.as_of_reason}"
        yield f"as-of = {self.as_of}"
        for key, values in (("gpus", self.gpus), ("patches", tuple(self.patches))):
            if values:
                yield f"{key} = {_value(values)}"
        if self.cuda:
            yield '# models = ["qwen2_5_vl"]  # The families that `check` and `smoke` should test.'
        yield "requirements = ["
        yield from (f"    {_value(line)}," for _, line in sorted(self.requirements.items()))
        yield "]"
        for package, reason in sorted(self.overrides.items()):
            yield from ("", "[[overrides]]", f"requirement = {_value(self.requirements[package])}")
            yield f"reason = {_value(reason)}"
        for kind, tables in (("sources", self.sources), ("addons", self.addons)):
            for package, table in sorted(tables.items()):
                yield from ("", f"[{kind}.{_key(package)}]")
                yield from (f"{_key(key)} = {_value(value)}" for key, value in table.items())
        if self.not_carried:
            yield from ("", "# Not carried over:")
            for why, things in grouped(self.not_carried).items():
                yield " ".join(f"#   {', '.join(things)}: {why}".splitlines())


def grouped(reasons: Mapping[str, str]) -> dict[str, list[str]]:
    """By reason, the things that have it."""
    groups: dict[str, list[str]] = {}
    for thing, why in reasons.items():
        groups.setdefault(why, []).append(thing)
    return groups


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_key(key)} = {_value(item)}" for key, item in value.items()) + " }"
    # JSON's strings, booleans and lists of them are also TOML's.
    return json.dumps(value, ensure_ascii=False)
