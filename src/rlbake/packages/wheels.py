"""Decides what each package needs, does it once, and keeps the result under the hash of its inputs."""

import zipfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from rlbake.base import progress
from rlbake.base.errors import MachineError, VerdictError
from rlbake.model.lock import Lock, Package, Patch
from rlbake.packages import repack
from rlbake.store import Store, key_of

# Raise this when the same inputs would give other bytes.
FORMAT = 1
RECORD_KIND = "wheel"

Builder = Callable[[Sequence[Package]], str]
"""Loads an image of the lock's system and toolchain with these packages alone, and returns its tag."""


@dataclass(frozen=True)
class Wheel:
    name: str
    version: str
    filename: str
    path: Path
    """In the store, so named by its hash. An installer needs a link to it that is called `filename`."""
    sha256: str
    patched: bool = False


def identity(lock: Lock, package: Package) -> str:
    """The hash of everything that the prepared wheel's bytes depend on. It reads no file."""
    unpatched = _unpatched_identity(lock, package)
    diffs = [patch.diff for patch in _patches(lock, package)]
    if left_out := _left_out(lock, package):
        return key_of(FORMAT, unpatched, diffs, left_out)
    return key_of(FORMAT, unpatched, diffs) if diffs else unpatched


def prepare(
    lock: Lock,
    store: Store,
    packages: Iterable[Package],
    *,
    builder: Builder | None = None,
    workspace: Path = Path(),
) -> list[Wheel]:
    """A wheel for each package, in order. Native builds need `builder`, and local folders `workspace`."""
    return _Preparation(lock, store, builder, workspace).wheels(list(packages))


def prepared(lock: Lock, store: Store, package: Package) -> Wheel | None:
    """The package's wheel, if the store has it ready."""
    return _Preparation(lock, store, None, Path()).cached(package, identity(lock, package))


def records(lock: Lock, package: Package) -> set[str]:
    """The keys under which the package's built and patched wheels are kept."""
    return {_unpatched_identity(lock, package), identity(lock, package)} - {package.sha256}


def _patches(lock: Lock, package: Package) -> list[Patch]:
    patches = [patch for patch in lock.patches if patch.package == package.name]
    # A build dependency may be another version of a patched package.
    installed = (*lock.packages, *(form for addon in lock.addons for form in addon.forms().values()))
    return patches if patches and package in installed else []


def _left_out(lock: Lock, package: Package) -> tuple[str, ...]:
    return next((addon.leave_out for addon in lock.addons if package in addon.forms().values()), ())


def _unpatched_identity(lock: Lock, package: Package) -> str:
    if package.assembly:
        recipe = package.assembly.model_dump(mode="json", exclude_defaults=True)
        return key_of(FORMAT, package.sha256, package.subdirectory, package.version, recipe)
    if package.build is None:
        return package.sha256
    native = package.build.native
    tools = [file.sha256 for file in lock.toolchain if native or file.prefix == "python"]
    if native:
        tools += [file.sha256 for file in lock.system.packages] if lock.system else []
        tools += [lock.base_image.digest] if lock.base_image else []
    requires = sorted(identity(lock, requirement) for requirement in package.build.requires)
    inputs = (package.sha256, package.subdirectory, package.build.env, native, sorted(tools), requires)
    return key_of(FORMAT, *inputs, *package.build.before)


