"""Reads variant files: decodes, validates with file and line, and merges along `extends`."""

import datetime
import re
import tomllib
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from rlbake.base.errors import InputError, did_you_mean
from rlbake.base.files import read_text
from rlbake.model.variant import FORMAT, Variant, VariantFile, requirement_name

Key = tuple[str, ...]
# Given a name and the file that asks for it, the file that is meant.
Finder = Callable[[str, Path], Path]

# Lists whose items replace inherited items of the same name. Other lists grow.
_NAMED_LISTS: dict[Key, Callable[[Any], str]] = {
    ("requirements",): requirement_name,
    ("overrides",): lambda override: requirement_name(override["requirement"]),
    ("toolchain",): lambda spec: re.split(r"[ =<>!]", spec)[0],
    ("patches",): str,
    ("system", "packages"): str,
}
_NAMED_TABLES: tuple[Key, ...] = (("sources",), ("builds",), ("addons",), ("env",))
_NOT_INHERITED = ("description", "aliases", "extends", "drop")


@dataclass(frozen=True)
class _File:
    path: Path
    text: str
    data: dict[str, Any]

    def line(self, *key: object) -> int:
        """Where the words of `key` last appear in order. tomllib keeps no positions."""
        code = re.sub(r"(?m)^\s*?#.*$", lambda comment: "\n" * comment[0].count("\n"), self.text)
        position = 0
        for word in key:
            if isinstance(word, str):
                spelled = "[-_.]+".join(map(re.escape, re.split(r"[-_.]+", word)))
                pattern = rf"""(?:^[ \t]*|[\["'.]|[{{,][ \t]*)({spelled})(?![\w-])"""
                if found := re.compile(pattern, re.I | re.M).search(code, position):
                    position = found.start(1)
        return code.count("\n", 0, position) + 1


def _keys_at(location: tuple[int | str, ...]) -> list[str]:
    """The keys that the table at `location` may hold."""

    def model_in(annotation: Any) -> type[BaseModel] | None:
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            return annotation
        return next(filter(None, map(model_in, typing.get_args(annotation))), None)

    model: type[BaseModel] = VariantFile
    for part in location:
        fields = {field.alias: field for field in model.model_fields.values()}
        if isinstance(part, str) and part in fields:
            model = model_in(fields[part].annotation) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def _problems(file: _File, error: ValidationError) -> Iterator[str]:
    for problem in error.errors():
        location = tuple(part for part in problem["loc"] if part != "[key]")
        key = ".".join(part for part in location if isinstance(part, str))
        value = problem["input"]
        where = f"{file.path}:{file.line(*location, value if isinstance(location[-1], int) else None)}"
        if problem["type"] == "extra_forbidden":
            known = _keys_at(location[:-1])
            advice = did_you_mean(str(location[-1]), known)
            if location[-1] in _keys_at(()):
                advice = "It belongs above the first [table]."
            yield f"{where}: unknown key '{key}'. {advice or 'The keys here are: ' + ', '.join(known)}"
        elif problem["type"] == "missing":
            yield f"{where}: '{key}' is missing"
        elif problem["type"] == "string_type":
            yield f"{where}: '{key}' must be text in quotes, not {value!r}"
        elif problem["type"] == "tuple_type":
            yield f"{where}: '{key}' must be a list in [brackets]"
        else:
            yield f"{where}: '{key}': {problem['msg'].removeprefix('Value error, ')}"


def _read(path: Path) -> _File:
    text = read_text(path)
    try:
        file = _File(path, text, tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}", "Correct that line.") from None
    if isinstance(version := file.data.get("format"), int) and version > FORMAT:
        raise InputError(f"{path} has format {version}; this rlbake reads up to {FORMAT}.", "Upgrade rlbake.")
    try:
        parsed = VariantFile.model_validate(file.data)
    except ValidationError as error:
        raise InputError("\n".join(_problems(file, error)), "docs/variants.md lists every key.") from None
    return _File(path, text, parsed.model_dump(by_alias=True, exclude_unset=True))


