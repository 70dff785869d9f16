"""What has been learnt about each wheel, kept in the cache under the wheel's fingerprint.

An entry holds an answer and the facts that it was computed from (see reads.py). It is reused for as long as
those facts are the same, so a new release of one package repeats only the work that read that package.
"""

import contextlib
import marshal
import zlib
from collections.abc import Callable, Container, Hashable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from rlbake.base.files import replacing
from rlbake.check import result_cache
from rlbake.check.python import reads
from rlbake.check.python.reads import Fact
from rlbake.packages.reader.distribution import Distribution
from rlbake.store import Store

T = TypeVar("T")
RECORD = "check-index"
# One wheel is used in several stacks, each of which may need its own answer to a question.
_ANSWERS_KEPT = 4


class _WheelIndex:
    def __init__(self, path: Path, state_of: Callable[[Fact], str]) -> None:
        self._path, self._state_of = path, state_of
        self._facts: list[tuple[Fact, str]] = []
        self._answers: dict[Hashable, list[tuple[int, Any]]] = {}
        """For each question: a mask over `_facts`, and the answer when those hold."""
        with contextlib.suppress(OSError, zlib.error, ValueError, EOFError):  # It is then made again.
            self._facts, self._answers = marshal.loads(zlib.decompress(path.read_bytes()))
        self._positions = {row: at for at, row in enumerate(self._facts) if state_of(row[0]) == row[1]}
        self._outdated = ~sum(1 << at for at in self._positions.values())
        self._masks: dict[int, int] = {}
        self._changed = False

    def answer(self, question: Hashable, compute: Callable[[], Any]) -> Any:
        earlier = self._answers.get(question, [])
        for mask, answer in earlier:
            if not mask & self._outdated:
                return answer
        cell = reads.Cell(compute, None)
        answer = cell.get()
        if not cell.mask & reads.DAMAGE:
            self._answers[question] = [(self._own_mask(cell.mask), answer), *earlier][:_ANSWERS_KEPT]
            self._changed = True
        return answer

    def _own_mask(self, mask: int) -> int:
        if mask not in self._masks:
            rows = [(fact, self._state_of(fact)) for fact in reads.facts_in(mask)]
            for row in rows:
                if row not in self._positions:
                    self._positions[row] = len(self._facts)
                    self._outdated &= ~(1 << len(self._facts))
                    self._facts.append(row)
            self._masks[mask] = sum(1 << self._positions[row] for row in rows)
        return self._masks[mask]

    def save(self) -> None:
        if self._changed:
            with contextlib.suppress(OSError):  # A read-only cache still serves.
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with replacing(self._path) as file:
                    file.write(zlib.compress(marshal.dumps((self._facts, self._answers)), 1))
            self._changed = False


class Index:
    def __init__(self, store: Store, setting: object, state_of: Callable[[Fact], str]) -> None:
        """`setting` is what every answer depends on. `state_of` tells what a fact is in this stack."""
        self._directory = store.root / "records" / RECORD
        self._setting, self._state_of = setting, state_of
        self._wheels: dict[Distribution, _WheelIndex] = {}

    def answer(self, owner: Distribution, question: Hashable, compute: Callable[[], T]) -> T:
        """The question and the answer must consist of plain tuples, lists, strings and numbers."""
        if owner not in self._wheels:
            self._wheels[owner] = _WheelIndex(self._path(owner), self._state_of)
        answer: T = self._wheels[owner].answer(question, compute)
        return answer

    def _path(self, owner: Distribution) -> Path:
        return self._directory / result_cache.key(
            [owner.name, owner.version, owner.fingerprint, self._setting]
        )

    def has(self, owner: Distribution) -> bool:
        return self._path(owner).exists()

    def save(self, only: Container[Distribution] | None = None) -> None:
        for owner, wheel in self._wheels.items():
            if only is None or owner in only:
                wheel.save()

    def reopen(self, owners: Iterable[Distribution]) -> None:
        """Read again what is kept for these, to which another process has added."""
        for owner in owners:
            self._wheels.pop(owner, None)
