"""Searches for small changes that let a variant lock. `adopt` makes them, and `lock` proposes them.

uv's explanation only suggests what to try. Each change is judged by resolving again.
"""

import datetime
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from rlbake.base.errors import InputError, MachineError, RlbakeError, VerdictError
from rlbake.model.variant import Build, Override, Variant, requirement_name
from rlbake.resolve import releases
from rlbake.resolve.specifiers import exact, requirement_line

_ATTEMPTS_FOR_ADVICE = 25
NEVER = "sys_platform == 'never'"
_REQUIREMENT = r"[A-Za-z0-9][\w.-]*\w(?:\[[\w,.-]*\])?(?:[=<>!~]=?[\w.*+!]*[\w*](?:, ?(?=[<>!]))?)*"
_DEPENDS = re.compile(
    rf"({_REQUIREMENT}) depends? on (?:one of: )?({_REQUIREMENT})"
    rf"(?: and ({_REQUIREMENT})(?=[,.](?: |$)| and ))?"
)
_UNAVAILABLE = re.compile(
    rf"no versions? of ({_REQUIREMENT})|({_REQUIREMENT}) (?:has no |was yanked|depends on Python\b)"
)
# Modules that a setup.py often imports without declaring them, and what supplies each.
_BUILD_TOOLS = {
    "Cython": "cython",
    "distutils": "setuptools",
    "numpy": "numpy",
    "packaging": "packaging",
    "pip": "pip",
    "pkg_resources": "setuptools<81",
    "psutil": "psutil",
    "pybind11": "pybind11",
    "toml": "toml",
    "wheel": "wheel",
    "yaml": "pyyaml",
}


class Stuck(Exception):
    """The variant does not lock, for a reason that a change to it might remove."""

    def __init__(
        self, error: RlbakeError, explanation: str, unbuildable: str = "", version: str = ""
    ) -> None:
        self.error = error
        self.explanation = " ".join(re.sub(r"\{[^}]*\}", "", explanation).split())
        self.unbuildable, self.version = unbuildable, version

    @property
    def identity(self) -> str:
        """Equal for two failures that are the same. A build's log differs from run to run."""
        if self.unbuildable:
            return f"{self.unbuildable} {self.version} {_missing_module(self.explanation)}"
        return self.explanation


@dataclass(frozen=True)
class Change:
    kind: Literal["require", "override", "remove", "as-of", "build-requires", "build-env"]
    name: str
    value: str
    reason: str = field(compare=False)

    def applied(self, variant: Variant) -> Variant:
        others = tuple(line for line in variant.requirements if requirement_name(line) != self.name)
        here = (variant.files[-1], 1)
        match self.kind:
            case "require":
                origins = variant.origins | {("requirements", self.name): here}
                return variant.model_copy(update={"requirements": (*others, self.value), "origins": origins})
            case "remove":
                return variant.model_copy(update={"requirements": others})
            case "override":
                kept = [each for each in variant.overrides if requirement_name(each.requirement) != self.name]
                overrides = (*kept, Override(requirement=self.value, reason=self.reason))
                origins = variant.origins | {("overrides", self.name): here}
                return variant.model_copy(update={"overrides": overrides, "origins": origins})
            case "as-of":
                return variant.model_copy(update={"as_of": datetime.date.fromisoformat(self.value)})
            case "build-requires" | "build-env":
                settings = self.built(variant.builds.get(self.name, Build()))
                return variant.model_copy(update={"builds": {**variant.builds, self.name: settings}})

    def built(self, settings: Build) -> Build:
        if self.kind == "build-requires":
            return settings.model_copy(update={"requires": (*settings.requires, self.value)})
        variable, _, value = self.value.partition("=")
        return settings.model_copy(update={"env": {**settings.env, variable: value}})


def applied(variant: Variant, changes: Sequence[Change]) -> Variant:
    for change in changes:
        variant = change.applied(variant)
    return variant


@dataclass(frozen=True)
class Policy:
    order: Mapping[str, int] | None = None
    """When each requirement was installed. In a conflict the later one wins, as it did for the authors.

    Without an order, a package's declared range wins over the variant's line.
    """
    may_move_date: bool = True
    attempts: int = 120


def advise(variant: Variant, stuck: Stuck, attempt: Callable[[Variant], object]) -> list[Change] | None:
    try:
        return search(variant, stuck, attempt, Policy(attempts=_ATTEMPTS_FOR_ADVICE))
    except MachineError:
        return None  # The first failure is the one to report.


