"""What each fact is in this stack, and whether it is still what it was when an answer was saved.

package NAME        all of that package, with its version
suppliers TOP       the packages that have files under an import name, and what kind of package each is
layout TOP          the same, and which files those are
module MODULE       whether there is such a module, in which file, and whether it has submodules
modules TOP ...     all such facts that one answer has about an import name, which are saved as one
absent MODULE       what is said of a module that no package has
file MODULE         the module's text, but for a package's own version number
part MODULE ...     one definition of the module, or one thing that is told from its text (see parts.py)
cover MODULE        the little that is asked of a module which is only imported
search NAME ...     the files of a package in which a search finds something
version NAME        a package's version, whether or not it could be read
version NAME OTHER  how that compares with another version
variable NAME       an environment variable
dependants NAME     the packages that require this one
owners              the packages of each import name
"""

import zlib
from collections import defaultdict
from collections.abc import Hashable

from rlbake.check.python import reads, releases
from rlbake.check.python.parts import OWN_VERSION, checksum
from rlbake.check.python.program import Program
from rlbake.check.python.reads import Fact
from rlbake.check.stack import Stack
from rlbake.store import key_of

Row = tuple[Fact, Hashable, Hashable]
"""A fact, its stamp and its state. The stamp is quick to get, and changes whenever the state may have."""
Groups = tuple[tuple[Row, ...], ...]
"""A package's modules follow the row of their suppliers. While that has its stamp, so have they."""
_OF_A_FILE = ("file", "part", "cover")


class Facts:
    def __init__(self, stack: Stack, program: Program) -> None:
        self._stack, self._program = stack, program
        self._rows: dict[Fact, Row] = {}
        self._of_mask: dict[int, Groups] = {}
        self._stamps: dict[Fact, Hashable] = {}
        self._unchanged: dict[int, Row] = {}
        """Saved rows whose stamp is the same here, by identity. Answers share their rows."""

    def groups(self, mask: int) -> Groups:
        if mask not in self._of_mask:
            facts = list(reads.facts_in(mask))
            whole = {fact[1] for fact in facts if fact[0] == "file"}
            under: dict[Fact, list[Fact]] = defaultdict(list)
            asked: dict[str, list[str]] = defaultdict(list)
            for fact in facts:
                if fact[0] == "module":
                    asked[fact[1].partition(".")[0]].append(fact[1])
                elif fact[0] not in _OF_A_FILE:
                    under.setdefault(fact, [])
                elif not (fact[0] == "part" and fact[1] in whole):
                    under["suppliers", fact[1].partition(".")[0]].append(fact)
            for top, names in asked.items():
                under["suppliers", top].insert(0, ("modules", top, " ".join(names)))
            # Searches are the slowest to repeat, so they come last, where a change of a file spares them.
            heads = sorted(under, key=lambda fact: fact[0] == "search")
            self._of_mask[mask] = tuple((self._row(head), *map(self._row, under[head])) for head in heads)
        return self._of_mask[mask]

    def renewed(self, groups: Groups) -> Groups | None:
        """The same facts with the stamps that they have here. None if one of them has changed."""
        stale = [rows for rows in groups if not self._has_its_stamp(rows[0])]
        if not stale:
            return groups
        if not all(
            self._has_its_stamp(row) or row[2] == self._row(row[0])[2] for rows in stale for row in rows
        ):
            return None
        return tuple(
            rows if self._has_its_stamp(rows[0]) else tuple(map(self._restamped, rows)) for rows in groups
        )

    def _has_its_stamp(self, row: Row) -> bool:
        if id(row) not in self._unchanged:
            if row[1] != self._stamp(row[0]):
                return False
            self._unchanged[id(row)] = row
        return True

    def _restamped(self, row: Row) -> Row:
        return row if self._has_its_stamp(row) else self._row(row[0])

    def _row(self, fact: Fact) -> Row:
        if fact not in self._rows:
            stamp = self._stamp(fact)
            cell = reads.Cell(lambda: stamp and self._state(stamp, *fact), None)
            state = reads.aside(cell.get)
            # A file that cannot be read looks empty, which must not pass for what it was before.
            self._rows[fact] = fact, stamp, ("damaged", stamp) if cell.mask & reads.DAMAGE else state
        return self._rows[fact]

    def _stamp(self, fact: Fact) -> Hashable:
        if fact not in self._stamps:
            self._stamps[fact] = reads.aside(lambda: self._find_stamp(*fact))
        return self._stamps[fact]

    def _find_stamp(self, kind: str, name: str = "", *_: str) -> Hashable:
        stack, program = self._stack, self._program
        if kind in ("file", "cover", "part"):
            module = program.module(name)
            return module and module.owner and module.owner.wheel.stamp(module.path)
        if kind in ("package", "search"):
            wheel = stack.distributions.get(name)
            return wheel and (wheel.version, wheel.fingerprint)
        if kind == "modules":
            return self._row(("layout", name))[2]
        if kind in ("suppliers", "layout"):
            owners = tuple((owner.name, owner.wheel.fingerprint) for owner in program.suppliers(name))
            return owners, self._scripts_under(name)
        if kind == "absent":
            fault = program.absent_package(name)
            return fault and fault.message
        if kind == "version":
            return stack.versions.get(name)
        if kind == "variable":
            return stack.env.get(name)
        if kind == "dependants":
            return tuple(other.name for other in program.dependants(name))
        return key_of(program.owners_by_import_name())

    def _scripts_under(self, top: str) -> tuple[str, ...]:
        return tuple(name for name in self._program.scripts if name.partition(".")[0] == top)

    def _state(self, stamp: Hashable, kind: str, name: str = "", *detail: str) -> Hashable:
        program = self._program
        if kind == "cover" and (module := program.module(name)):
            return tuple(module.cover)
        if kind == "file" and "." not in name and (module := program.module(name)):
            return _without_version(module.text)
        if kind == "part" and (module := program.module(name)):
            return module.state_of(*detail)
        if kind == "version" and detail:
            return releases.order(str(stamp), detail[0])
        if kind == "modules":
            return checksum([program.place_of(each) for each in detail[0].split(" ")])
        if kind == "search":
            return key_of(program.packages[name].search(*detail))
        if kind in ("suppliers", "layout") and (owners := program.suppliers(name)):
            paths = [owner.paths_under(name) for owner in owners if kind == "layout"]
            return key_of([owner.traits() for owner in owners], paths, self._scripts_under(name))
        return stamp


def _without_version(text: str) -> Hashable:
    rest = OWN_VERSION.sub("__version__ = ", text).encode()
    return len(rest), zlib.crc32(rest)
