"""A variant file in the making, and its text."""

import datetime
import os
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Array

from rlbake.adopt.recipe import Dropped
from rlbake.model.variant import FORMAT, Build, Override
from rlbake.resolve.repair import Change

_COMMENT_WIDTH = 104


@dataclass
class Draft:
    name: str
    python: str = ""
    description: str = "An adopted environment"
    extends: str = "_base"
    drop: list[str] = field(default_factory=list)
    as_of: datetime.date = field(default_factory=datetime.date.today)
    cuda: str | None = None
    gpus: tuple[str, ...] = ()
    trainer: str | None = None
    entry: list[str] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    requirements: dict[str, str] = field(default_factory=dict)
    """By package, its line."""
    overrides: dict[str, Override] = field(default_factory=dict)
    sources: dict[str, dict[str, str]] = field(default_factory=dict)
    """Local paths are absolute here."""
    builds: dict[str, Build] = field(default_factory=dict)
    addons: dict[str, dict[str, Any]] = field(default_factory=dict)
    patches: dict[str, str | None] = field(default_factory=dict)
    """By 'package/name', the file's text, or None for one that ships with rlbake."""
    system: list[str] = field(default_factory=list)
    security: bool = False
    env: dict[str, str] = field(default_factory=dict)
    because: dict[str, str] = field(default_factory=dict)
    """By key, such as as-of, how its value was chosen."""
    changed: dict[str, str] = field(default_factory=dict)
    """What was carried over, but not exactly as it was."""
    not_carried: list[Dropped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def explain(self, what: str, why: str) -> None:
        self.changed[what] = f"{self.changed[what]}; {why}" if what in self.changed else why

    def leave_out(self, package: str, why: str) -> None:
        line = self.requirements.pop(package, "")
        self.changed.pop(package, None)
        self.overrides.pop(package, None)
        self.not_carried.append(Dropped(package, why, line))

    def make(self, change: Change) -> None:
        name, reason = change.name, change.reason.removesuffix(".")
        match change.kind:
            case "require":
                self.requirements[name] = change.value
                self.explain(name, f"it is now '{change.value}'. {reason}")
            case "override":
                self.overrides[name] = Override(requirement=change.value, reason=change.reason)
                self.explain(name, f"'{change.value}' is an override. {reason}")
            case "remove":
                self.leave_out(name, reason)
            case "as-of":
                self.as_of = datetime.date.fromisoformat(change.value)
                self.because["as-of"] = change.reason
            case "build-requires" | "build-env":
                self.builds[name] = change.built(self.builds.get(name, Build()))
                self.explain(name, f"its build gets {change.value}. {reason}")

    def text(self, directory: Path | None = None) -> str:
        """The file, with local paths relative to `directory`."""
        document = tomlkit.document()
        settings: dict[str, Any] = {
            "format": FORMAT,
            "extends": self.extends,
            "description": self.description,
            "drop": self.drop,
            "python": self.python,
            "cuda": self.cuda,
            "as-of": self.as_of,
            "gpus": self.gpus,
            "trainer": self.trainer,
            "entry": self.entry,
            "models": self.models,
            "patches": self._listed({name: name for name in self.patches}),
            "requirements": self._listed(self.requirements),
        }
        for key, value in settings.items():
            if value:
                _comment(document, self.because.get(key, ""))
                document[key] = value
        sources = {name: dict(table) for name, table in sorted(self.sources.items())}
        for table in sources.values():
            if directory and "path" in table:
                table["path"] = os.path.relpath(table["path"], directory)
        tables: dict[str, Any] = {
            "overrides": [override.model_dump() for _, override in sorted(self.overrides.items())],
            "sources": sources,
            "builds": {
                name: build.model_dump(by_alias=True, exclude_defaults=True)
                for name, build in self.builds.items()
            },
            "addons": self.addons,
            "system": ({"security": True} if self.security else {})
            | ({"packages": self.system} if self.system else {}),
            "env": self.env,
        }
        document.update({key: table for key, table in tables.items() if table})
        unplaced = {
            what: why
            for what, why in self.changed.items()
            if what not in (*self.requirements, *self.overrides, *self.patches)
        }
        rows = {
            "Changed on the way:": [f"{what}: {why}" for what, why in unplaced.items()],
            "Not carried over:": [f"{describe(each)}: {each.why}" for each in self.not_carried],
        }
        text = tomlkit.dumps(document)
        for title, lines in rows.items():
            if lines:
                text += f"\n# {title}\n" + "".join(f"#   {line}\n" for row in lines for line in _wrapped(row))
        return text

    def _listed(self, lines: Mapping[str, str]) -> Array:
        array = tomlkit.array()
        for name, line in sorted(lines.items()):
            if name not in self.overrides:
                for part in _wrapped(self.changed.get(name, "")):
                    array.add_line(comment=part)
            array.add_line(line)
        if lines:
            array.add_line(indent="")
        return array


def _wrapped(text: str) -> list[str]:
    printable = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.wrap(printable, _COMMENT_WIDTH, break_on_hyphens=False, break_long_words=False)


def _comment(document: tomlkit.TOMLDocument, text: str) -> None:
    for line in _wrapped(text):
        document.add(tomlkit.comment(line))


def describe(dropped: Dropped) -> str:
    if not dropped.text or dropped.text == dropped.what:
        return dropped.what
    return f"{dropped.what} `{textwrap.shorten(dropped.text, 200, placeholder=' ...')}`"
