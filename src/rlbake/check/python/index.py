"""What has been learnt about each wheel's modules.

An entry holds an answer and the facts that it was computed from (see reads.py). It is reused for as long as
those facts are the same, so a new release of one package repeats only the work that read a changed file.
"""

from collections.abc import Callable, Container, Hashable, Iterable
from typing import Any, TypeVar

from rlbake.check.python import reads
from rlbake.check.python.facts import Facts, Groups
from rlbake.check.python.packages import Package
from rlbake.check.python.wheel_cache import WheelCache
from rlbake.store import Store

T = TypeVar("T")
# One wheel is used in several stacks, each of which may need its own answer to a question.
_ANSWERS_KEPT = 4


class _WheelIndex:
    def __init__(self, cache: WheelCache, facts: Facts) -> None:
        self._cache, self._facts = cache, facts
        self._answers: dict[Hashable, list[tuple[Groups, Any]]] = cache.load() or {}
        """For each question: facts as they were, and the answer when they are so."""
        self._changed = not cache.exists()
        self.computed = 0

    def answer(self, question: Hashable, compute: Callable[[], Any]) -> Any:
        earlier = self._answers.get(question, [])
        for position, (groups, answer) in enumerate(earlier):
            renewed = self._facts.renewed(groups)
            if renewed is not None:
                if renewed is not groups:
                    earlier[position], self._changed = (renewed, answer), True
                return answer
        cell = reads.Cell(compute, None)
        answer = cell.get()
        self.computed += 1
        if not cell.mask & reads.DAMAGE:
            self._answers[question] = [(self._facts.groups(cell.mask), answer), *earlier][:_ANSWERS_KEPT]
            self._changed = True
        return answer

    def save(self) -> None:
        if self._changed:
            self._cache.save(self._answers)
            self._changed = False


class Index:
    def __init__(self, store: Store, setting: object, facts: Facts) -> None:
        """`setting` is what every answer depends on."""
        self._store, self._setting, self._facts = store, setting, facts
        self._wheels: dict[Package, _WheelIndex] = {}

    def answer(self, owner: Package, question: Hashable, compute: Callable[[], T]) -> T:
        """The question and the answer must consist of plain tuples, lists, strings and numbers."""
        if owner not in self._wheels:
            self._wheels[owner] = _WheelIndex(self._cache(owner), self._facts)
        answer: T = self._wheels[owner].answer(question, compute)
        return answer

    @property
    def computed(self) -> int:
        """How many answers were not found ready."""
        return sum(wheel.computed for wheel in self._wheels.values())

    def _cache(self, owner: Package) -> WheelCache:
        return WheelCache(self._store, owner.wheel, self._setting)

    def has(self, owner: Package) -> bool:
        return self._cache(owner).exists()

    def save(self, only: Container[Package] | None = None) -> None:
        for owner, wheel in self._wheels.items():
            if only is None or owner in only:
                wheel.save()

    def reopen(self, owners: Iterable[Package]) -> None:
        """Read again what is kept for these, to which another process has added."""
        for owner in owners:
            self._wheels.pop(owner, None)
