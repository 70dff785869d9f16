"""The stacks that are tried: each subject as of each date, and the same with one dependency moved."""

import contextlib
import datetime
import hashlib
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from rlbake.base.errors import RlbakeError
from rlbake.model.lock import Lock, Package
from rlbake.net.fetch import download
from rlbake.packages.reader import wheel
from rlbake.resolve import uv
from rlbake.store import Store

SUBJECTS = tomllib.loads(Path(__file__).with_name("subjects.toml").read_text())


@dataclass(frozen=True)
class Trial:
    package: str
    date: datetime.date
    dependency: str = ""
    days: int = 0

    def __str__(self) -> str:
        move = f" {self.dependency} {self.days:+}" if self.dependency else ""
        return f"{self.package} {self.date}{move}"


def lot(text: str) -> int:
    """A number that looks random and is the same in every run."""
    return int(hashlib.sha256(text.encode()).hexdigest()[:8], 16)


def is_kept_aside(package: str) -> bool:
    """A third of the packages, on which no rule may be developed."""
    return sorted(SUBJECTS["packages"], key=lot).index(package) % 3 == 0


def _pins(question: uv.Question) -> Mapping[str, uv.Pin] | None:
    with contextlib.suppress(RlbakeError):
        return uv.ask(question).pins
    return None  # It had not come out yet, or has no wheel.


def _lock(trial: Trial, pins: Mapping[str, uv.Pin], python: str, store: Store) -> Lock:
    packages = (
        Package(
            name=pin.name,
            version=pin.version,
            filename=pin.filename,
            sha256=pin.sha256
            if pin.sha256 and store.has(pin.sha256)
            else download(store, pin.url, pin.sha256),
        )
        for pin in pins.values()
    )
    return Lock(
        format=1,
        variant="trial",
        inputs="0" * 64,
        as_of=trial.date,
        python=python,
        trainer="none",
        entry=tuple(SUBJECTS["packages"][trial.package]),
        packages=tuple(packages),
    )


def base(trial: Trial, python: str, store: Store) -> Lock | None:
    pins = _pins(uv.Question([trial.package], python, trial.date, wheels_only=[":all:"]))
    return _lock(trial, pins, python, store) if pins else None


def moves(trial: Trial, lock: Lock, store: Store) -> Iterator[Trial]:
    """One for each direction, and each installed package that the subject declares."""
    subject = lock.package(trial.package)
    assert subject
    opened = wheel.on_disk(subject.name, subject.version, store.path(subject.sha256), subject.sha256)
    declared = {canonicalize_name(requirement.name) for requirement in opened.requirements}
    for dependency in sorted(declared & lock.versions().keys() - {trial.package}):
        yield from (Trial(trial.package, trial.date, dependency, days) for days in SUBJECTS["moves"])


def moved(trial: Trial, lock: Lock, store: Store) -> Lock | None:
    """As `pip install` of that release would leave it: other packages move only if that release needs it."""
    day = trial.date + datetime.timedelta(days=trial.days)
    versions = lock.versions()
    question = uv.Question([trial.dependency], lock.python, day, wheels_only=[":all:"], no_deps=True)
    wanted = (_pins(question) or {}).get(trial.dependency)
    if wanted is None or wanted.version == versions[trial.dependency]:
        return None
    pin, latest = f"{wanted.name}=={wanted.version}", max(day, trial.date)
    pins = _pins(uv.Question([pin], lock.python, latest, prefer=versions, wheels_only=[":all:"]))
    if not pins or trial.package in pins:
        return None
    changed = _lock(trial, pins, lock.python, store)
    kept = (package for package in lock.packages if package.name not in pins)
    return changed.model_copy(update={"packages": (*kept, *changed.packages)})
