"""Makes planned layers on all cores, and keeps each under the hash of its own inputs."""

import functools
import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlbake.base import memory, progress
from rlbake.base.machine import cores
from rlbake.base.tally import Tally
from rlbake.model.lock import IN_IMAGE, CondaFile, File, Lock, Package, System
from rlbake.model.plan import HOME, LAYER_FORMAT, WORKDIR, LayerPlan, make_plan, minor, site_packages
from rlbake.oci.image import Layer
from rlbake.packages import wheels
from rlbake.packages.wheels import prepared
from rlbake.store import Store, key_of

if TYPE_CHECKING:
    from rlbake.build.bytecode import Compiler
    from rlbake.build.tar_gzip import LayerWriter
    from rlbake.build.wheel_layer import Owned

RECORD_KIND = "layer"
_LATEST = "latest-layer"
Ready = dict[Package, wheels.Wheel]


@dataclass(frozen=True)
class Made:
    layer: Layer
    owned: "Owned"
    reused: bool


@dataclass(frozen=True)
class Listener:
    """Work that can go on while layers are written."""

    on_inputs: Callable[[], object] = lambda: None
    """Called when every file is downloaded and every wheel is ready, unless no layer has to be written."""
    on_layers: Callable[[Sequence[Layer]], None] = lambda layers: None
    """Called, from any thread, with as many of the first layers as are finished."""


def _toolchain(lock: Lock, prefix: str) -> list[CondaFile]:
    return [file for file in lock.toolchain if file.prefix == prefix]


def layer_files(lock: Lock, planned: LayerPlan) -> Sequence[File]:
    """The locked files whose contents fill the layer."""
    if planned.system:
        return planned.system.files() if planned.kind == "system-changes" else planned.system.packages
    return planned.packages if planned.kind == "wheels" else _toolchain(lock, planned.kind)


def expected_size(files: Sequence[File]) -> int:
    """A guess at the size of the layers that are made from these files."""
    # Bytecode adds a little to wheels. Debian and conda compress harder than gzip does.
    return round(sum((file.size or 0) * (1.1 if isinstance(file, Package) else 1.3) for file in files))


def _system_inputs(system: System) -> list[Any]:
    return [[system.suite, str(system.date), system.security], *(file.sha256 for file in system.packages)]


def layer_key(lock: Lock, planned: LayerPlan) -> str:
    """The hash of all that the layer's bytes depend on. It reads no file."""
    inputs: list[Any] = [[package.name, wheels.identity(lock, package)] for package in planned.packages]
    if planned.kind == "lock":
        inputs.append(lock.dumps())
    elif planned.system:
        inputs += _system_inputs(planned.system)
        if planned.kind == "system-changes" and planned.system.below:
            inputs.append(_system_inputs(planned.system.below))
    elif planned.kind in ("cuda", "cuda-links"):
        inputs += [file.sha256 for file in _toolchain(lock, "cuda")]
        inputs += [lock.cuda, site_packages(lock)] if planned.kind == "cuda-links" else []
    else:
        # Bytecode is the interpreter's work; the libraries beside it play no part in that.
        files = _toolchain(lock, "python")
        inputs += [file.sha256 for file in files if planned.kind == "python" or "python" in file.name]
    return key_of(LAYER_FORMAT, planned.kind, inputs)


def _lineage(lock: Lock, planned: LayerPlan) -> str:
    """What the layer has in common with those that the same Python made of other releases."""
    return key_of(planned.name, layer_key(lock, LayerPlan(planned.kind, planned.name)))


def layer_keys(lock: Lock) -> set[tuple[str, str]]:
    """Kind and key of the records of all the layers that a build of `lock` may use."""
    forms = (form for addon in lock.addons for form in addon.forms().values())
    plan = make_plan(lock)
    layers = (*plan.layers, *plan.archives, *(LayerPlan("wheels", form.name, (form,)) for form in forms))
    return {(RECORD_KIND, layer_key(lock, layer)) for layer in layers}


