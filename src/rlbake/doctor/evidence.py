"""What a paste or a live environment says, before anything is concluded from it.

Every collection here has a ceiling, so that a log of any length is read in bounded memory.
"""

import enum
import re
from dataclasses import dataclass, field
from typing import Literal

MAX_PACKAGES = 5000
MAX_PER_NAME = 8
MAX_FAILURES = 64
MAX_NOTES = 200
MAX_TEXT = 600

HostFact = Literal["python", "cuda", "toolkit", "driver", "gpu", "capability", "glibc"]


class Weight(enum.IntEnum):
    """How far a mention is believed. A hint counts only where nothing else speaks of that package."""

    HINT = 0
    STATED = 1
    LISTED = 2


@dataclass(frozen=True)
class Source:
    """Where a package came from, if not from an index. It can hold a host or a user name: never print it."""

    kind: Literal["url", "git", "path"]
    location: str
    revision: str = ""
    subdirectory: str = ""
    sha256: str = ""
    editable: bool = False


@dataclass(frozen=True)
class Mention:
    """One statement about one package: it has this version, it is absent, or it is merely there."""

    name: str
    shape: str
    version: str | None = None
    absent: bool = False
    weight: Weight = Weight.LISTED
    specifier: str = ""
    extras: tuple[str, ...] = ()
    marker: str = ""
    build: str = ""
    source: Source | None = None
    constraint: bool = False
    line: int = field(default=0, compare=False)

    @property
    def described(self) -> str:
        return f"{self.version or 'absent'} ({self.shape}{f', line {self.line}' if self.line else ''})"


@dataclass(frozen=True)
class Frame:
    """A traceback frame. `path` starts at the import package, and is empty for the user's own code."""

    path: str
    line: int
    function: str = ""
    text: str = ""
    checkout: bool = False
    place: tuple[str, ...] = field(default=(), compare=False)
    """The innermost directories and the name of a file that is not installed. Never print them."""

    @property
    def directories(self) -> tuple[str, ...]:
        return self.place[:-1]

    @property
    def is_a_models_own(self) -> bool:
        """transformers copies the code of a model's repository into a directory of this name."""
        return "transformers_modules" in self.directories

    @property
    def is_pythons_own(self) -> bool:
        return not self.path and bool(re.search(r"(?:^|/)lib(?:64)?/python3\.\d+/", "/".join(self.place)))

    @property
    def top_level(self) -> str:
        return self.path.partition("/")[0].removesuffix(".py")

    @property
    def module(self) -> str:
        """It tells the package where several share a top level, as in google.protobuf."""
        return self.path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


@dataclass
class Failure:
    """One exception of a chain. `message` and `detail` are the paste's own words: never print them."""

    type: str
    message: str
    line: int
    frames: tuple[Frame, ...] = ()
    detail: list[str] = field(default_factory=list)
    before: str = ""
    """With no frames, the line above. It is often the code that failed, quoted without its frame."""
    survived: bool = False
    """It was printed as a warning, or with words that say that the program goes on."""
    followed: bool = False
    """The process that printed it later logged its progress."""

    @property
    def headline(self) -> str:
        return f"{self.type}: {self.message}" if self.type else self.message

    @property
    def code(self) -> str:
        """The line of code that failed, as far as the input shows it."""
        return self.frames[-1].text if self.frames else self.before

    @property
    def text(self) -> str:
        return " ".join([self.headline, *self.detail])


