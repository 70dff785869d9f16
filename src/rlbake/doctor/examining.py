"""Puts an inventory's versions to `check`: its table of known faults, then its analysis of the wheels."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from packaging.version import Version

from rlbake import check
from rlbake.base import progress
from rlbake.base.errors import InputError
from rlbake.check import Finding, Options, known_faults, tables
from rlbake.check.native.host import capability
from rlbake.doctor import identifying, readings, suspects
from rlbake.doctor.evidence import Evidence, Frame
from rlbake.doctor.inventory import DEFAULT_PYTHON, Inventory
from rlbake.doctor.names import CORE, imported
from rlbake.model.plan import minor
from rlbake.packages.reader import pins as pinning
from rlbake.store import Store

_MAX_GUESSES = 4
_NATIVE = re.compile(r"undefined symbol|cannot open shared object|version `?glibc|no kernel image", re.I)
HOST_AT_FAULT = re.compile(r"no kernel image|driver|version `?glibc", re.I)
_DRIVERS_CUDA = re.compile(r"too old \(found version (\d\d)0(\d)0\)", re.I)
# When kernels are missing and the input names no GPU, it is nearly always the newest.
_NEWEST_GPU = "12.0"
# A focus that leaves out all Python code.
_NO_FILE = "-"

Scope = Literal["failure", "entry points", "all"]
_SCOPES = {"failure": " (where the error points)", "entry points": " (entry points only)", "all": ""}


@dataclass(frozen=True)
class Guess:
    """A version to try for a package. `assumption` is empty if the input states just this one."""

    version: str
    assumption: str = ""


@dataclass(frozen=True)
class Trial:
    versions: Mapping[str, str]
    assumptions: Mapping[str, str]
    """By package, or "gpu"."""
    findings: tuple[Finding, ...]

    def assumed(self, finding: Finding) -> list[str]:
        """What the finding rests on that the input does not state."""
        entry = next((fault for fault in known_faults.faults() if fault.id == finding.known), None)
        names = {finding.consumer, finding.provider, *(entry.when if entry else ())}
        return [text for name, text in self.assumptions.items() if name in names]


@dataclass
class Examiner:
    evidence: Evidence
    inventory: Inventory
    store: Store
    checked: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _guesses: dict[str, list[Guess]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        said = " ".join(failure.text for failure in self.evidence.failures)
        host = self.inventory.host
        gpus = [*self.evidence.host.get("capability", ())] or list(self._named_gpus())
        self._words = [
            word for failure in self.evidence.failures[:8] for word in readings.symbols_in(failure)
        ]
        self._host_assumptions = {}
        if not gpus and "no kernel image" in said.lower():
            gpus = [_NEWEST_GPU]
            self._host_assumptions["gpu"] = "The input names no GPU, so the newest kind was tried."
        drivers = [*self.evidence.host.get("driver", ())]
        drivers = drivers or [f"{major}.{minor}" for major, minor in _DRIVERS_CUDA.findall(said)]
        self._python = minor(host.get("python", DEFAULT_PYTHON))
        self.options = Options(
            native=bool(_NATIVE.search(said)),
            python=self._python if "python" in host else None,
            gpus=tuple(gpus),
            driver=min(drivers, key=Version, default=None),
            glibc=host.get("glibc"),
            models=tuple(self.evidence.models),
        )

    def _named_gpus(self) -> Iterator[str]:
        for name in self.evidence.host.get("gpu", ()):
            with contextlib.suppress(InputError):
                yield str(capability(name))

    def frames(self, package: str) -> list[Frame]:
        every = (frame for failure in self.evidence.failures for frame in failure.frames)
        return list(dict.fromkeys(f for f in every if f.path and imported(f.top_level) == package))[-6:]

    def table(self, edited: Mapping[str, str]) -> Iterator[Trial]:
        """The known faults, for the stated versions and each side of a conflict. It needs no network."""
        stated = dict(self.inventory.known)
        yield Trial(
            stated,
            {},
            tuple(known_faults.findings(stated, self.options.models, None, edited, self.options.python)),
        )
        for name in self.inventory.conflicts:
            for guess in self._conflicting(name):
                versions = stated | {name: guess.version}
                found = known_faults.findings(
                    versions, self.options.models, None, edited, self.options.python
                )
                yield Trial(versions, {name: guess.assumption}, tuple(f for f in found if _concerns(f, name)))

    def analyse(self, names: Sequence[str], scope: Scope) -> Iterator[Trial]:
        """Check these packages together. To explain a failure, releases stand in for versions in doubt."""
        guessing = bool(self.evidence.failures)
        choices = [[g for g in self.guesses(name) if guessing or not g.assumption] for name in names]
        for chosen in itertools.islice(itertools.product(*choices), _MAX_GUESSES):
            versions = {name: guess.version for name, guess in zip(names, chosen, strict=True)}
            focus = self._focus(versions, scope)
            if scope != "all" and not focus:
                continue
            label = " with ".join(f"{name} {version}" for name, version in versions.items())
            progress.say(f"Checking {label}{_SCOPES[scope]}")
            options = replace(self.options, focus=focus)
            report = check.check_pins(pins(versions), self.store, options, strict=False)
            gaps = [gap for gap in report.not_analysed if gap.path == "*"]
            self.notes += [f"{gap.package} was not analysed: {gap.reason}" for gap in gaps]
            if not gaps:
                self.checked[label] = label + _SCOPES[scope]
            assumed = {n: g.assumption for n, g in zip(names, chosen, strict=True) if g.assumption}
            findings = tuple(self._with_symptom(finding, versions) for finding in report.findings)
            yield Trial(versions, assumed | self._host_assumptions, findings)

    def _with_symptom(self, finding: Finding, versions: Mapping[str, str]) -> Finding:
        """A call that goes wrong in silence shows later, as an error about the name that it was given."""
        if finding.symptom or not self._words or finding.consumer not in versions:
            return finding
        name, path = finding.consumer, finding.where.partition(":")[0]
        source = identifying.source_of(name, versions[name], path, self._python, self.store)
        call = re.escape(finding.symbol.rpartition(".")[2])
        given = [word for word in map(re.escape, self._words) if re.search(rf"{call}\(.{word}['\"]", source)]
        return replace(finding, symptom="|".join(given))

    def _focus(self, versions: Mapping[str, str], scope: Scope) -> tuple[str, ...]:
        """The files to read. All of a pair takes many seconds, and a few files a fraction of that."""
        if scope == "all":
            user = suspects.user_of(list(versions))
            return (f"{user.replace('-', '_')}/*",) if user else ()
        if scope == "entry points":
            entries, user = tables.entry_points(), next(iter(versions))
            beside = [module for other, module in entries.together.get(user, ()) if other in versions]
            return tuple(
                f"{module.replace('.', '/')}.py" for module in beside or entries.modules.get(user, ())
            )
        if self.options.native or len(versions) == 1:
            return (_NO_FILE,)
        paths = [frame.path for name in versions for frame in self.frames(name)]
        for name, version in versions.items() if self._words else ():
            if suspects.user_of(list(versions)) in (name, None):
                paths += identifying.files_naming(name, version, self._words, self._python, self.store)
        # Some known faults turn on a declared range, which takes the wheels' metadata and no code.
        if any(fault.unmet and set(fault.when) == set(versions) for fault in known_faults.faults()):
            paths.append(_NO_FILE)
        return tuple(sorted(set(paths)))

    def guesses(self, name: str) -> list[Guess]:
        if name not in self._guesses:
            self._guesses[name] = self._conflicting(name) or self._identified(name)
        return self._guesses[name]

    def _conflicting(self, name: str) -> list[Guess]:
        claims = self.inventory.conflicts.get(name, ())
        return [
            Guess(claim.version, f"The input disagrees on {name}. This holds if it is {claim.described}.")
            for claim in claims
            if claim.version
        ]

    def _identified(self, name: str) -> list[Guess]:
        stated, frames, python = self.inventory.known.get(name), self.frames(name), self._python
        if not (released := pinning.releases(name, python)):
            self.notes.append(
                f"{name} is not on the index. `rlbake check VARIANT --source DIR` reads a checkout."
            )
            return []
        if stated and {Version(stated), Version(Version(stated).public)} & released.keys():
            quoted = [frame for frame in frames if frame.text]
            if not quoted or identifying.distance(name, stated, quoted, python, self.store) is not None:
                return [Guess(stated)]
            doubt = f"The traceback's lines are not those of {name} {stated}."
            self.notes.append(f"{doubt} A checkout, an edit or another environment was running.")
            others = [
                s for s in identifying.stand_ins(name, stated, frames, python, self.store) if s.has_the_lines
            ]
            return [
                Guess(stated),
                *(Guess(s.version, f"{doubt} {s.version} has them, and stood in.") for s in others),
            ]
        if name not in CORE and not stated:
            return []
        doubt = (
            f"'{stated}' does not identify a {name}." if stated else f"The input gives no version of {name}."
        )
        self.notes += (
            [f"The index has no {name} {stated}, so that version was not checked."] if stated else []
        )
        return [
            Guess(
                s.version, f"{doubt} {s.version}{', which has the pasted lines,' * s.has_the_lines} stood in."
            )
            for s in identifying.stand_ins(name, stated, frames, python, self.store)
        ]


def pins(versions: Mapping[str, str]) -> list[str]:
    return [f"{name}=={version}" for name, version in versions.items()]


def _concerns(finding: Finding, name: str) -> bool:
    return any(name in fault.when for fault in known_faults.faults() if fault.id == finding.known)


def by_symptom(inventory: Inventory) -> Iterable[tuple[Finding, list[str]]]:
    """Known faults that the stated versions do not rule out, each with the ranges that would confirm it."""
    for fault in known_faults.faults():
        stated = {name: inventory.known[name] for name in fault.when if name in inventory.known}
        doubtful = [name for name, version in stated.items() if Version(version).is_devrelease]
        ruled_out = any(name in inventory.absent for name in fault.when) or any(
            not fault.when[name].contains(version, prereleases=True)
            for name, version in stated.items()
            if name not in doubtful
        )
        if not ruled_out and not fault.advice_only:
            missing = [
                f"{n}{allowed}" for n, allowed in fault.when.items() if n in doubtful or n not in stated
            ]
            yield replace(fault.finding(), severity="error"), missing
