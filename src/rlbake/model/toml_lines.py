"""Finds the line of every key and list item in valid TOML, since no parser keeps positions."""

import re
import tomllib
from collections import Counter

Location = tuple[str | int, ...]

_TOKEN = re.compile(
    r'''"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|\#[^\n]*|[\w-]+|[^ \t]''', re.S
)


class _Scanner:
    def __init__(self, text: str) -> None:
        self.lines: dict[Location, int] = {}
        self._line = 1
        self._tokens = (token for token in _TOKEN.findall(text) if not token.startswith("#"))
        self._token = next(self._tokens, "")

    def _take(self) -> str:
        token, self._token = self._token, next(self._tokens, "")
        self._line += token.count("\n")
        return token

    def _skip(self, *tokens: str) -> None:
        while self._token in tokens:
            self._take()

    def _names(self) -> list[str]:
        """The parts of a dotted key, without their quotes."""
        names = []
        while self._token not in ("=", "]"):
            name = self._take()
            names.append(tomllib.loads(f"name = {name}")["name"] if name[0] in "\"'" else name)
            self._skip(".")
        return names

    def _pair(self, location: Location) -> None:
        for name in self._names():
            location = (*location, name)
            self.lines.setdefault(location, self._line)
        self._take()
        self._value(location)

    def _value(self, location: Location) -> None:
        if self._token not in ("[", "{"):
            while self._token not in (",", "]", "}", "\n", ""):
                self._take()
            return
        is_list = self._take() == "["
        self._skip("\n")
        index = 0
        while self._token not in ("]", "}"):
            if is_list:
                self.lines[(*location, index)] = self._line
                self._value((*location, index))
                index += 1
            else:
                self._pair(location)
            self._skip(",", "\n")
        self._take()

    def _header(self, entries: Counter[Location]) -> Location:
        """Read [table] or [[entry]]. `entries` counts the entries of each list so far."""
        self._take()
        is_entry = self._token == "["
        self._skip("[")
        names = self._names()
        location: Location = ()
        for position, name in enumerate(names, 1):
            location = (*location, name)
            self.lines.setdefault(location, self._line)
            if is_entry and position == len(names):
                entries[location] += 1
            if entries[location]:
                location = (*location, entries[location] - 1)
                self.lines.setdefault(location, self._line)
        self._skip("]")
        return location

    def scan(self) -> dict[Location, int]:
        table: Location = ()
        entries: Counter[Location] = Counter()
        self._skip("\n")
        while self._token:
            if self._token == "[":
                table = self._header(entries)
            else:
                self._pair(table)
            self._skip("\n")
        return self.lines


def lines_of(text: str) -> dict[Location, int]:
    """For example {("env",): 3, ("env", "CC"): 4, ("requirements", 0): 1}."""
    return _Scanner(text).scan()
