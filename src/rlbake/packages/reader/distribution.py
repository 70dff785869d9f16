"""One package's files, as they would lie under site-packages."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

_SMALL = 3_000_000
# Most packages are searched once or twice, and all their text would take hundreds of megabytes.
_SEARCHES_BEFORE_KEEPING = 2
_EXTENSION = re.compile(r"(?:^|/)\w+(?:\.cpython-[\w-]+|\.abi3)?\.so$")
_SETS_NO_LIMIT = re.compile(r"""[\w.-]+|[^;]*; *extra *== *["'][\w.-]+["']""")
_LIBRARY = re.compile(r"\.so(\.\d+)*$")


class UnreadableError(Exception):
    """An archive, or one member of it, is damaged or of no known shape."""


def _parsed(lines: list[str], damaged: dict[str, str]) -> list[Requirement]:
    found = []
    for line in lines:
        try:
            found.append(Requirement(line))
        except InvalidRequirement:
            damaged["METADATA"] = f"'{line}' is not a requirement"
    return found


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
    """The CRC-32 of each path."""
    metadata: bytes = b""
    sha256: str | None = None
    fingerprint: str = ""
    """A hash of its files' names and checksums, against which every read is verified.

    Results are kept under this, since a file that is read by ranges is never compared with `sha256`.
    """
    remote: bool = False
    complete: bool = True
    """False for source code, from which a build may generate further modules."""
    generated: frozenset[str] = frozenset()
    """For source code, what its build files say of such modules: top-level names, and '.name' for others."""
    neighbours: frozenset[str] = frozenset()
    """For a repository, those of `top_levels` that its package imports and that a build may not install."""
    damaged: dict[str, str] = field(default_factory=dict)
    unreadable: bool = False
    """Whether `source` has met a damaged file."""
    _searches: int = 0
    _sources: dict[str, bytes] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()

    def has_module(self, name: str) -> bool:
        stem = name.replace(".", "/")
        return f"{stem}.py" in self.sizes or f"{stem}/__init__.py" in self.sizes

    def may_generate(self, module: str) -> bool:
        """Whether building it may make this module."""
        if self.complete:
            return False
        if "." in module:
            return f".{module.rpartition('.')[2]}" in self.generated
        return module in self.generated

    @functools.cached_property
    def source_size(self) -> int:
        return sum(self.sizes[path] for path in self.python_files)

    @property
    def is_small(self) -> bool:
        return self.source_size <= _SMALL

    @functools.cached_property
    def extensions(self) -> list[str]:
        """The libraries that `import` can find."""
        return [path for path in self.libraries if _EXTENSION.search(path)]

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

    @functools.cached_property
    def bundled(self) -> set[str]:
        """The import names of the packages that are installed in a directory inside it."""
        records = (path for path in self.sizes if path.endswith(".dist-info/METADATA"))
        sites = {path.rsplit("/", 2)[0] + "/" for path in records if path.count("/") > 1}
        inside = (path.removeprefix(site) for site in sites for path in self.sizes if path.startswith(site))
        return {path.partition("/")[0].partition(".")[0] for path in inside}

    @property
    def import_name(self) -> str:
        own = self.name.replace("-", "_")
        public = [name for name in self.top_levels if not (name.startswith("_") or name in self.neighbours)]
        return own if own in public or not public else public[0]

    @functools.cached_property
    def _declared(self) -> list[str]:
        # The description, which follows the first blank line, can be a hundred times the rest.
        return parse_email(self.metadata.partition(b"\n\n")[0])[0].get("requires_dist", [])

    @functools.cached_property
    def required_names(self) -> set[str]:
        """Of the packages that it declares, under any marker."""
        return {canonicalize_name(re.split(r"[^\w.-]", line)[0]) for line in self._declared}

    @functools.cached_property
    def requirements(self) -> list[Requirement]:
        return _parsed(self._declared, {})

    @property
    def limits(self) -> list[Requirement]:
        """The requirements that may rule a release out. Most lines cannot, and they are slow to parse."""
        return _parsed([line for line in self._declared if not _SETS_NO_LIMIT.fullmatch(line)], self.damaged)

    def source(self, path: str) -> bytes:
        """A Python file's bytes. A damaged one is empty, and is noted in `damaged`."""
        if path in self._sources:
            return self._sources[path]
        try:
            return self.read(path)
        except UnreadableError as error:
            self.damaged[path], self.unreadable = str(error), True
            return b""

    def forget_sources(self) -> None:
        self._sources.clear()

    def mentioning(self, word: str) -> Iterator[str]:
        """The Python files whose text holds `word`."""
        self._searches += 1
        if self._searches > _SEARCHES_BEFORE_KEEPING and not self._sources:
            self._sources = {path: self.source(path) for path in self.python_files}
        needle = word.encode()
        return (path for path in self.python_files if needle in self.source(path))

    def stamp(self, path: str) -> tuple[int, int] | None:
        """It changes whenever the file does."""
        return (self.sizes[path], self.checksums[path]) if path in self.sizes else None

    def pins(self, other: "Distribution") -> bool:
        """Whether it asks for exactly that release."""
        pin = re.compile(rf"([\w.-]+)(?:\[.*\])? *\(?== *{re.escape(other.version)}\)? *(?:;|$)")
        found = map(pin.match, self._declared) if other.name in self.required_names else ()
        return any(match and canonicalize_name(match[1]) == other.name for match in found)