def search(
    variant: Variant, stuck: Stuck, attempt: Callable[[Variant], object], policy: Policy
) -> list[Change] | None:
    """Changes with which `attempt` succeeds, none of them needless. `stuck` is how it fails without them."""
    changes: list[Change] = []
    tried: set[tuple[Change, str]] = set()
    seen = {stuck.identity}
    while True:
        for change in _candidates(applied(variant, changes), stuck, policy):
            if (change, stuck.identity) in tried or change in changes:
                continue
            if len(tried) == policy.attempts:
                return None
            tried.add((change, stuck.identity))
            try:
                attempt(applied(variant, [*changes, change]))
            except Stuck as following:
                if following.identity in seen:
                    continue
                stuck = following
            except (InputError, VerdictError):
                # Such as an earlier override that this change has left with nothing to act on.
                if changes and _works(applied(variant, [*changes[:-1], change]), attempt):
                    return _needed(variant, [*changes[:-1], change], attempt)
                continue
            else:
                return _needed(variant, [*changes, change], attempt)
            seen.add(stuck.identity)
            changes.append(change)
            break
        else:
            return None


def _works(variant: Variant, attempt: Callable[[Variant], object]) -> bool:
    try:
        attempt(variant)
    except (Stuck, InputError, VerdictError):
        return False
    return True


def _needed(variant: Variant, changes: list[Change], attempt: Callable[[Variant], object]) -> list[Change]:
    """The last change made it work. An earlier one may have been a step on a wrong path."""
    for change in changes[:-1]:
        fewer = [other for other in changes if other != change]
        if _works(applied(variant, fewer), attempt):
            changes = fewer
    return changes


def _candidates(variant: Variant, stuck: Stuck, policy: Policy) -> Iterator[Change]:
    if stuck.unbuildable:
        yield from _for_a_failed_build(variant, stuck)
        return
    conflict = _Conflict(variant, stuck.explanation, policy)
    yield from conflict.unavailable_releases()
    yield from conflict.clashing_ranges()
    yield from conflict.other_consumers()
    for name in re.findall(r"([\w.-]+)(?:\[\S+\])? was not found in the package registry", stuck.explanation):
        yield left_out(canonicalize_name(name), f"The index has no package called {name}.")


def left_out(name: str, reason: str) -> Change:
    return Change("override", name, f"{name}; {NEVER}", f"{reason} This marker leaves it out.")


def _stated(variant: Variant) -> dict[str, Requirement]:
    return {requirement_name(line): Requirement(line) for line in variant.requirements}


def _line(name: str, specifier: object, *requirements: Requirement | None) -> str:
    """A requirement that keeps the extras of all these."""
    return requirement_line(
        name, (extra for each in requirements if each for extra in each.extras), specifier
    )


def _replacements(variant: Variant, name: str, version: Version, problem: str) -> Iterator[Change]:
    """Move a package to its nearest release with a wheel: by its own line, or else against its users."""
    own = _stated(variant).get(name)
    for release in releases.nearest_wheels(name, version, variant.python, variant.as_of):
        line = _line(name, f"=={release.version}", own)
        reason = f"{problem} {release.version} is the nearest release that has a wheel."
        if own and version in own.specifier:
            yield Change("require", name, line, reason)
        yield Change("override", name, line, reason)


def _missing_module(log: str) -> str:
    found = re.findall(r"No module named '(\w+)", log)
    return found[-1] if found else ""


def build_fixes(name: str, log: str) -> Iterator[Change]:
    """Settings under [builds] that answer what this log of a failed build asks for."""
    if tool := _BUILD_TOOLS.get(module := _missing_module(log)):
        yield Change("build-requires", name, tool, f"Its build imports {module} and does not declare it.")
    if "unable to detect version" in log:
        reason = "It takes its version from git's history, which a locked source does not have."
        yield Change("build-env", name, "SETUPTOOLS_SCM_PRETEND_VERSION=0.1", reason)


def _for_a_failed_build(variant: Variant, stuck: Stuck) -> Iterator[Change]:
    name = stuck.unbuildable
    yield from build_fixes(name, stuck.explanation)
    if name in variant.sources:
        return
    problem = f"{name} {stuck.version} has no wheel, and its source does not build."
    yield from _replacements(variant, name, Version(stuck.version), problem)
    if name in _stated(variant):
        yield Change("remove", name, "", problem)


@dataclass(frozen=True)
class _Need:
    consumer: Requirement
    needed: Requirement

    @property
    def name(self) -> str:
        return canonicalize_name(self.needed.name)

    def __str__(self) -> str:
        version = exact(self.consumer.specifier)
        return f"{self.consumer.name}{f' {version}' if version else ''} asks for {self.needed}"