@dataclass(frozen=True)
class _Preparation:
    lock: Lock
    store: Store
    builder: Builder | None
    workspace: Path

    def wheels(self, packages: Sequence[Package]) -> list[Wheel]:
        from rlbake.packages.inputs import gather

        wanted = [package for package in packages if self._needs_its_file(package)]
        for package in wanted:
            # What is made from a file outlives it, so the store's quick check for damage is not enough.
            if records(self.lock, package):
                self.store.has(package.sha256, rehash=True)
        gather(self.store, wanted, self.workspace)
        return [self._wheel(package) for package in packages]

    def cached(self, package: Package, key: str) -> Wheel | None:
        made = {"filename": package.filename, "sha256": key}
        if key != package.sha256:
            made = self.store.record(RECORD_KIND, key) or {}
        if not made or not self.store.has(made["sha256"]):
            return None
        patched = key != _unpatched_identity(self.lock, package)
        path = self.store.path(made["sha256"])
        return Wheel(package.name, package.version, made["filename"], path, made["sha256"], patched)

    def _needs_its_file(self, package: Package) -> bool:
        return not any(self.cached(package, key) for key in records(self.lock, package))

    def _wheel(self, package: Package) -> Wheel:
        if _patches(self.lock, package) or _left_out(self.lock, package):
            return self._once(package, identity(self.lock, package), self._patch)
        return self._unpatched(package)

    def _unpatched(self, package: Package) -> Wheel:
        if package.assembly:
            return self._once(package, _unpatched_identity(self.lock, package), self._assemble)
        if package.build:
            return self._once(package, _unpatched_identity(self.lock, package), self._build)
        path = self.store.path(package.sha256)
        return Wheel(package.name, package.version, package.filename, path, package.sha256)

    def _once(self, package: Package, key: str, make: Callable[[Package, Path], Path]) -> Wheel:
        if wheel := self.cached(package, key):
            return wheel
        with self.store.exclusive(key):
            if wheel := self.cached(package, key):
                return wheel
            with self.store.scratch() as scratch:
                try:
                    made = make(package, scratch)
                except (zipfile.BadZipFile, zlib.error) as error:
                    raise VerdictError(
                        f"The wheel of {package.name} {package.version} is not sound: {error}.",
                        "Lock another version or source of it.",
                    ) from None
                sha256 = self.store.add(made)
            patched = key != _unpatched_identity(self.lock, package)
            compiled = not patched and package.build is not None and package.build.native
            self.store.remember(
                RECORD_KIND, key, {"filename": made.name, "sha256": sha256, "compiled": compiled}
            )
        return Wheel(package.name, package.version, made.name, self.store.path(sha256), sha256, patched)

    def _patch(self, package: Package, scratch: Path) -> Path:
        from rlbake.packages.patches import changes

        original, patches = self._unpatched(package), _patches(self.lock, package)
        if patches:
            progress.say(f"Patching {package.name} {package.version}: {', '.join(p.name for p in patches)}")
        self.store.require_room(original.path.stat().st_size, f"patch {package.name}")
        edits = changes(original.path, package, patches)
        edits |= dict.fromkeys(repack.members_under(original.path, _left_out(self.lock, package)))
        repack.replace(original.path, scratch / original.filename, edits)
        return scratch / original.filename

    def _assemble(self, package: Package, scratch: Path) -> Path:
        from rlbake.packages import fallback, tree

        return fallback.assemble(
            package, tree.unpack(self.store, package, scratch / "source").project, scratch
        )

    def _build(self, package: Package, scratch: Path) -> Path:
        from rlbake.packages import backend, tree
        from rlbake.packages.interpreter import interpreter

        assert package.build is not None
        subject = f"{package.name} {package.version}"
        source = tree.unpack(self.store, package, scratch / "source")
        if not package.build.native:
            requires = {wheel.filename: wheel.path for wheel in self.wheels(package.build.requires)}
            progress.say(f"Building {subject} from source")
            python = interpreter(self.lock.toolchain, self.store)
            built = backend.on_host(package, source, scratch, python, requires).wheel()
        elif self.builder:
            from rlbake.packages.container import in_container

            progress.say(f"Compiling {subject} in a container")
            built = in_container(package, source, scratch, self.builder(package.build.requires)).wheel()
        else:
            raise MachineError(
                f"{subject} has to be compiled in a container, and the cache does not hold its wheel.",
                f"Run `rlbake build {self.lock.variant}` first, with a container engine.",
            )
        _require_match(package, built.name)
        repack.normalise(built, scratch / built.name)
        return scratch / built.name


def _require_match(package: Package, filename: str) -> None:
    name, version, _, _ = parse_wheel_filename(filename)
    if (name, Version(version.public)) != (package.name, Version(Version(package.version).public)):
        raise VerdictError(
            f"The source locked as {package.name} {package.version} built {filename}.",
            "Correct the name or version in the variant. If the build computes its version from the date or "
            f"from git, fix it with `env` under [builds.{package.name}].",
        )