@dataclass
class Evidence:
    mentions: dict[str, list[Mention]] = field(default_factory=dict)
    host: dict[HostFact, dict[str, Weight]] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    # The frames of tracebacks that stop before their exception, where the input shows an error elsewhere.
    cut_frames: list[Frame] = field(default_factory=list)
    # Lines that are no exception and yet show a failure: a program's, and a person's own words.
    logged: list[Failure] = field(default_factory=list)
    complaints: list[Failure] = field(default_factory=list)
    # The first line that says something which was not understood, and the first that no tool's report has.
    unread: Failure | None = None
    unread_sentence: Failure | None = None
    # Distinct lines outside listings and tracebacks, each with its number. Never print them.
    text: dict[str, int] = field(default_factory=dict)
    models: list[str] = field(default_factory=list)
    engines: list[str] = field(default_factory=list)
    shapes: list[str] = field(default_factory=list)
    # What cannot become a Python requirement, with the reason.
    leftovers: dict[str, str] = field(default_factory=dict)
    # Lines such as `-e .`, which say where a package is and not what it is called.
    unnamed: list[tuple[int, Source]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # A live environment lists everything, so what it does not name is absent.
    complete: bool = False
    # A frame's path begins with a drive.
    on_windows: bool = False
    # A frame's path is in a home directory or a Python of macOS.
    on_macos: bool = False
    # A frame's path is one that only Linux has.
    on_linux: bool = False
    # A shell's prompt begins with the name of an active environment.
    activated: bool = False
    # The number of the line being read.
    line: int = 0
    # Counts every statement made, new or not.
    statements: int = 0

    def mention(self, mention: Mention) -> None:
        self.saw(mention.shape)
        if mention.name not in self.mentions and len(self.mentions) >= MAX_PACKAGES:
            self.note(f"Only the first {MAX_PACKAGES} packages were read.")
            return
        earlier = self.mentions.setdefault(mention.name, [])
        # Counted by weight, so that a log's chatter cannot crowd out a listing.
        peers = sum(other.weight == mention.weight for other in earlier)
        if mention not in earlier and peers < MAX_PER_NAME:
            earlier.append(mention)

    def forget(self, name: str, shape: str, since_line: int = 0) -> None:
        """An install log is a history: what it says later replaces what it said before."""
        if earlier := self.mentions.get(name):
            self.mentions[name] = [m for m in earlier if m.shape != shape or m.line < since_line]

    def fact(self, key: HostFact, value: str, weight: Weight = Weight.LISTED) -> None:
        self.statements += 1
        # conda's `python=3` chooses nothing.
        if key == "python" and not re.match(r"3\.\d", value):
            return
        values = self.host.setdefault(key, {})
        if value in values or sum(other == weight for other in values.values()) < MAX_PER_NAME:
            values[value] = max(weight, values.get(value, weight))

    def failed(self, failure: Failure) -> None:
        _keep(self.failures, failure)

    def heard(self, line: str, *, logged: bool, complaint: bool) -> None:
        """Keep a line of other text. As with failures, the middle of a long input is what goes."""
        if line in self.text:
            return
        if logged or complaint:
            _keep(self.logged if logged else self.complaints, Failure("", line, self.line))
        if len(self.text) >= 2 * MAX_TEXT:
            lines, half = list(self.text.items()), MAX_TEXT // 2
            signs = {failure.message: failure.line for failure in (*self.logged, *self.complaints)}
            self.text = dict(lines[:half]) | signs | dict(lines[-half:])
        self.text[line] = self.line

    def passed_over(self, line: str, *, sentence: bool) -> None:
        self.unread = self.unread or Failure("", line, self.line)
        if sentence and self.unread_sentence is None:
            self.unread_sentence = Failure("", line, self.line)

    def saw(self, shape: str) -> None:
        self.statements += 1
        _add(self.shapes, shape)

    def model(self, family: str) -> None:
        self.statements += 1
        _add(self.models, family)

    def engine(self, name: str) -> None:
        _add(self.engines, name)

    def note(self, text: str) -> None:
        _add(self.notes, text)

    def leftover(self, what: str, why: str) -> None:
        if len(self.leftovers) < MAX_PACKAGES:
            self.leftovers.setdefault(what, why)

    @property
    def empty(self) -> bool:
        """Whether there is nothing to diagnose. A package's name alone is nothing."""
        versions = any(mention.version for mentions in self.mentions.values() for mention in mentions)
        said = self.failures or self.logged or self.complaints or self.unread
        return not (said or versions or self.complete)


def _keep(failures: list[Failure], failure: Failure) -> None:
    """Keep the first half and the latest half: a long log has its cause near one end."""
    if len(failures) >= MAX_FAILURES:
        del failures[MAX_FAILURES // 2]
    failures.append(failure)


def _add(items: list[str], item: str) -> None:
    if item not in items and len(items) < MAX_NOTES:
        items.append(item)