def _parsed(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except InvalidRequirement:
        return None


class _Conflict:
    """What one explanation from uv says, and the changes that might answer it."""

    def __init__(self, variant: Variant, explanation: str, policy: Policy) -> None:
        self.variant, self.policy, self.explanation = variant, policy, explanation
        self.stated = _stated(variant)
        self.needs: list[_Need] = []
        for consumer, *wanted in (map(_parsed, groups) for groups in _DEPENDS.findall(explanation)):
            self.needs += [_Need(consumer, r) for r in wanted if consumer and r and r.name != "Python"]
        words = {canonicalize_name(word) for word in re.findall(r"[\w.-]*\w", explanation)}
        self.involved = [name for name in self.stated if name in words]

    def unavailable_releases(self) -> Iterator[Change]:
        variant = self.variant
        named = [_parsed(one or other) for one, other in _UNAVAILABLE.findall(self.explanation)]
        limited = set(re.findall(r"only (?:the following versions of )?([\w.-]*\w)", self.explanation))
        asked = [*(need.needed for need in self.needs), *self.stated.values()]
        for wanted in [*filter(None, named), *(each for each in asked if each.name in limited)]:
            name = canonicalize_name(wanted.name)
            if name in variant.sources or name in variant.addons:
                continue
            fitting = [r for r in releases.of(name, variant.python).values() if r.version in wanted.specifier]
            if fitting and not any(release.is_out_by(variant.as_of) for release in fitting):
                day = min(release.day for release in fitting if release.day)
                if self.policy.may_move_date:
                    yield Change("as-of", "as-of", str(day), f"{wanted} was not released before this day.")
            elif version := exact(wanted.specifier):
                users = "".join(f"{need}. " for need in self.needs if need.needed == wanted)
                problem = f"{users}The index has no {name} {version} for Python {variant.python}."
                own = self.stated.get(name)
                if own and exact(own.specifier) and exact(own.specifier) != version:
                    yield Change("override", name, str(own), problem)
                yield from _replacements(variant, name, version, problem)
            elif not fitting and name in self.involved and self.stated[name].specifier:
                reason = f"No release for Python {variant.python} meets {self.stated[name]}."
                yield Change("require", name, _line(name, "", self.stated[name]), reason)

    def _installed_at(self, need: _Need) -> int:
        """A package that the variant does not name came with one that it does."""
        order = self.policy.order or {}
        consumer = canonicalize_name(need.consumer.name)
        if consumer in order:
            return order[consumer]
        return max((order.get(name, 0) for name in self.involved if name != need.name), default=0)

    def clashing_ranges(self) -> Iterator[Change]:
        by_name: dict[str, list[_Need]] = {}
        for need in self.needs:
            if need.needed.specifier:
                by_name.setdefault(need.name, []).append(need)

        def claims(name: str) -> int:
            return len({str(need.needed) for need in by_name[name]}) + self._is_limited(name)

        # A package with two claims on it is what the quarrel is about. The others only lead to it.
        for name in sorted(by_name, key=lambda name: -min(claims(name), 2)):
            if claims(name) > 1:
                yield from self._settle(name, sorted(by_name[name], key=self._installed_at, reverse=True))
        for name in self.involved:
            own = self.stated[name]
            if own.specifier and self.policy.order is None:
                reason = f"{own} conflicts with the other requirements."
                yield Change("require", name, _line(name, "", own), reason)

    def _is_limited(self, name: str) -> bool:
        own = self.stated.get(name)
        return bool(own and own.specifier) or name in self.variant.sources or name in self.variant.addons

    def _settle(self, name: str, needs: list[_Need]) -> Iterator[Change]:
        """`needs` are the declared ranges, the one that was installed last first."""
        own, order = self.stated.get(name), self.policy.order
        everyone = [own, *(need.needed for need in needs)]
        if name in self.variant.sources or name in self.variant.addons:
            reason = f"{needs[0]}, but this variant supplies its own {name}."
            yield Change("override", name, _line(name, "", *everyone), reason)
            return
        if own and own.specifier:
            against = next((need for need in needs if _excludes(need.needed.specifier, own)), needs[0])
            reason = f"{against}, but {own} is what was asked for."
            insist = Change("override", name, _line(name, own.specifier, *everyone), reason)
            reason = f"{against}, which rules out {own}."
            give_way = Change("require", name, _line(name, "", own), reason)
            own_wins = order is not None and order.get(name, 0) >= self._installed_at(against)
            yield from (insist, give_way) if own_wins else (give_way, insist)
        for need in needs:
            if rivals := [other for other in needs if other.needed != need.needed]:
                reason = f"{need}, and {rivals[0]}. No release meets both."
                yield Change("override", name, _line(name, need.needed.specifier, *everyone), reason)

    def other_consumers(self) -> Iterator[Change]:
        """If a package's needs cannot be met, its next release may do."""
        for need in self.needs:
            name, version = canonicalize_name(need.consumer.name), exact(need.consumer.specifier)
            if version and name not in self.variant.sources and name not in self.variant.addons:
                yield from _replacements(self.variant, name, version, f"{need}, which cannot be met.")


def _excludes(specifier: SpecifierSet, requirement: Requirement) -> bool:
    version = exact(requirement.specifier)
    return version is not None and not specifier.contains(version, prereleases=True)
