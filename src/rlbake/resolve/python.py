"""Resolve a variant's Python packages: one file for each, named by its hash and by no index's address."""

import contextlib
import dataclasses
import datetime
import functools
import subprocess
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from rlbake.base import progress
from rlbake.base.errors import InputError, MachineError, VerdictError
from rlbake.model.lock import Addon, Lock, Package, with_build_requirements
from rlbake.model.variant import Addon as StatedAddon
from rlbake.model.variant import Build, Variant, requirement_name
from rlbake.net import http
from rlbake.net.fetch import download, fetch
from rlbake.net.index import Index, local_path
from rlbake.packages import tree
from rlbake.packages.backend import BuildFailed
from rlbake.resolve import explain, python_sources, releases, repair, shipped_addons, uv
from rlbake.resolve.python_builds import BuildLocker
from rlbake.resolve.python_metadata import Metadata
from rlbake.resolve.repair import Stuck
from rlbake.resolve.specifiers import requirement_line
from rlbake.resolve.uv import Pin
from rlbake.store import Store, key_of

__all__ = ["Choice", "Pin", "PythonLock", "Resolver", "resolve", "solve"]

# rlbake adds these to every image, so an old stack's date must not rule them out.
_INSTALLERS = ("pip", "uv")
_EARLIEST_INSTALLERS = datetime.date(2025, 1, 1)


@dataclass(frozen=True)
class PythonLock:
    packages: tuple[Package, ...]
    addons: tuple[Addon, ...]
    notes: tuple[str, ...] = ()
    """What the user should know of how it came about."""


@dataclass(frozen=True)
class Choice:
    pins: Mapping[str, Pin]
    addons: Mapping[str, StatedAddon]
    """The variant's own, and those that take the place of a requirement."""
    passed_over: Mapping[str, str]
    """By package, the newer release that was not taken because it has no wheel."""


def solve(
    requirements: Sequence[str],
    *,
    python_version: str = "3.12",
    as_of: datetime.date | None = None,
    overrides: Sequence[str] = (),
    prefer: Mapping[str, str] | None = None,
    python: Path | None = None,
    no_deps: bool = False,
) -> dict[str, Pin]:
    """What `requirements` resolve to on the image's platform. Raises `uv.Unsatisfiable` if they don't."""
    question = uv.Question(
        requirements, python_version, as_of, overrides, prefer=prefer or {}, python=python, no_deps=no_deps
    )
    return uv.ask(question).pins


def resolve(
    variant: Variant,
    store: Store,
    python: Path,
    previous: Lock | None = None,
    upgrade: Collection[str] = (),
    upgrade_all: bool = False,
) -> PythonLock:
    """Pins in `previous` stay while they fit, except those of the packages named in `upgrade`."""
    progress.say(f"Resolving the Python packages of {variant.name} as of {variant.as_of}")
    with store.scratch() as stand_ins:
        kept = None if upgrade_all else previous
        resolver = Resolver(store, python, stand_ins, kept, set(map(canonicalize_name, upgrade)))
        try:
            resolved = resolver.lock(variant)
        except Stuck as stuck:
            progress.say("That failed. Looking for a change that works")
            raise explain.advised(stuck.error, repair.advise(variant, stuck, resolver.lock)) from None
    for note in resolved.notes:
        progress.say(note)
    return resolved


@dataclass(frozen=True)
class Resolver:
    """Resolves a variant, and changed copies of it, while it reads each source once.

    Its methods raise `Stuck` if a change to the variant might help.
    """

    store: Store
    python: Path
    folder: Path
    """An empty directory, for stand-ins."""
    previous: Lock | None = None
    upgrade: Collection[str] = ()
    prefer: Mapping[str, str] = field(default_factory=dict)
    """Versions to keep where they fit, besides those of `previous`."""
    guessed: Collection[str] = ()
    """Packages that nobody asked for by name. Their build code is never run."""
    described: dict[str, tuple[Package, Metadata]] = field(default_factory=dict)
    answers: dict[str, uv.Answer] = field(default_factory=dict)
    passed_over: dict[str, str] = field(default_factory=dict)
    """By package, a release with no wheel that an earlier attempt found a way around."""
    torch_sdists: dict[tuple[str, str], Metadata | None] = field(default_factory=dict)
    """By name and version, the sdists that need torch to build, and their dependencies if they list them."""

    def ask(self, question: uv.Question) -> uv.Answer:
        key = repr(question)
        if key not in self.answers:
            self.answers[key] = uv.ask(question)
        return self.answers[key]

    def choose(self, variant: Variant) -> Choice:
        """The versions alone, which is much faster than finding out how to build the sdists among them."""
        return _Resolution(self, variant).choose()

    def lock(self, variant: Variant) -> PythonLock:
        return _Resolution(self, variant).run()

    def metadata(self, variant: Variant, name: str) -> Metadata:
        """What one of the variant's sources says that it is and needs."""
        return _Resolution(self, variant).source(name)[1]


