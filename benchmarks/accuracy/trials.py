"""Finds the neighbouring releases between which a stack stops importing."""

import datetime
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.accuracy import stacks, truth
from rlbake.model.lock import Lock
from rlbake.store import Store, key_of

# An import that downloads something says nothing of the stack on a machine that is offline.
_NO_NETWORK = re.compile(
    r"Temporary failure in name resolution|NameResolutionError|Name or service not known"
)


@dataclass(frozen=True)
class Trial:
    name: str
    lock: Lock
    failure: str
    moved: bool = False

    @property
    def breakage(self) -> str:
        """Where it fails and with what, less the numbers. One breakage shows in many stacks."""
        place = re.findall(r'File "[^/"<]+/([^"]+)"', self.failure)[-1:]
        raised = re.findall(r"(?m)^[\w.]+(?:Error|Exception)\b[^(\n]*", self.failure)[-1:]
        return re.sub(r"\d+", "N", ": ".join([*place, *raised]) or self.failure[-200:])


@dataclass(frozen=True)
class Search:
    subject: str
    day: datetime.date
    dependency: str
    direction: str

    def __str__(self) -> str:
        return f"{self.subject} {self.day} {self.dependency} {self.direction}"


def _trial(name: str, make: Callable[[], Lock | None], store: Store, moved: bool = False) -> Trial | None:
    key = key_of(name, stacks.MODEL.python)
    if (saved := store.record("trial", key)) is None:
        made = make()
        saved = {"lock": made and made.dumps()}
        store.remember("trial", key, saved)
    if saved["lock"] is None:
        return None
    lock = Lock.loads(saved["lock"], name)
    failure = truth.failure(lock, store)
    return None if _NO_NETWORK.search(failure) else Trial(name, lock, failure, moved)


def dated(subject: str, day: datetime.date, store: Store) -> Trial | None:
    return _trial(f"{subject} {day}", partial(stacks.as_of, subject, day, store), store)


def frozen(path: Path, store: Store) -> Trial | None:
    return _trial(f"freeze {path.name}", partial(stacks.frozen, path, store), store)


def searches(subject: str, day: datetime.date, store: Store) -> Iterator[Search]:
    start = dated(subject, day, store)
    for dependency in stacks.movable(subject, start.lock, store) if start and not start.failure else ():
        yield from (Search(subject, day, dependency, direction) for direction in ("earlier", "later"))


def bisected(search: Search, store: Store) -> list[Trial]:
    """Every failing stack on the way to the first one, and the working stack that is nearest to that."""
    start = dated(search.subject, search.day, store)
    assert start
    versions = stacks.neighbours(search.dependency, start.lock, search.direction)
    failing: list[Trial] = []
    working: list[Trial] = []
    while versions:
        at = len(versions) // 2 if failing else len(versions) - 1
        name = f"{start.name} {search.dependency}=={versions[at]}"
        trial = _trial(
            name, partial(stacks.moved, start.lock, search.dependency, versions[at], store), store, True
        )
        if trial is None:
            del versions[at]
        elif trial.failure:
            failing, versions = [trial, *failing], versions[:at]
        else:
            working, versions = [trial], versions[at + 1 :]
    return [*failing, *working]