@dataclass(frozen=True)
class LayerMaker:
    lock: Lock
    store: Store
    workspace: Path = Path()
    builder: wheels.Builder | None = None

    def cached(self, planned: LayerPlan, *, reused: bool = True) -> Made | None:
        return self._stored(layer_key(self.lock, planned), planned.name, reused)

    def _predecessor(self, planned: LayerPlan) -> Layer | None:
        latest = self.store.record(_LATEST, _lineage(self.lock, planned))
        made = self._stored(latest["key"], planned.name, reused=True) if latest else None
        return made.layer if made else None

    def _stored(self, key: str, name: str, reused: bool) -> Made | None:
        record = self.store.record(RECORD_KIND, key)
        if not record or not self.store.has(record["sha256"]):
            return None
        layer = Layer(
            digest=f"sha256:{record['sha256']}",
            size=record["size"],
            diff_id=f"sha256:{record['tar_sha256']}",
            path=self.store.path(record["sha256"]),
            name=name,
            unpacked_size=record["tar_size"],
        )
        return Made(layer, record["owned"], reused)

    def _inputs(self, planned: LayerPlan) -> list[File]:
        """The files that the layer is written from. A wheel that is ready does not need its source."""
        inputs = [file for file in layer_files(self.lock, planned) if not isinstance(file, Package)]
        inputs += [package for package in planned.packages if not prepared(self.lock, self.store, package)]
        if planned.kind == "cuda-links":
            inputs += _toolchain(self.lock, "cuda")
        return inputs

    def _require_room(self, planned: Sequence[LayerPlan]) -> None:
        from rlbake.net.fetch import missing

        files = [file for layer in planned for file in layer_files(self.lock, layer)]
        inputs = (file for layer in planned for file in self._inputs(layer))
        download = sum(file.size or 0 for file in missing(self.store, inputs))
        self.store.require_room(expected_size(files) + download, f"build '{self.lock.variant}'")

    def _download(self, planned: Sequence[LayerPlan], on_file: Callable[[File], None] | None = None) -> Ready:
        from rlbake.net.fetch import fetch

        inputs = [file for layer in planned for file in self._inputs(layer)]
        fetch(self.store, inputs, self.lock.system.date if self.lock.system else None, on_file)
        packages = list(dict.fromkeys(package for layer in planned for package in layer.packages))
        ready = wheels.prepare(
            self.lock, self.store, packages, builder=self.builder, workspace=self.workspace
        )
        return dict(zip(packages, ready, strict=True))

    def fetch(self, planned: Sequence[LayerPlan]) -> Ready:
        """Bring in what these layers are made from, if there is room for that and for the layers."""
        self._require_room(planned)
        return self._download(planned)

    def _awaited(self, planned: LayerPlan) -> set[str]:
        return {file.sha256 for file in self._inputs(planned) if not self.store.has(file.sha256)}

    def _ready(self, planned: LayerPlan) -> Ready | None:
        """The layer's wheels, unless one has yet to be built or patched."""
        found = {package: prepared(self.lock, self.store, package) for package in planned.packages}
        ready = {package: wheel for package, wheel in found.items() if wheel}
        return ready if len(ready) == len(found) else None

    def make(self, planned: Sequence[LayerPlan], listener: Listener | None = None) -> list[Made]:
        """The layers, in order. Only those that the store lacks are written."""
        listener = listener or Listener()
        made = {layer: self.cached(layer) for layer in planned}
        mutex = threading.Lock()

        def done(layer: LayerPlan, result: Made) -> None:
            with mutex:
                made[layer] = result
                listener.on_layers([each.layer for each in takewhile(bool, made.values()) if each])

        if lacking := [layer for layer in planned if made[layer] is None]:
            self.store.sweep()
            self._require_room(lacking)
            self._write_all(lacking, listener.on_inputs, done)
        return [layer for layer in made.values() if layer]

    def _weight(self, planned: LayerPlan) -> int:
        return sum(file.size or 0 for file in layer_files(self.lock, planned))

    def _write_all(
        self,
        lacking: list[LayerPlan],
        on_inputs: Callable[[], object],
        done: Callable[[LayerPlan, Made], None],
    ) -> None:
        """Bottom first, as an engine wants them, and each as soon as its own files have been downloaded."""
        from rlbake.build.bytecode import Compiler
        from rlbake.packages.interpreter import interpreter

        python = functools.cache(functools.partial(interpreter, self.lock.toolchain, self.store))
        if any(layer.kind in ("python", "wheels") for layer in lacking):
            python()
        jobs: dict[LayerPlan, Future[None]] = {}
        awaited = {layer: self._awaited(layer) for layer in lacking}
        tally, arriving = Tally(), threading.Lock()
        with Compiler(python, self.lock.python) as compiler, ThreadPoolExecutor(cores()) as pool:

            def write(layer: LayerPlan, ready: Ready) -> None:
                done(layer, self._write(layer, ready, compiler, tally.add))
                memory.return_freed()  # After the first layers, that is 200 MB.

            def start_if_ready(layer: LayerPlan) -> None:
                if not awaited[layer] and (ready := self._ready(layer)) is not None:
                    jobs[layer] = pool.submit(write, layer, ready)

            def arrived(file: File) -> None:
                with arriving:
                    for layer in [layer for layer in lacking if file.sha256 in awaited[layer]]:
                        awaited[layer].remove(file.sha256)
                        start_if_ready(layer)

            try:
                for layer in lacking:
                    start_if_ready(layer)
                ready = self._download(lacking, arrived)
                on_inputs()
                jobs |= {layer: pool.submit(write, layer, ready) for layer in lacking if layer not in jobs}
                label = "Writing 1 layer" if len(lacking) == 1 else f"Writing {len(lacking)} layers"
                tally.follow(jobs.values(), label, sum(map(self._weight, lacking)))
            finally:
                tally.cancel()
                compiler.cancel()
                pool.shutdown(cancel_futures=True)

    def _write(
        self,
        planned: LayerPlan,
        ready: Ready,
        compiler: "Compiler",
        step: progress.Advance,
    ) -> Made:
        from rlbake.build.tar_gzip import LayerWriter

        key = layer_key(self.lock, planned)
        with self.store.exclusive(key):
            if meanwhile := self.cached(planned):
                return meanwhile
            with self.store.scratch() as folder:
                with (folder / "layer").open("wb", buffering=1 << 18) as file:
                    writer = LayerWriter(file)
                    owned = self._fill(writer, planned, ready, compiler, step)
                    written = writer.finish()
                self.store.add(folder / "layer", written.sha256)
            self.store.remember(RECORD_KIND, key, vars(written) | {"owned": owned})
            if planned.kind == "wheels":
                self.store.remember(_LATEST, _lineage(self.lock, planned), {"key": key})
        made = self.cached(planned, reused=False)
        assert made is not None
        return made

    def _fill(
        self,
        writer: "LayerWriter",
        planned: LayerPlan,
        ready: Ready,
        compiler: "Compiler",
        step: progress.Advance,
    ) -> "Owned":
        from rlbake.build import system_changes, system_layer, toolchain_layers, wheel_layer

        lock, store = self.lock, self.store
        chosen = [ready[package] for package in planned.packages]
        if planned.kind == "wheels":
            earlier = self._predecessor(planned)
            return wheel_layer.write_wheels(writer, chosen, minor(lock.python), compiler, step, earlier)
        if planned.kind == "system" and planned.system:
            system_layer.write_system(writer, planned.system, store, step)
        elif planned.kind == "system-changes" and planned.system:
            system_changes.write_changes(writer, planned.system, store, step)
        elif planned.kind == "python":
            toolchain_layers.write_python(
                writer, _toolchain(lock, "python"), lock.python, store, compiler, step
            )
        elif planned.kind == "cuda":
            toolchain_layers.write_cuda(writer, _toolchain(lock, "cuda"), store, step)
        elif planned.kind == "cuda-links" and lock.cuda:
            files = _toolchain(lock, "cuda")
            toolchain_layers.write_cuda_links(writer, files, chosen, lock.cuda, site_packages(lock), store)
        else:
            _write_lock(writer, lock)
        return {}


def _write_lock(writer: "LayerWriter", lock: Lock) -> None:
    """The lock itself, and folders in which any user may work."""
    from rlbake.packages.archives import Entry

    writer.add(Entry.text(IN_IMAGE[1:], lock.dumps()))
    for folder in (HOME, WORKDIR):
        writer.add(Entry.directory(folder[1:], 0o1777))
    if path := make_plan(lock).search_paths().get("PATH"):
        escaped = re.sub(r'[\\"$`]', r"\\\g<0>", path)
        profile = f'# /etc/profile resets PATH for login shells.\nexport PATH="{escaped}:$PATH"\n'
        writer.add(Entry.text("etc/profile.d/rlbake.sh", profile))