@functools.cache
def _release(python: Path, wanted: str) -> str:
    """Given "3.12", uv would judge markers and Requires-Python as 3.12.0 does."""
    ask = [str(python), "-ISc", "import sys; print(*sys.version_info[:3], sep='.')"]
    release = subprocess.run(ask, check=True, capture_output=True, text=True).stdout.strip()
    # Until the image's own interpreter is at hand, assume a late bug-fix release, as conda-forge will give.
    return release if release.startswith(f"{wanted}.") else f"{wanted}.99"


def _size_of(url: str) -> int | None:
    """An index with HTML pages gives no sizes, and a package's size decides which layer it gets."""
    if path := local_path(url):
        return path.stat().st_size
    try:
        headers = {"Accept-Encoding": "identity"}
        answer = http.retrying(url, lambda: http.client().head(url, headers=headers).raise_for_status())
    except MachineError:
        return None  # Some hosts refuse HEAD. A download will tell.
    length = answer.headers.get("Content-Length", "")
    return int(length) if length.isdigit() and int(length) else None


class _Resolution:
    def __init__(self, resolver: Resolver, variant: Variant) -> None:
        self.resolver, self.variant = resolver, variant
        self.store, self.python, self.folder = resolver.store, resolver.python, resolver.folder
        self.upgrade, previous = resolver.upgrade, resolver.previous
        self.release = _release(self.python, variant.python)
        installed, addons = (previous.packages, previous.addons) if previous else ((), ())
        forms = [form for addon in addons for form in (addon.prebuilt, addon.source) if form]
        self.before = {p.name: p for p in installed if p.name not in self.upgrade}
        self.all_before = [
            p for p in with_build_requirements((*installed, *forms)) if p.name not in self.upgrade
        ]
        self.builds = BuildLocker(self.store, self.python, variant.gpus, self._build_requirements)
        # Packages that the resolver knows by a stand-in, and the stand-ins' addresses.
        self.sourced: dict[str, Package] = {}
        self.addresses: dict[str, str] = {}
        self.versions: dict[str, str] = {}
        self.building: list[str] = []
        self.passed_over = resolver.passed_over
        self.notes: list[str] = []

    def choose(self) -> Choice:
        variant = self.variant
        if both := set(variant.sources) & set(variant.addons):
            name = min(both)
            raise InputError(
                f"{variant.where('sources', name)}: '{name}' is both a source and an add-on.",
                f"Move the source to [addons.{name}.source], or leave the add-on out with 'drop'.",
            )
        for name in variant.addons:
            self._stand_in_for_addon(name)
        declared = [line for name in variant.sources for line in self.source(name)[1].requires]
        for requirement in map(Requirement, [*variant.requirements, *declared]):
            if not requirement.marker and self._needs_addon(canonicalize_name(requirement.name)):
                self._add_addon(requirement)
        # Only now is it known which of a source's URLs an add-on stands in for.
        for name in variant.sources:
            self._stand_in(*self.source(name))
        pins = {name: pin for name, pin in self._installed().items() if name not in self.variant.addons}
        self.versions = {name: pin.version for name, pin in pins.items()}
        explain.refuse_overruled(variant, self.versions)
        return Choice(pins, self.variant.addons, self.passed_over)

    def run(self) -> PythonLock:
        pins = self.choose().pins
        variant = self.variant
        packages = []
        for name in sorted(pins):
            with self._blaming(name, pins[name].version):
                packages.append(self._package(pins[name]))
        addons = tuple(self._addon(name) for name in variant.addons)
        everything = with_build_requirements((*packages, *(addon.source for addon in addons if addon.source)))
        explain.refuse_idle(variant, {package.name for package in everything} | set(variant.addons))
        for name, version in self.passed_over.items():
            if name in pins:
                self.notes.append(f"{name} {version} has no wheel, so the lock has {pins[name].version}.")
        if undated := [name for name, pin in pins.items() if self._escapes_as_of(pin)]:
            self.notes.append(explain.undated(variant, undated))
        return PythonLock(tuple(packages), addons, tuple(self.notes))

    def source(self, name: str) -> tuple[Package, Metadata]:
        variant, described = self.variant, self.resolver.described
        key = key_of(name, variant.sources[name].model_dump(), self._settings(name).model_dump())
        if key not in described:
            package = python_sources.acquire(
                variant, self.store, ("sources", name), variant.sources[name], self._previous(name)
            )
            with self._blaming(name, ""):
                described[key] = package, self._described(package)
        return described[key]

    def _escapes_as_of(self, pin: Pin) -> bool:
        if pin.name in self.sourced or pin.name in _INSTALLERS or not pin.url.startswith("http"):
            return False
        return pin.uploaded is None or pin.uploaded > self.variant.as_of

    def _previous(self, name: str) -> Package | None:
        return next((package for package in self.all_before if package.name == name and package.build), None)

    def _question(self, requirements: Sequence[str], prefer: Mapping[str, str]) -> uv.Question:
        files = frozenset(package.filename for package in self.all_before)
        return uv.Question(
            requirements,
            self.release,
            self.variant.as_of,
            prefer=prefer,
            prefer_files=files,
            python=self.python,
            later=dict.fromkeys(_INSTALLERS, max(self.variant.as_of, _EARLIEST_INSTALLERS)),
        )

    def _overrides(self) -> list[str]:
        """An override replaces every requirement on its package, so it has to carry a stand-in's address."""
        lines = []
        for requirement in (Requirement(override.requirement) for override in self.variant.overrides):
            if address := self.addresses.get(canonicalize_name(requirement.name)):
                lines.append(requirement_line(requirement.name, requirement.extras, f" @ {address}"))
            else:
                lines.append(str(requirement))
        return lines

    @contextlib.contextmanager
    def _explained(self, building: str = "") -> Iterator[None]:
        try:
            yield
        except uv.Unsatisfiable as error:
            sourced = {name: package.version for name, package in self.sourced.items()}
            explained = explain.unsatisfiable(self.variant, error, sourced, building)
            raise (explained if building else Stuck(explained, error.explanation)) from None
        except uv.UnknownPackage as error:
            raise explain.unknown(self.variant, error, building) from None

    @contextlib.contextmanager
    def _blaming(self, name: str, version: str) -> Iterator[None]:
        """What goes wrong in here is a failure to build this package."""
        try:
            yield
        except (BuildFailed, explain.Conflict, uv.UnreadableSdist) as error:
            raise Stuck(error, error.message, unbuildable=name, version=version) from None

    def _ask(self, wheels_only: Collection[str] = ()) -> uv.Answer:
        variant = self.variant
        stated = [*variant.requirements, *(line for a in variant.addons.values() for line in a.requires)]
        stated += [f"{name} @ {address}" for name, address in self.addresses.items()]
        prefer = {**self.resolver.prefer, **{name: package.version for name, package in self.before.items()}}
        torch_sdists = self.resolver.torch_sdists
        while True:
            question = dataclasses.replace(
                self._question(stated, prefer),
                overrides=self._overrides(),
                wheels_only=sorted({*self.resolver.guessed, *self.passed_over, *wheels_only}),
                known=[known for known in torch_sdists.values() if known],
                may_install_torch=None in torch_sdists.values(),
            )
            try:
                return self.resolver.ask(question)
            except uv.NeedsTorch as error:
                release = error.name, error.version
                # If uv asks again, it has not taken our answer.
                torch_sdists[release] = None if release in torch_sdists else self._listed_by_sdist(*release)
                if torch_sdists[release] is None:
                    progress.say(f"uv will download torch, to find out what {error.name} depends on")

    def _listed_by_sdist(self, name: str, version: str) -> Metadata | None:
        """The sdist's PKG-INFO. Its build may compute other dependencies, so uv itself does not trust it."""
        with self.store.scratch() as scratch:
            source = tree.unpack(self.store, self._index_sdist(name, version), scratch / "source")
            try:
                listed = Metadata.parse((source.project / "PKG-INFO").read_text("utf-8", "replace"))
            except (OSError, ValueError):
                return None
        # Older build tools left the dependencies out of that file.
        return dataclasses.replace(listed, name=name, version=version) if listed.requires else None

    def _installed(self) -> dict[str, Pin]:
        considered: set[str] = set()
        while True:
            unreadable = None
            try:
                with self._explained():
                    answer = self._ask()
                sdists = {
                    n: pin.version for n, pin in answer.pins.items() if not pin.filename.endswith(".whl")
                }
            except uv.UnreadableSdist as error:
                if error.name in self.sourced:
                    raise
                unreadable, sdists = error, {error.name: error.version}
            fresh = {name: version for name, version in sdists.items() if name not in considered}
            if any(self._avoid_building(name, version, considered) for name, version in fresh.items()):
                continue
            if unreadable is None:
                self.notes += [f"warning: {warning}" for warning in answer.warnings]
                return answer.pins
            # uv knows nothing of [builds], so ask the sdist here, where those settings apply.
            with self._blaming(unreadable.name, unreadable.version):
                package = self._index_sdist(unreadable.name, unreadable.version)
                self._stand_in(package, self._described(package))

    def _avoid_building(self, name: str, version: str, considered: set[str]) -> bool:
        """Take an add-on, or a release with a wheel, in place of this sdist. Says whether that was done."""
        considered.add(name)
        if self._needs_addon(name):
            self._add_addon(Requirement(f"{name}=={version}"))
            return True
        chosen_before = name in self.before and self.before[name].version == version
        if chosen_before or name in self.variant.builds:
            return False
        if not releases.has_compiled_wheels(name, self.variant.python, self.variant.as_of):
            return False
        try:
            self._ask([name])
        except uv.Unsatisfiable:
            return False
        except uv.UnreadableSdist:
            pass  # That is another package's sdist, which is considered next.
        self.passed_over[name] = version
        return True

    def _needs_addon(self, name: str) -> bool:
        variant = self.variant
        settled = {*variant.addons, *variant.sources, *variant.builds}
        return name not in settled and name in shipped_addons.names()

    def _add_addon(self, requirement: Requirement) -> None:
        name, variant = canonicalize_name(requirement.name), self.variant
        addon = shipped_addons.like_shipped(name, requirement.specifier, variant.python, variant.as_of)
        self.variant = variant.model_copy(update={"addons": {**variant.addons, name: addon}})
        self._stand_in_for_addon(name)
        self.notes.append(f"{name} {addon.version} is locked as an add-on, as in the shipped variants.")

    def _stand_in_for_addon(self, name: str) -> None:
        described = Metadata(name, self._addon_version(name), self.variant.addons[name].requires)
        self.addresses[name] = described.stand_in(self.folder, ())

    def _index_sdist(self, name: str, version: str) -> Package:
        # The version is exact, so the date has nothing to choose.
        question = dataclasses.replace(
            self._question([f"{name}=={version}"], {}), no_deps=True, sdists_only=True, as_of=None, later={}
        )
        package = self._from_index(uv.ask(question).pins[name])
        fetch(self.store, [package])
        return package

    def _described(self, package: Package) -> Metadata:
        try:
            return self._metadata(package)
        except ValueError as error:
            name = package.name
            raise InputError(
                f"{self.variant.where('sources', name)}: the metadata of '{name}' is not valid: {error}",
                "Correct it, or use another source.",
            ) from None

    def _stand_in(self, package: Package, described: Metadata) -> None:
        name = package.name
        if described.name != name:
            raise InputError(
                f"{self.variant.where('sources', name)}: the source of '{name}' holds '{described.name}'.",
                f"Call it [sources.{described.name}], or name the right directory with `subdirectory`.",
            )
        self.sourced[name] = package.model_copy(update={"version": described.version})
        self.addresses[name] = described.stand_in(self.folder, {*self.variant.sources, *self.variant.addons})

    def _metadata(self, package: Package) -> Metadata:
        if package.filename.endswith(".whl"):
            return Metadata.of_wheel(self.store.path(package.sha256))
        with self.store.scratch() as scratch:
            declared = Metadata.of_pyproject(tree.unpack(self.store, package, scratch / "source").pyproject)
        return declared or Metadata.parse(self.builds.metadata(package, self._settings(package.name)))

    def _settings(self, name: str) -> Build:
        return self.variant.builds.get(name, Build())

    def _from_index(self, pin: Pin) -> Package:
        known = next((p for p in self.all_before if p.filename == pin.filename and not p.url), None)
        if known and pin.sha256 and pin.sha256 != known.sha256:
            raise VerdictError(
                f"The index now gives {pin.filename} the hash {pin.sha256}; it was locked as {known.sha256}.",
                f"If you trust the new file, lock it with `rlbake lock --upgrade-package {pin.name}`.",
            )
        sha256, size = (known.sha256, known.size or pin.size) if known else (pin.sha256, pin.size)
        if sha256 is None or size is None:
            Index.default()  # This takes up the user's credentials, which uv leaves out of its addresses.
            size = size or _size_of(pin.url)
        if sha256 is None or size is None:
            sha256 = download(self.store, pin.url, sha256)
            size = self.store.path(sha256).stat().st_size
        return Package(name=pin.name, version=pin.version, filename=pin.filename, size=size, sha256=sha256)

    def _package(self, pin: Pin) -> Package:
        stood_in = pin.name in self.sourced and self.folder.name in pin.url
        package = self.sourced[pin.name] if stood_in else self._from_index(pin)
        return (
            package if package.filename.endswith(".whl") else self._built(package, self._settings(pin.name))
        )

    def _built(self, package: Package, settings: Build) -> Package:
        if package.name in self.building:
            raise VerdictError(
                f"These packages need each other to build: {' -> '.join([*self.building, package.name])}.",
                "Pin one of them to a version that has a wheel, with `requires` under [builds.NAME].",
            )
        fetch(self.store, [package])
        self.building.append(package.name)
        try:
            return self.builds.lock(package, settings)
        finally:
            self.building.pop()

    def _build_requirements(
        self, package: Package, asked: Sequence[str], native: bool
    ) -> tuple[Package, ...]:
        earlier = self._previous(package.name)
        held = earlier.build.requires if earlier and earlier.build else ()
        question = self._question(asked, {p.name: p.version for p in held if p.name not in self.upgrade})
        own = [f"{name} @ {self.addresses[name]}" for name in self.sourced if name != package.name]
        question = dataclasses.replace(question, constraints=own)
        if native:
            # Compiled code must meet at run time what it was compiled against, above all the same torch.
            overrides = [line for line in self._overrides() if requirement_name(line) != "torch"]
            if "torch" in self.versions:
                address = self.addresses.get("torch")
                overrides.append(f"torch @ {address}" if address else f"torch=={self.versions['torch']}")
            prefer = {**question.prefer, **self.versions}
            question = dataclasses.replace(question, prefer=prefer, overrides=overrides)
        with self._explained(package.name):
            pins = self.resolver.ask(question).pins
        return tuple(self._package(pins[name]) for name in sorted(pins))

    def _addon_version(self, name: str) -> str:
        try:
            return str(Version(self.variant.addons[name].version))
        except InvalidVersion as error:
            where = self.variant.where("addons", name)
            raise InputError(
                f"{where}: 'addons.{name}.version': {error}", 'Give one such as "2.8.3".'
            ) from None

    def _addon(self, name: str) -> Addon:
        variant, stated, version = self.variant, self.variant.addons[name], self._addon_version(name)
        where = f"{variant.where('addons', name)}: 'addons'"
        prebuilt = None
        if stated.prebuilt:
            prebuilt = python_sources.wheel_at(
                variant, where, name, stated.prebuilt.url, stated.prebuilt.sha256
            )
            if Version(Version(prebuilt.version).public) != Version(Version(version).public):
                raise InputError(
                    f"{where}: {prebuilt.filename} is not version {version}.", "Correct one of them."
                )

        source: Package | None = None
        if stated.source:
            acquired = python_sources.acquire(
                variant, self.store, ("addons", name), stated.source, self._previous(name)
            )
            if acquired.filename.endswith(".whl"):
                raise InputError(
                    f"{where}: the source of '{name}' is a wheel.", f"Move it to [addons.{name}.prebuilt]."
                )
            source = acquired.model_copy(update={"version": version})
        elif not prebuilt or stated.build != Build():
            # Only when asked for: an index's project of the same name as a private wheel is a stranger's.
            with self._explained(name):
                source = self._index_sdist(name, version)
        return Addon(
            name=name,
            version=version,
            suffix=stated.suffix,
            prebuilt=prebuilt,
            source=source and self._built(source, stated.build.model_copy(update={"native": True})),
            env=dict(stated.env),
            without=stated.without,
        )
