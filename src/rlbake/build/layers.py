"""Makes planned layers on all cores, and keeps each under the hash of its own inputs."""

import functools
import re
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlbake.base import progress
from rlbake.model.lock import IN_IMAGE, CondaFile, File, Lock, Package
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


@dataclass(frozen=True)
class Made:
    layer: Layer
    owned: "Owned"
    reused: bool


class _Cancelled(Exception):
    pass


def _toolchain(lock: Lock, prefix: str) -> list[CondaFile]:
    return [file for file in lock.toolchain if file.prefix == prefix]


def layer_files(lock: Lock, planned: LayerPlan) -> Sequence[File]:
    """The locked files whose contents fill the layer."""
    if planned.kind == "system" and lock.system:
        return lock.system.packages
    return planned.packages if planned.kind == "wheels" else _toolchain(lock, planned.kind)


def layer_key(lock: Lock, planned: LayerPlan) -> str:
    """The hash of all that the layer's bytes depend on. It reads no file."""
    inputs: list[Any] = [[package.name, wheels.identity(lock, package)] for package in planned.packages]
    if planned.kind == "lock":
        inputs.append(lock.dumps())
    elif planned.kind == "system" and lock.system:
        inputs.append([lock.system.suite, str(lock.system.date), lock.system.security])
        inputs += [file.sha256 for file in lock.system.packages]
    elif planned.kind in ("cuda", "cuda-links"):
        inputs += [file.sha256 for file in _toolchain(lock, "cuda")]
        inputs += [lock.cuda, site_packages(lock)] if planned.kind == "cuda-links" else []
    else:
        # Bytecode is the interpreter's work; the libraries beside it play no part in that.
        files = _toolchain(lock, "python")
        inputs += [file.sha256 for file in files if planned.kind == "python" or "python" in file.name]
    return key_of(LAYER_FORMAT, planned.kind, inputs)


def layer_keys(lock: Lock) -> set[tuple[str, str]]:
    """Kind and key of the records of all the layers that a build of `lock` may use."""
    forms = (form for addon in lock.addons for form in addon.forms().values())
    layers = (*make_plan(lock).layers, *(LayerPlan("wheels", form.name, (form,)) for form in forms))
    return {(RECORD_KIND, layer_key(lock, layer)) for layer in layers}


@dataclass(frozen=True)
class LayerMaker:
    lock: Lock
    store: Store
    workspace: Path = Path()
    builder: wheels.Builder | None = None

    def cached(self, planned: LayerPlan, *, reused: bool = True) -> Made | None:
        record = self.store.record(RECORD_KIND, layer_key(self.lock, planned))
        if not record or not self.store.has(record["sha256"]):
            return None
        layer = Layer(
            digest=f"sha256:{record['sha256']}",
            size=record["size"],
            diff_id=f"sha256:{record['tar_sha256']}",
            path=self.store.path(record["sha256"]),
            name=planned.name,
            unpacked_size=record["tar_size"],
        )
        return Made(layer, record["owned"], reused)

    def fetch(self, planned: Sequence[LayerPlan]) -> dict[Package, wheels.Wheel]:
        """Bring in what these layers are made from, if there is room for that and for the layers."""
        from rlbake.net.fetch import fetch, missing

        files = [file for layer in planned for file in layer_files(self.lock, layer)]
        packages = list(dict.fromkeys(package for layer in planned for package in layer.packages))
        inputs = [file for file in files if not isinstance(file, Package)]
        inputs += [p for p in packages if not prepared(self.lock, self.store, p)]
        if any(layer.kind == "cuda-links" for layer in planned):
            inputs += _toolchain(self.lock, "cuda")
        # Bytecode adds a little to wheels. Debian and conda compress harder than gzip does.
        output = sum((file.size or 0) * (1.1 if isinstance(file, Package) else 1.8) for file in files)
        download = sum(file.size or 0 for file in missing(self.store, inputs))
        self.store.require_room(int(output + download), f"build '{self.lock.variant}'")
        fetch(self.store, inputs, self.lock.system.date if self.lock.system else None)
        ready = wheels.prepare(
            self.lock, self.store, packages, builder=self.builder, workspace=self.workspace
        )
        return dict(zip(packages, ready, strict=True))

    def make(self, planned: Sequence[LayerPlan]) -> list[Made]:
        """The layers, in order. Only those that the store lacks are written."""
        made = {layer: self.cached(layer) for layer in planned}
        if lacking := [layer for layer in planned if made[layer] is None]:
            self.store.sweep()
            made |= self._write_all(lacking, self.fetch(lacking))
        return [layer for layer in made.values() if layer]

    def _weight(self, planned: LayerPlan) -> int:
        return sum(file.size or 0 for file in layer_files(self.lock, planned))

    def _write_all(
        self, lacking: list[LayerPlan], ready: dict[Package, wheels.Wheel]
    ) -> dict[LayerPlan, Made | None]:
        from rlbake.build.bytecode import Compiler, cores
        from rlbake.packages.interpreter import interpreter

        python = functools.cache(functools.partial(interpreter, self.lock.toolchain, self.store))
        if any(layer.kind in ("python", "wheels") for layer in lacking):
            python()
        # The heaviest early, so that no core is left waiting at the end. xz is ten times slower than deflate.
        lacking.sort(key=lambda layer: -self._weight(layer) * (1 if layer.kind == "wheels" else 10))
        # Light layers are mostly bytecode, slow for their size. Mixed in, they keep the time left truthful.
        lacking = [lacking[-(turn + 1) // 2 if turn % 2 else turn // 2] for turn in range(len(lacking))]
        cancelled = threading.Event()
        label = f"Writing {len(lacking)} layer{'s' * (len(lacking) != 1)}"
        with (
            progress.meter(label, sum(map(self._weight, lacking))) as advance,
            Compiler(python, self.lock.python) as compiler,
            ThreadPoolExecutor(cores()) as pool,
        ):

            def step(size: int) -> None:
                if cancelled.is_set():
                    raise _Cancelled
                advance(size)

            jobs = {pool.submit(self._write, layer, ready, compiler, step): layer for layer in lacking}
            try:
                return {jobs[job]: job.result() for job in as_completed(jobs)}
            finally:
                cancelled.set()
                compiler.cancel()
                pool.shutdown(cancel_futures=True)

    def _write(
        self,
        planned: LayerPlan,
        ready: dict[Package, wheels.Wheel],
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
        made = self.cached(planned, reused=False)
        assert made is not None
        return made

    def _fill(
        self,
        writer: "LayerWriter",
        planned: LayerPlan,
        ready: dict[Package, wheels.Wheel],
        compiler: "Compiler",
        step: progress.Advance,
    ) -> "Owned":
        from rlbake.build import system_layer, toolchain_layers, wheel_layer

        lock, store = self.lock, self.store
        chosen = [ready[package] for package in planned.packages]
        if planned.kind == "wheels":
            return wheel_layer.write_wheels(writer, chosen, minor(lock.python), compiler, step)
        if planned.kind == "system" and lock.system:
            system_layer.write_system(writer, lock.system, store, step)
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
