"""Builds a variant: settles its add-ons, checks the stack, runs a builder and delivers the image."""

import contextlib
import functools
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from rlbake.base import progress
from rlbake.base.errors import InputError, MachineError, VerdictError
from rlbake.build import direct, last_built
from rlbake.build.last_built import LastBuilt
from rlbake.build.layers import LayerMaker, Listener, expected_size
from rlbake.model.lock import Addon, Lock, Package
from rlbake.model.plan import Plan, make_plan, minor
from rlbake.model.variant import Variant
from rlbake.oci.image import Image, require_layout, write_layout
from rlbake.packages import wheels
from rlbake.store import Store
from rlbake.workspace import Workspace

if TYPE_CHECKING:
    from rlbake.build.context import Ingredients
    from rlbake.engine import Engine

BuilderName = Literal["direct", "dockerfile"]
_SOON_WRITTEN = 100_000_000


@dataclass(frozen=True)
class BuildOptions:
    builder: BuilderName | None = None
    """By default "direct", unless the workspace overrides a block of the Dockerfile template."""
    load: bool | None = None
    """Whether to load the image into an engine. By default, if one answers."""
    oci: Path | None = None
    without: tuple[str, ...] = ()
    from_source: tuple[str, ...] = ()
    fallback: tuple[str, ...] = ()
    strict: bool = False
    """Fail if an add-on's compiled form is unavailable, instead of taking its fallback or leaving it out."""
    whole: bool = False
    """Fail instead of leaving an add-on out. Its fallback is good enough."""
    check: bool = True


@dataclass(frozen=True)
class Built:
    plan: Plan
    image: Image
    builder: BuilderName
    layout: Path
    loaded: bool
    conflicts: tuple[direct.Conflict, ...] = ()
    written: frozenset[str] = field(default_factory=frozenset)

    @property
    def lock(self) -> Lock:
        return self.plan.lock

    @property
    def tag(self) -> str:
        return self.plan.tag

    @property
    def fixed_tag(self) -> str:
        return self.plan.fixed_tag(self.image.config_digest)

    @property
    def left_out(self) -> list[Addon]:
        return [addon for addon in self.lock.addons if addon not in self.plan.addons]


def _connect(purpose: str) -> "Engine":
    from rlbake import engine

    try:
        return engine.connect()
    except MachineError as error:
        raise MachineError(f"{purpose} needs a container engine. {error.message}", error.hint) from None


def compile_image(lock: Lock, store: Store, workspace: Path) -> wheels.Builder:
    """Makes the image in which a package is compiled: the lock's compilers, and its build dependencies."""

    def builder(packages: Sequence[Package]) -> str:
        engine = _connect("Compiling a package")
        bare = {"variant": "compiler", "packages": tuple(packages), "patches": (), "addons": (), "steps": ()}
        plan = make_plan(lock.model_copy(update=bare | {"env": {}}))
        image = direct.assemble(plan, store, workspace=workspace, builder=builder).image
        engine.load(image, [tag := plan.fixed_tag(image.config_digest)])
        return tag

    return builder


def _settle_addons(maker: LayerMaker, options: BuildOptions) -> Plan:
    """The plan, with each add-on that can be had."""
    from rlbake.packages import addons

    lock, store = maker.lock, maker.store
    without, from_source, fallback = list(options.without), list(options.from_source), list(options.fallback)
    asked = make_plan(lock, without, from_source, fallback)
    for addon, layer in zip(
        asked.addons, [each for each in asked.layers if each.tier == "addon"], strict=True
    ):
        route = asked.routes[addon.name]
        no_prebuilt = route == "fallback" and addon.name not in fallback
        if no_prebuilt and (options.strict or addons.substitute(lock, addon, store) == "source"):
            from_source.append(addon.name)
        if route != "prebuilt" or maker.cached(layer):
            continue
        try:
            addons.obtain(lock, addon, store, workspace=maker.workspace)
        except addons.PrebuiltUnreachable as error:
            substitute = addons.substitute(lock, addon, store)
            if substitute == "source":
                progress.say(f"{error.message}\nUsing the cached source build of {addon.name}.")
                from_source.append(addon.name)
            elif substitute == "fallback" and not options.strict:
                progress.say(f"{error.message}\nUsing the fallback of {addon.name}.")
                fallback.append(addon.name)
            elif options.strict or options.whole:
                raise
            else:
                progress.say(f"{error.message}\n{error.hint}\nGoing on without {addon.name}.")
                without.append(addon.name)
    return make_plan(lock, without, from_source, fallback)


