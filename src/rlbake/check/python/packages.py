"""A package as the analysis sees it. Whatever is asked of it is noted (see reads.py)."""

import functools
import re
from collections.abc import Mapping

from packaging.requirements import Requirement

from rlbake.check import tables
from rlbake.check.python import reads
from rlbake.check.python.searches import Searches
from rlbake.packages.reader.distribution import Distribution
from rlbake.store import Store

# A line that puts a module into `sys.modules`, with {} for its name.
ALIASES = r"modules(?:\[[\"']{}[\"']\] *=[^=]|\.setdefault\([\"']{}[\"'])"


def labelled(message: str, packages: "Mapping[str, Package]") -> str:
    """The message with each package's version after its name."""
    return "".join(str(packages[part].wheel) if part in packages else part for part in message.split("\0"))


class Package:
    def __init__(self, wheel: Distribution, store: Store, in_parts: bool) -> None:
        self.wheel, self._store = wheel, store
        """For code that is not part of a saved answer, or that notes what it reads."""
        self.name = wheel.name
        # A new release of a foundation changes too much for its thousands of files to be worth a bit each.
        self.by_file = wheel.name not in tables.foundations()
        self.in_parts = in_parts
        """Whether each definition in its files is a fact of its own."""

    def bit(self, *fact: str) -> int:
        """Of a fact about a part of this package."""
        return reads.bit(fact if self.by_file else ("package", self.name))

    def note_whole(self) -> None:
        reads.note("package", self.name)

    def __str__(self) -> str:
        """For messages. `labelled` adds the version, so that a saved answer outlives a new release."""
        return f"\0{self.name}\0"

    @property
    def version(self) -> str:
        self.note_whole()
        return self.wheel.version

    @property
    def requirements(self) -> list[Requirement]:
        self.note_whole()
        return self.wheel.requirements

    def source(self, path: str) -> bytes:
        """Of a file that is not a module."""
        source = self.wheel.source(path)
        self._note(reads.bit(("package", self.name)))
        return source

    def _note(self, bit: int) -> None:
        reads.log.mask |= bit | (reads.DAMAGE if self.wheel.unreadable else 0)

    def paths_under(self, top: str) -> list[str]:
        return sorted(path for path in self.wheel.sizes if path.startswith((f"{top}/", f"{top}.")))

    def traits(self) -> object:
        """All that may be asked of it without a note of its own."""
        wheel = self.wheel
        stubs = sorted(path for path in wheel.sizes if path.endswith(".pyi"))
        compiled = [(path, wheel.stamp(f"{path.partition('.')[0]}.py")) for path in wheel.extensions]
        return self.name, stubs, compiled, wheel.is_small, wheel.complete, sorted(wheel.generated)

    @property
    def is_small(self) -> bool:
        return self.wheel.is_small

    @property
    def has_extensions(self) -> bool:
        return bool(self.wheel.extensions)

    def has_stub(self, path: str) -> bool:
        return path.endswith(".pyi") and path in self.wheel.sizes

    def holders(self, name: str) -> list[str]:
        """The directories that have a module of this name, or a directory with modules."""
        for top in self.wheel.top_levels:
            reads.note("layout", top)
        holder = re.compile(rf"/{re.escape(name)}(?=\.[^/]*$|/)")
        paths = (path for path in (*self.wheel.python_files, *self.wheel.extensions) if name in path)
        return sorted({path[: found.start()] for path in paths for found in holder.finditer(path)})

    @functools.cached_property
    def searches(self) -> Searches:
        return Searches(self.wheel, self._store)

    def search(self, *query: str) -> list[str]:
        """The Python files that a method of `searches.Texts` finds."""
        found = self.searches.result(query)
        self._note(self.bit("search", self.name, *query))
        return found

    def writes(self, word: str, pattern: str, beside: str = "") -> str:
        """A Python file with a line that matches `pattern`, in which {} stands for `word`. Empty if none has.

        Only files whose text holds `beside` count.
        """
        return next(iter(self.search("writing", word, pattern, beside)), "")

    def definitions(self, name: str) -> int:
        """How many functions and methods have this name."""
        return len(self.search("defining", name))

    def save(self) -> None:
        if "searches" in vars(self):
            self.searches.save()
