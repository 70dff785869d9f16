"""One package's files, as they would lie under site-packages."""

import email.parser
import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

_DEFINITION = re.compile(rb"def (\w+)\(")
_LIBRARY = re.compile(r"\.so(\.\d+)*$")


class UnreadableError(Exception):
    """An archive, or one member of it, is damaged or of no known shape."""


@dataclass(eq=False)
class Distribution:
    name: str
    version: str
    sizes: Mapping[str, int]
    """Each installed path, with its size."""
    read: Callable[[str], bytes]
    stream: Callable[[str], Iterator[bytes]] | None = None
    """Reads a binary in chunks. None when the binaries that will be installed are not these files."""
    checksums: Mapping[str, int] = field(default_factory=dict)
    """The CRC-32 of each path that can be streamed."""
    metadata: bytes = b""
    sha256: str | None = None
    remote: bool = False
    complete: bool = True
    """False for source code, from which a build may generate further modules."""
    damaged: dict[str, str] = field(default_factory=dict)
    _lines: dict[str, set[bytes]] = field(default_factory=dict)
    _sources: dict[str, bytes] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @functools.cached_property
    def python_files(self) -> list[str]:
        return sorted(path for path in self.sizes if path.endswith(".py"))

    @functools.cached_property
    def libraries(self) -> list[str]:
        return sorted(path for path in self.sizes if ".so" in path and _LIBRARY.search(path))

    @functools.cached_property
    def top_levels(self) -> list[str]:
        """The names that it can be imported by."""
        names = {path.partition("/")[0].partition(".")[0] for path in (*self.python_files, *self.libraries)}
        return sorted(filter(str.isidentifier, names))

    @property
    def import_name(self) -> str:
        own = self.name.replace("-", "_")
        public = [name for name in self.top_levels if not name.startswith("_")]
        return own if own in public or not public else public[0]

    @functools.cached_property
    def requirements(self) -> list[Requirement]:
        found = []
        for line in email.parser.BytesHeaderParser().parsebytes(self.metadata).get_all("Requires-Dist", ()):
            try:
                found.append(Requirement(str(line)))
            except InvalidRequirement:
                self.damaged["METADATA"] = f"'{line}' is not a requirement"
        return found

    def source(self, path: str) -> bytes:
        """A Python file's bytes. A damaged one is empty, and is noted in `damaged`."""
        if path not in self._sources:
            try:
                self._sources[path] = self.read(path)
            except UnreadableError as error:
                self.damaged[path] = str(error)
                self._sources[path] = b""
        return self._sources[path]

    def forget_sources(self) -> None:
        self._sources.clear()
        self._lines.clear()

    def mentioning(self, word: str) -> Iterator[str]:
        """The Python files whose text holds `word`."""
        needle = word.encode()
        return (path for path in self.python_files if needle in self.source(path))

    def writes(self, word: str, pattern: str) -> bool:
        """Whether a line of its Python matches `pattern`, in which {} stands for `word`."""
        if word not in self._lines:
            texts = map(self.source, self.mentioning(word))
            self._lines[word] = {line for text in texts for line in _lines_with(text, word.encode())}
        lines = self._lines[word]
        return bool(lines) and any(map(re.compile(pattern.replace("{}", word).encode()).search, lines))

    @functools.cached_property
    def definitions(self) -> Counter[str]:
        """How many functions and methods have each name."""
        names = (name for path in self.python_files for name in _DEFINITION.findall(self.source(path)))
        return Counter(map(bytes.decode, names))

    def pins(self, other: "Distribution") -> bool:
        """Whether it asks for exactly that release."""
        exact = (r.name for r in self.requirements if str(r.specifier) == f"=={other.version}")
        return any(canonicalize_name(name) == other.name for name in exact)


def _lines_with(text: bytes, needle: bytes) -> Iterator[bytes]:
    at = text.find(needle)
    while at >= 0:
        end = text.find(b"\n", at)
        end = len(text) if end < 0 else end
        line = text[text.rfind(b"\n", 0, at) + 1 : end]
        if not line.lstrip().startswith(b"#"):
            yield line
        at = text.find(needle, end)