def _choose_builder(workspace: Workspace, name: str, asked: BuilderName | None) -> BuilderName:
    overridden = False
    if (workspace.root / "templates").is_dir():
        from rlbake.build import render

        overridden = render.overridden(workspace, name)
    if overridden and asked == "direct":
        raise InputError(
            f"The direct builder cannot follow the workspace's Dockerfile template for '{name}'.",
            "Leave out --builder, or remove the override.",
        )
    return asked or ("dockerfile" if overridden else "direct")


def _engine_for(lock: Lock, builder: BuilderName, load: bool | None) -> "Engine | None":
    if builder == "dockerfile" or lock.steps:
        return _connect("The Dockerfile builder" if builder == "dockerfile" else "A variant with 'steps'")
    if load is False:
        return None
    try:
        return _connect("Loading the image")
    except MachineError as error:
        if load:
            raise
        progress.say(f"The image will not be loaded. {error.message.partition('. ')[2]}")
        return None


def _deliver_layout(image: Image, plan: Plan, store: Store, folder: Path | None) -> Path:
    if folder:
        write_layout(image, folder, plan.tag)
        return folder.absolute()
    # The cache's layout holds the latest build alone, so that it keeps no old layer alive.
    folder = store.directory("images") / plan.lock.variant
    with store.exclusive(f"layout-{plan.lock.variant}"):
        shutil.rmtree(folder, ignore_errors=True)
        write_layout(image, folder, plan.tag)
    return folder


def _start(workspace: Workspace, store: Store, lock: Lock, options: BuildOptions) -> tuple[LayerMaker, Plan]:
    maker = LayerMaker(lock, store, workspace.root, compile_image(lock, store, workspace.root))
    return maker, _settle_addons(maker, options)


def _ingredients(maker: LayerMaker, plan: Plan) -> "Ingredients":
    from rlbake.build.context import Ingredients

    archives = maker.make(plan.archives)
    ready = maker.fetch([layer for layer in plan.layers if layer.kind == "wheels"])
    return Ingredients(
        archives={made.layer.name: made.layer for made in archives},
        wheels={wheel.name: wheel for wheel in ready.values()},
        base=direct.base_image(plan, maker.store),
    )


def ingredients(
    workspace: Workspace, store: Store, name: str, options: BuildOptions | None = None
) -> "tuple[Plan, Ingredients]":
    """The variant's plan, and the files that its Dockerfile reads."""
    maker, plan = _start(workspace, store, workspace.lock(name), options or BuildOptions())
    return plan, _ingredients(maker, plan)


def _with_buildkit(
    workspace: Workspace, maker: LayerMaker, engine: "Engine", plan: Plan, load: bool
) -> direct.Assembled:
    from rlbake.build import dockerfile, wheel_layer

    files = _ingredients(maker, plan)
    owned = wheel_layer.owned(list(files.wheels.values()), minor(plan.lock.python))
    conflicts = direct.conflicts([owned])
    direct.refuse_overwrites(plan, conflicts)
    image = dockerfile.build(workspace, maker.store, engine, plan, files, keep=load)
    return direct.Assembled(image, conflicts, frozenset())


def _directly(
    workspace: Workspace,
    maker: LayerMaker,
    engine: "Engine | None",
    plan: Plan,
    load: bool,
    listener: Listener,
) -> direct.Assembled:
    assembled = direct.assemble(
        plan, maker.store, workspace=workspace.root, builder=maker.builder, listener=listener
    )
    if engine and plan.lock.steps:
        from rlbake.build import dockerfile

        image = dockerfile.add_steps(workspace, maker.store, engine, plan, assembled.image, keep=load)
        return replace(assembled, image=image)
    return assembled


