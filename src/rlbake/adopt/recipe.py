"""What some install instructions ask for, in the order in which they ask for it."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from rlbake.base.errors import redact
from rlbake.doctor.evidence import Source

_SECRET = re.compile(r"(?i)((?<![a-z])(?:login|token|password|secret|api[-_]?key)\b)[ =:]\S.*")


@dataclass(frozen=True)
class Place:
    file: str
    """Relative to the repository. Empty for the one file that the user gave."""
    line: int = 0
    text: str = ""

    def __str__(self) -> str:
        line = f"line {self.line}" if self.line else ""
        return " ".join(filter(None, (self.file, line))) or "the input"


@dataclass(frozen=True)
class Want:
    name: str
    """Empty for a project's directory, until its metadata has been read."""
    place: Place
    specifier: str = ""
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    marker: str = ""
    source: Source | None = None
    role: Literal["install", "constraint", "uninstall"] = "install"
    step: int = 0
    """Which install command asks for it. A later one replaces what an earlier one installed."""
    upgrade: bool = False
    no_deps: bool = False
    guessed: bool = False
    """The input does not give this as its name on the index, as with a conda package."""


@dataclass(frozen=True)
class Dropped:
    what: str
    why: str
    text: str = ""

    @classmethod
    def at(cls, place: Place, why: str) -> "Dropped":
        text = " ".join(place.text.replace("\\\n", " ").split())
        # This text goes into the variant, which is committed.
        return cls(str(place), why, _SECRET.sub(r"\1 ****", redact(text)))


@dataclass
class Recipe:
    start: str
    """The file that it was read from."""
    files: list[str] = field(default_factory=list)
    """That file, and those that it led to."""
    wants: list[Want] = field(default_factory=list)
    python: str = ""
    system: dict[str, Place] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    locked: dict[str, str] = field(default_factory=dict)
    """The versions in a lock file. It lists more packages than one installation gets."""
    patch_files: list[Path] = field(default_factory=list)
    """Diffs that the instructions apply."""
    replaced: dict[str, Path] = field(default_factory=dict)
    """By path under site-packages, the file that the instructions copy there."""
    dropped: list[Dropped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    steps: int = 0

    def next_step(self) -> int:
        self.steps += 1
        return self.steps

    def drop(self, place: Place, why: str) -> None:
        self.dropped.append(Dropped.at(place, why))

    @property
    def installs(self) -> bool:
        """Whether it asks for more than the tools of installing."""
        tools = ("pip", "uv", "setuptools", "wheel")
        return any(want.role == "install" and want.name not in tools for want in self.wants)
