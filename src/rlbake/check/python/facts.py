"""What each fact is in this stack, and whether it is still what it was when an answer was saved.

package NAME        all of that package, with its version
suppliers TOP       the packages that have files under an import name, and what kind of package each is
layout TOP          the same, and which files those are
module MODULE       whether there is such a module, in which file, and whether it has submodules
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
from collections.abc import Hashable

from rlbake.check.python import reads, releases
from rlbake.check.python.parts import OWN_VERSION
from rlbake.check.python.program import Program
from rlbake.check.python.reads import Fact
from rlbake.check.stack import Stack
from rlbake.store import key_of

Row = tuple[Fact, Hashable, Hashable]
"""A fact, its stamp and its state. The stamp is quick to get, and changes whenever the state may have."""


class Facts:
    def __init__(self, stack: Stack, program: Program) -> None:
        self._stack, self._program = stack, program
        self._rows: dict[Fact, Row] = {}
        self._of_mask: dict[int, tuple[Row, ...]] = {}
        self._stamps: dict[Fact, Hashable] = {}
        self._unchanged: dict[int, Row] = {}
        """Saved rows whose stamp is the same here, by identity. Answers share their rows."""

    def rows(self, mask: int) -> tuple[Row, ...]:
        if mask not in self._of_mask:
            # Searches are the slowest to repeat, so they come last, where a change of a file spares them.
            facts = sorted(reads.facts_in(mask), key=lambda fact: fact[0] == "search")
            whole = {fact[1] for fact in facts if fact[0] == "file"}
            facts = [fact for fact in facts if not (fact[0] == "part" and fact[1] in whole)]
            self._of_mask[mask] = tuple(map(self._row, facts))
        return self._of_mask[mask]

    def renewed(self, rows: tuple[Row, ...]) -> tuple[Row, ...] | None:
        """The same facts with the stamps that they have here. None if one of them has changed."""
        unchanged, restamped = self._unchanged, False
        for row in rows:
            if id(row) in unchanged:
                continue
            fact, stamp, state = row
            if stamp == self._stamp(fact):
                unchanged[id(row)] = row
            elif state == self._row(fact)[2]:
                restamped = True
            else:
                return None
        return (
            tuple(row if id(row) in unchanged else self._row(row[0]) for row in rows) if restamped else rows
        )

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
        if kind == "module":
            return program.place_of(name)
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
        if kind == "search":
            return key_of(program.packages[name].search(*detail))
        if kind in ("suppliers", "layout") and (owners := program.suppliers(name)):
            paths = [owner.paths_under(name) for owner in owners if kind == "layout"]
            return key_of([owner.traits() for owner in owners], paths, self._scripts_under(name))
        return stamp


def _without_version(text: str) -> Hashable:
    rest = OWN_VERSION.sub("__version__ = ", text).encode()
    return len(rest), zlib.crc32(rest)
