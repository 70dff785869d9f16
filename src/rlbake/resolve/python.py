"""Resolve a variant's Python packages: one file for each, named by its hash and by no index's address."""

import contextlib
import dataclasses
import datetime
import subprocess
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from rlbake.base import progress
from rlbake.base.errors import InputError, VerdictError
from rlbake.model.lock import Addon, Lock, Package, with_build_requirements
from rlbake.model.variant import Build, Variant, requirement_name
from rlbake.net.fetch import download, fetch
from rlbake.net.index import Index
from rlbake.packages import tree
from rlbake.resolve import explain, python_sources, uv
from rlbake.resolve.python_builds import BuildLocker
from rlbake.resolve.python_metadata import Metadata
from rlbake.resolve.uv import Pin
from rlbake.store import Store

__all__ = ["Pin", "PythonLock", "resolve", "solve"]


@dataclass(frozen=True)
class PythonLock:
    packages: tuple[Package, ...]
    addons: tuple[Addon, ...]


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
        return _Resolution(
            variant, store, python, kept, set(map(canonicalize_name, upgrade)), stand_ins
        ).run()


class _Resolution:
    def __init__(
        self,
        variant: Variant,
        store: Store,
        python: Path,
        previous: Lock | None,
        upgrade: Collection[str],
        folder: Path,
    ) -> None:
        self.variant, self.store, self.python, self.folder = variant, store, python, folder
        self.upgrade = upgrade
        # Given "3.12", uv would judge markers and Requires-Python as 3.12.0 does.
        ask = [str(python), "-ISc", "import sys; print(*sys.version_info[:3], sep='.')"]
        self.release = subprocess.run(ask, check=True, capture_output=True, text=True).stdout.strip()
        installed, addons = (previous.packages, previous.addons) if previous else ((), ())
        forms = [form for addon in addons for form in (addon.prebuilt, addon.source) if form]
        self.before = {p.name: p for p in installed if p.name not in upgrade}
        self.all_before = [p for p in with_build_requirements((*installed, *forms)) if p.name not in upgrade]
        self.builds = BuildLocker(store, python, variant.gpus, self._build_requirements)
        # Packages that the resolver knows by a stand-in, and the stand-ins' addresses.
        self.sourced: dict[str, Package] = {}
        self.addresses: dict[str, str] = {}
        self.versions: dict[str, str] = {}
        self.building: list[str] = []

    def run(self) -> PythonLock:
        variant = self.variant
        if both := set(variant.sources) & set(variant.addons):
            name = min(both)
            raise InputError(
                f"{variant.where('sources', name)}: '{name}' is both a source and an add-on.",
                f"Move the source to [addons.{name}.source], or leave the add-on out with 'drop'.",
            )
        for name, source in variant.sources.items():
            key = ("sources", name)
            self._stand_in(python_sources.acquire(variant, self.store, key, source, self._previous(name)))
        for name, addon in variant.addons.items():
            described = Metadata(name, self._addon_version(name), addon.requires)
            self.addresses[name] = described.stand_in(self.folder, ())

        pins = {name: pin for name, pin in self._installed().items() if name not in variant.addons}
        self.versions = {name: pin.version for name, pin in pins.items()}
        explain.refuse_overruled(variant, self.versions)
        packages = tuple(self._package(pins[name]) for name in sorted(pins))
        addons = tuple(self._addon(name) for name in variant.addons)
        everything = with_build_requirements((*packages, *(addon.source for addon in addons if addon.source)))
        explain.refuse_idle(variant, {package.name for package in everything} | set(variant.addons))
        return PythonLock(packages, addons)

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
        )

    def _overrides(self) -> list[str]:
        """An override replaces every requirement on its package, so it has to carry a stand-in's address."""
        lines = []
        for requirement in (Requirement(override.requirement) for override in self.variant.overrides):
            if address := self.addresses.get(canonicalize_name(requirement.name)):
                extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
                lines.append(f"{requirement.name}{extras} @ {address}")
            else:
                lines.append(str(requirement))
        return lines

    @contextlib.contextmanager
    def _explained(self, building: str = "") -> Iterator[None]:
        try:
            yield
        except uv.Unsatisfiable as error:
            sourced = {name: package.version for name, package in self.sourced.items()}
            raise explain.unsatisfiable(self.variant, error, sourced, building) from None
        except uv.UnknownPackage as error:
            raise explain.unknown(self.variant, error, building) from None

    def _installed(self) -> dict[str, Pin]:
        variant = self.variant
        while True:
            stated = [*variant.requirements, *(line for a in variant.addons.values() for line in a.requires)]
            stated += [f"{name} @ {address}" for name, address in self.addresses.items()]
            question = self._question(
                stated, {name: package.version for name, package in self.before.items()}
            )
            try:
                with self._explained():
                    answer = uv.ask(dataclasses.replace(question, overrides=self._overrides()))
            except uv.UnreadableSdist as error:
                if error.name in self.sourced:
                    raise
                # uv knows nothing of [builds], so ask the sdist here, where those settings apply.
                self._stand_in(self._index_sdist(error.name, error.version))
                continue
            for warning in answer.warnings:
                progress.say(f"warning: {warning}")
            return answer.pins

    def _index_sdist(self, name: str, version: str) -> Package:
        question = dataclasses.replace(
            self._question([f"{name}=={version}"], {}), no_deps=True, sdists_only=True
        )
        package = self._from_index(uv.ask(question).pins[name])
        fetch(self.store, [package])
        return package

    def _stand_in(self, package: Package) -> None:
        name = package.name
        try:
            described = self._metadata(package)
        except ValueError as error:
            raise InputError(
                f"{self.variant.where('sources', name)}: the metadata of '{name}' is not valid: {error}",
                "Correct it, or use another source.",
            ) from None
        if described.name != name:
            raise InputError(
                f"{self.variant.where('sources', name)}: the source of '{name}' holds '{described.name}'.",
                f"Call it [sources.{described.name}], or name the right folder with `subdirectory`.",
            )
        self.sourced[name] = package.model_copy(update={"version": described.version})
        self.addresses[name] = described.stand_in(self.folder, {*self.variant.sources, *self.variant.addons})

    def _metadata(self, package: Package) -> Metadata:
        if package.filename.endswith(".whl"):
            return Metadata.of_wheel(self.store.path(package.sha256))
        with self.store.scratch() as scratch:
            declared = Metadata.declared(tree.unpack(self.store, package, scratch / "source"))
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
        if sha256 is None:
            Index.default()  # This takes up the user's credentials, which uv leaves out of its addresses.
            sha256 = download(self.store, pin.url, None)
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
            pins = uv.ask(question).pins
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
