"""Reads variant files: decodes, validates with file and line, and merges along `extends`."""

import datetime
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlbake.base.errors import InputError, did_you_mean
from rlbake.model.toml_file import TomlFile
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


MAX_CHAIN = 64


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _read(path: Path) -> TomlFile:
    file = TomlFile.read(path, FORMAT)
    parsed = file.validate(VariantFile, "`rlbake schema` describes every key.")
    return TomlFile(path, file.text, parsed.model_dump(by_alias=True, exclude_unset=True))


def _lineage(path: Path, find: Finder, files: dict[Path, TomlFile], below: tuple[Path, ...] = ()) -> None:
    """Add the file to `files`, after all that it extends. Each file is read once."""
    if path in below:
        circle = " -> ".join(step.stem for step in (*below, path))
        raise InputError(f"{below[-1]}: 'extends' goes in a circle: {circle}", "Remove one of these links.")
    if len(below) >= MAX_CHAIN:
        raise InputError(
            f"{below[0]}: 'extends' makes too long a chain: the limit is {MAX_CHAIN} files.",
            "Merge some of the parts.",
        )
    file = _read(path)
    for name in file.data.get("extends", ()):
        try:
            parent = find(name, path)
        except InputError as error:
            raise InputError(
                f"{path}:{file.line('extends')}: 'extends': {error.message}", error.hint
            ) from None
        if parent not in files:
            _lineage(parent, find, files, (*below, path))
    files[path] = file


def _item_lines(file: TomlFile, key: Key, value: Any) -> dict[str, int]:
    """The line of each item of a named list or table."""
    if key in _NAMED_LISTS:
        # An override is a table. For other items, `line` passes over the last part.
        numbered = reversed(list(enumerate(value)))
        return {_NAMED_LISTS[key](item): file.line(*key, index, "requirement") for index, item in numbered}
    # A package's name may be spelt in several ways, and `value` has the normal one.
    spelt = {_normal(str(place[-1])): line for place, line in file.lines.items() if place[:-1] == key}
    return {name: file.lines.get((*key, name)) or spelt[_normal(name)] for name in value}


class _Merger:
    def __init__(self) -> None:
        self.values: dict[Key, Any] = {}
        self.named: dict[Key, dict[str, Any]] = {key: {} for key in (*_NAMED_LISTS, *_NAMED_TABLES)}
        self.origins: dict[Key, tuple[Path, int]] = {}

    def add(self, file: TomlFile) -> None:
        for name in _NOT_INHERITED:
            self.values.pop((name,), None)
        for name in file.data.get("drop", ()):
            self._drop(file, name)
        entries: dict[Key, Any] = {(key,): value for key, value in file.data.items() if key != "system"}
        entries |= {("system", key): value for key, value in file.data.get("system", {}).items()}
        for key, value in entries.items():
            self.origins[key] = (file.path, file.line(*key))
            if key in self.named:
                self.named[key] |= self._by_name(key, value)
                for name, line in _item_lines(file, key, value).items():
                    self.origins[(*key, name)] = (file.path, line)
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

    def _drop(self, file: TomlFile, name: str) -> None:
        spellings = (name, _normal(name))
        held = [(items, word) for items in self.named.values() for word in spellings if word in items]
        if not held:
            line = file.line("drop", file.data["drop"].index(name))
            raise InputError(
                f"{file.path}:{line}: 'drop': nothing called '{name}' is inherited.",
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
    files: dict[Path, TomlFile] = {}
    _lineage(path, find, files)
    merger = _Merger()
    for file in files.values():
        merger.add(file)
    data = merger.data()
    for key, example in (("python", '"3.12"'), ("as-of", datetime.date.today().isoformat())):
        if not data.get(key):
            raise InputError(
                f"{path}: '{key}' is set neither here nor in a file that this one extends.",
                f"Add `{key} = {example}`.",
            )
    paths = tuple(files)
    variant = Variant.model_validate(data | {"name": path.stem, "files": paths, "origins": merger.origins})
    for key in ("toolchain", "driver"):
        if getattr(variant, key) and not variant.cuda:
            raise InputError(f"{variant.where(key)}: '{key}' needs 'cuda'.", 'Add `cuda = "12.8"`.')
    return variant
