"""Lock what it takes to build a source package: its build dependencies, and whether it compiles code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from rlbake.base import progress
from rlbake.base.errors import InputError
from rlbake.model import variant
from rlbake.model.lock import Build, Package
from rlbake.net.fetch import fetch
from rlbake.packages import backend, tree
from rlbake.store import Store, key_of

Solver = Callable[[Package, Sequence[str], bool], tuple[Package, ...]]
"""Given a package, its build requirements and whether it is native: all that its build has installed."""


def architectures(variable: str, gpus: Sequence[str]) -> str:
    """The GPUs as `variable` takes them: torch's and FlashInfer's lists have dots, CMake's has none."""
    if variable.endswith("_ARCH_LIST"):
        return " ".join(gpus)
    return ";".join(gpu.replace(".", "") for gpu in gpus)


@dataclass(frozen=True)
class BuildLocker:
    store: Store
    python: Path
    gpus: Sequence[str]
    solve: Solver

    def lock(self, package: Package, settings: variant.Build) -> Package:
        """`package`, whose archive is in the store, with its `build`."""
        if settings.before:
            settings = settings.model_copy(update={"native": True})
        with self.store.scratch() as scratch:
            asked = [*tree.unpack(self.store, package, scratch / "source").requires, *settings.requires]
        draft = self._draft(package, settings, asked, native=settings.native)
        native = settings.native or self._needs_container(draft)
        if not self._needs_container(draft):
            more, compiles = self._recall("what it needs", draft, self._ask_backend)
            asked, native = asked + more, native or compiles
            if more:
                draft = self._draft(package, settings, asked, native=native)
        if not native and not self._recall("whether it compiles", draft, self._try_building)[1]:
            return draft
        return self._draft(package, settings, asked, native=True)

    def metadata(self, package: Package, settings: variant.Build) -> str:
        """The METADATA file that the package's backend computes."""
        with self.store.scratch() as scratch:
            asked = [*tree.unpack(self.store, package, scratch / "source").requires, *settings.requires]
        draft = self._draft(package, settings, asked, native=False)
        if more := self._recall("what it needs", draft, self._ask_backend)[0]:
            draft = self._draft(package, settings, asked + more, native=False)
        return self._recall("its metadata", draft, lambda hooks: ([hooks.metadata()], False))[0][0]

    def _draft(
        self, package: Package, settings: variant.Build, asked: Sequence[str], *, native: bool
    ) -> Package:
        env = dict(settings.env)
        if native and self.gpus:
            env.setdefault(settings.arch_variable, architectures(settings.arch_variable, self.gpus))
        requires = self.solve(package, [_checked(package, line) for line in asked], native)
        build = Build(requires=requires, env=dict(sorted(env.items())), native=native, before=settings.before)
        return package.model_copy(update={"build": build})

    @staticmethod
    def _needs_container(draft: Package) -> bool:
        """A torch extension's setup.py needs gigabytes and a CUDA toolkit to run, so the host does not."""
        assert draft.build is not None
        return any(p.name == "torch" or (p.build and p.build.native) for p in draft.build.requires)

    def _recall(
        self, topic: str, draft: Package, find_out: Callable[[backend.Backend], tuple[list[str], bool]]
    ) -> tuple[list[str], bool]:
        """What `find_out` learns by running the project's code, which it need not do twice."""
        key = key_of(topic, draft.model_dump(mode="json", exclude={"version", "path"}), str(self.python))
        if known := self.store.record("backend", key):
            return known["lines"], known["compiles"]
        progress.say(f"Running the build code of {draft.name} to learn {topic}")
        with self.store.scratch() as scratch:
            lines, compiles = find_out(self._backend(draft, scratch))
        self.store.remember("backend", key, {"lines": lines, "compiles": compiles})
        return lines, compiles

    def _backend(self, draft: Package, scratch: Path) -> backend.Backend:
        assert draft.build is not None
        source = tree.unpack(self.store, draft, scratch / "source")
        fetch(self.store, draft.build.requires)
        wheels = {}
        for number, requirement in enumerate(draft.build.requires):
            if requirement.build is None:
                wheels[requirement.filename] = self.store.path(requirement.sha256)
            else:
                (scratch / str(number)).mkdir()
                built = self._backend(requirement, scratch / str(number)).wheel()
                wheels[built.name] = built
        return backend.on_host(draft, source, scratch, self.python, wheels)

    @staticmethod
    def _ask_backend(hooks: backend.Backend) -> tuple[list[str], bool]:
        try:
            return hooks.requires(), hooks.wanted_a_compiler()
        except backend.BuildFailed:
            # It may get further in the container, which has the image's compilers and libraries.
            if hooks.wanted_a_compiler() or (hooks.package.build and hooks.package.build.native):
                return [], True
            raise

    @staticmethod
    def _try_building(hooks: backend.Backend) -> tuple[list[str], bool]:
        """A project that falls back to pure Python when its compiler fails still counts as native."""
        try:
            pure = hooks.wheel().name.endswith("-none-any.whl")
        except backend.BuildFailed:
            if hooks.wanted_a_compiler():
                return [], True
            raise
        return [], hooks.wanted_a_compiler() or not pure


def _checked(package: Package, line: str) -> str:
    try:
        return str(Requirement(line))
    except (InvalidRequirement, TypeError):
        raise InputError(
            f"{package.filename} names the build dependency {line!r}, which is not a requirement.",
            f"Use another version or source of {package.name}.",
        ) from None