def _lineage(path: Path, find: Finder, below: tuple[Path, ...] = ()) -> list[_File]:
    if path in below:
        circle = " -> ".join(step.stem for step in (*below, path))
        raise InputError(f"{below[-1]}: 'extends' goes in a circle: {circle}", "Remove one of these links.")
    file = _read(path)
    files: dict[Path, _File] = {}
    for name in file.data.get("extends", ()):
        try:
            parent = find(name, path)
        except InputError as error:
            raise InputError(
                f"{path}:{file.line('extends')}: 'extends': {error.message}", error.hint
            ) from None
        for ancestor in _lineage(parent, find, (*below, path)):
            files.setdefault(ancestor.path, ancestor)
    return [*files.values(), file]


class _Merger:
    def __init__(self) -> None:
        self.values: dict[Key, Any] = {}
        self.named: dict[Key, dict[str, Any]] = {key: {} for key in (*_NAMED_LISTS, *_NAMED_TABLES)}
        self.origins: dict[Key, tuple[Path, int]] = {}

    def add(self, file: _File) -> None:
        for name in _NOT_INHERITED:
            self.values.pop((name,), None)
        for name in file.data.get("drop", ()):
            self._drop(file, name)
        entries: dict[Key, Any] = {(key,): value for key, value in file.data.items() if key != "system"}
        entries |= {("system", key): value for key, value in file.data.get("system", {}).items()}
        for key, value in entries.items():
            self.origins[key] = (file.path, file.line(*key))
            if key in self.named:
                for name, item in self._by_name(key, value).items():
                    self.named[key][name] = item
                    self.origins[(*key, name)] = (file.path, file.line(*key, name))
            elif key in (("steps",), ("accept",)):
                self.values[key] = (*self.values.get(key, ()), *value)
            else:
                self.values[key] = value

    @staticmethod
    def _by_name(key: Key, value: Any) -> dict[str, Any]:
        if key in _NAMED_TABLES:
            return dict(value)
        # One file may state a package twice (a range, and extras): all its lines count.
        groups: dict[str, Any] = {}
        for item in value:
            group = groups.setdefault(_NAMED_LISTS[key](item), [])
            if item not in group:
                group.append(item)
        return groups

    def _drop(self, file: _File, name: str) -> None:
        spellings = (name, re.sub(r"[-_.]+", "-", name).lower())
        held = [(items, word) for items in self.named.values() for word in spellings if word in items]
        if not held:
            raise InputError(
                f"{file.path}:{file.line('drop', name)}: 'drop': nothing called '{name}' is inherited.",
                did_you_mean(name, (word for items in self.named.values() for word in items))
                or "Remove it from 'drop'.",
            )
        for items, word in held:
            items.pop(word, None)

    def data(self) -> dict[str, Any]:
        flat = dict(self.values)
        for key, items in self.named.items():
            flat[key] = (
                items if key in _NAMED_TABLES else [item for group in items.values() for item in group]
            )
        data = {key[0]: value for key, value in flat.items() if len(key) == 1}
        return data | {"system": {key[1]: value for key, value in flat.items() if len(key) == 2}}


def load(path: Path, find: Finder) -> Variant:
    """The variant in `path`, merged with everything that it extends."""
    files = _lineage(path, find)
    merger = _Merger()
    for file in files:
        merger.add(file)
    data = merger.data()
    for key, example in (("python", '"3.12"'), ("as-of", datetime.date.today().isoformat())):
        if not data.get(key):
            raise InputError(
                f"{path}: '{key}' is set neither here nor in a file that this one extends.",
                f"Add `{key} = {example}`.",
            )
    paths = tuple(file.path for file in files)
    variant = Variant.model_validate(data | {"name": path.stem, "files": paths, "origins": merger.origins})
    if variant.toolchain and not variant.cuda:
        raise InputError(f"{variant.where('toolchain')}: 'toolchain' needs 'cuda'.", 'Add `cuda = "12.8"`.')
    return variant
