"""Notes which facts about the stack each computation has read, so that its result can be reused.

A fact is a short key, such as ("module", "torch") for all the code under that name. Each fact has one bit,
and what a computation has read is a mask of such bits. Every value that is computed once and then shared
must be a `Cell`: a later reader inherits the cell's mask, although it repeats none of the work.
"""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")
Fact = tuple[str, str]

DAMAGE = 1
"""The bit of a file that could not be read or parsed. Results that have it are never saved."""


class _Log:
    __slots__ = ("mask",)

    def __init__(self) -> None:
        self.mask = 0


log = _Log()
_facts: list[Fact] = [("damage", "")]
_bits = {_facts[0]: DAMAGE}


def bit(fact: Fact) -> int:
    if fact not in _bits:
        _bits[fact] = 1 << len(_facts)
        _facts.append(fact)
    return _bits[fact]


def facts_in(mask: int) -> Iterator[Fact]:
    while mask:
        highest = mask.bit_length() - 1
        yield _facts[highest]
        mask ^= 1 << highest


def note(kind: str, name: str = "") -> None:
    log.mask |= bit((kind, name))


class Cell(Generic[T]):
    """Computed on first use. While it is being computed, it has the value `meanwhile`."""

    __slots__ = ("_compute", "_value", "mask")

    def __init__(self, compute: Callable[[], T], meanwhile: T) -> None:
        self._compute: Callable[[], T] | None = compute
        self._value = meanwhile
        self.mask = 0

    def _settle(self, value: T) -> T:
        return value

    def get(self) -> T:
        if compute := self._compute:
            self._compute = None
            outer, log.mask = log.mask, 0
            try:
                self._value = self._settle(compute())
            finally:
                self.mask = log.mask
                log.mask |= outer
        else:
            log.mask |= self.mask
        return self._value