def _only_warn(enforce: Callable[[], object]) -> None:
    """A lock from an earlier release must still build, even if this release's check finds more in it."""
    try:
        enforce()
    except VerdictError as error:
        progress.say(f"warning: {error.message}")
        progress.say("The lock is from an earlier rlbake, so it is built anyway. `publish` will refuse it.")


@contextlib.contextmanager
def _checked(variant: Variant, maker: LayerMaker, plan: Plan, plain: bool) -> Iterator[Listener]:
    """Let no image out of the block if its stack has errors."""
    from rlbake import check
    from rlbake.check.background import alongside

    lock = plan.lock
    without = [addon.name for addon in lock.addons if addon not in plan.addons]
    enforce: Callable[[], object] = functools.partial(
        check.enforce, lock, maker.store, variant.accept, without=without, workspace=maker.workspace
    )
    if variant.inherited_from:
        enforce = functools.partial(_only_warn, enforce)
    lacking = [layer for layer in plan.layers if layer.kind == "wheels" and not maker.cached(layer)]
    # The check starts after the downloads. It reads the wheels, and would otherwise ask the index for them.
    if lacking and plain:
        size = expected_size([package for layer in lacking for package in layer.packages])
        with alongside(enforce, brief=size < _SOON_WRITTEN) as start:
            yield Listener(on_inputs=start)
    else:
        # BuildKit leaves its image in the engine, so there the verdict has to come first.
        if lacking:
            maker.fetch(lacking)
        enforce()
        yield Listener()


def _is_plain(lock: Lock, builder: BuilderName) -> bool:
    """Whether the image follows from the lock alone, with no BuildKit."""
    return builder == "direct" and not lock.steps


def last(workspace: Workspace, store: Store, name: str, without: Sequence[str]) -> LastBuilt | None:
    """What the variant's lock was last built into, if the check passed then."""
    lock = workspace.lock(name)
    if not _is_plain(lock, _choose_builder(workspace, lock.variant, None)):
        return None
    found = last_built.recall(store, lock, without)
    return found if found and found.checked else None


def build(workspace: Workspace, store: Store, name: str, options: BuildOptions | None = None) -> Built:
    from rlbake.packages.interpreter import require_supported_host

    options = options or BuildOptions()
    variant = workspace.variant(name)
    lock = workspace.lock(variant.name)
    # What can be refused at once is refused before any long work.
    require_supported_host()
    make_plan(lock, options.without, options.from_source, options.fallback)
    if options.oci:
        require_layout(options.oci)
    builder = _choose_builder(workspace, variant.name, options.builder)
    engine = _engine_for(lock, builder, options.load)
    load, plain = engine is not None and options.load is not False, _is_plain(lock, builder)

    maker, plan = _start(workspace, store, lock, options)
    with engine.loader() if engine and load else contextlib.nullcontext() as loader:
        checked = (
            _checked(variant, maker, plan, plain) if options.check else contextlib.nullcontext(Listener())
        )
        with checked as listener:
            if loader and plain:
                listener = replace(listener, on_layers=loader.begin)
            if engine and builder == "dockerfile":
                assembled = _with_buildkit(workspace, maker, engine, plan, load)
            else:
                assembled = _directly(workspace, maker, engine, plan, load, listener)
        image = assembled.image
        layout = _deliver_layout(image, plan, store, options.oci)
        built = Built(plan, image, builder, layout, load, assembled.conflicts, assembled.written)
        try:
            if loader:
                loader.finish(image, [built.tag, built.fixed_tag])
        except MachineError:
            if not store.heal(layer.digest.removeprefix("sha256:") for layer in image.layers):
                raise
            return build(workspace, store, name, options)
    if plain:
        latest = LastBuilt(built.fixed_tag, image.config.decode(), options.check)
        last_built.remember(store, lock, options.without, latest)
    return built
