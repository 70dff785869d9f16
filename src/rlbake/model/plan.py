"""Decides, from a lock alone, what an image holds: its layers in order, environment, labels and name."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from rlbake.base.errors import InputError, did_you_mean
from rlbake.model import released
from rlbake.model.digest import lock_digest
from rlbake.model.lock import Addon, Lock, Package, Route, System
from rlbake.model.variant import SEARCH_PATHS, prepended

# Goes up whenever the same lock would give other bytes. Recorded digests state it.
LAYER_FORMAT = 1
MAX_LAYERS = 64
LARGE = 12_000_000
BUCKETS = 8
MAX_VOLATILE = 8

PYTHON = "/opt/python"
VENV = "/opt/venv"
CUDA_PREFIX = "/opt/cuda"
CUDA_HOME = "/usr/local/cuda"
HOME = "/home/rlbake"
WORKDIR = "/workspace"
COMMAND = ("/bin/bash",)
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

Kind = Literal["system", "system-changes", "python", "cuda", "cuda-links", "wheels", "lock"]


@dataclass(frozen=True)
class LayerPlan:
    kind: Kind
    name: str
    packages: tuple[Package, ...] = ()
    """For "wheels", what it installs, in order. For "cuda-links", the wheels that it links to."""
    tier: Literal["", "gpu", "large", "small", "volatile", "addon"] = ""
    """For "wheels": how often its contents are expected to change."""
    system: System | None = None
    """For "system" and "system-changes"."""


@dataclass(frozen=True)
class Plan:
    lock: Lock
    layers: tuple[LayerPlan, ...]
    """Bottom to top. Where two packages own one path, the later wins."""
    addons: tuple[Addon, ...]
    routes: dict[str, Route]
    """How each of the add-ons is installed, by name."""
    env: dict[str, str]
    labels: dict[str, str]
    repository: str
    version: str
    """The moving tag, such as cu128-torch2.8-vllm0.11-fa2."""

    @property
    def tag(self) -> str:
        return f"{self.repository}:{self.version}"

    @property
    def without(self) -> list[str]:
        return [addon.name for addon in self.lock.addons if addon.name not in self.routes]

    @property
    def archives(self) -> list[LayerPlan]:
        """The layers that a Dockerfile adds as archives. ADD cannot delete a file, so the system is whole."""
        system = [LayerPlan("system", "system", system=self.lock.system)] if self.lock.system else []
        return system + [layer for layer in self.layers if layer.kind != "wheels" and not layer.system]

    def by_route(self, route: Route) -> list[str]:
        return _by_route(self.routes, route)

    def fixed_tag(self, config_digest: str) -> str:
        """The tag that never moves."""
        return f"{self.tag}-{config_digest.removeprefix('sha256:')[:12]}"

    def search_paths(self) -> dict[str, str]:
        """The variables of `env` that go in front of a base image's own value instead of replacing it."""
        return _search_paths(self.lock)


def minor(version: str) -> str:
    return ".".join(version.split(".")[:2])


def site_packages(lock: Lock) -> str:
    return f"{VENV}/lib/python{minor(lock.python)}/site-packages"


def _is_gpu_library(package: Package) -> bool:
    # Those that torch itself needs, so variants with one torch begin with the same layers.
    other = ("nvidia-cutlass", "nvidia-cudnn-frontend", "nvidia-ml-py")
    nvidia = package.name.startswith("nvidia-") and not package.name.startswith(other)
    return nvidia or package.name in ("torch", "triton")


def _bucket(package: Package) -> int:
    return hashlib.sha256(package.name.encode()).digest()[0] % BUCKETS


def _without(packages: Sequence[Package], others: Sequence[Package]) -> list[Package]:
    # By name: comparing hundreds of whole packages with each other takes a good part of a second.
    names = {package.name for package in others}
    return [package for package in packages if package.name not in names]


def _wheel_layers(lock: Lock, room: int) -> list[LayerPlan]:
    """A package's place depends on its own name and size, so a change to it moves no other."""
    patched = {patch.package for patch in lock.patches}
    packages = sorted(lock.packages, key=lambda package: package.name)
    order = [name for name in released.VOLATILE if name not in lock.trainer_packages]
    order += lock.trainer_packages
    volatile = [p for p in packages if p.name in patched or p.name in order or p.git or p.path]
    volatile.sort(key=lambda p: order.index(p.name) if p.name in order else -1)
    groups: list[tuple[Package, ...]] = [(package,) for package in volatile]
    if len(groups) > MAX_VOLATILE:
        groups[: 1 - MAX_VOLATILE] = [tuple(volatile[: 1 - MAX_VOLATILE])]

    stable = _without(packages, volatile)
    by_size = sorted((p for p in stable if (p.size or 0) >= LARGE), key=lambda p: -(p.size or 0))
    # Only a very deep base image leaves too little room for all the groups.
    buckets = max(1, min(BUCKETS, room - len(groups)))
    large = by_size[: max(0, room - buckets - len(groups))]
    large.sort(key=lambda package: (not _is_gpu_library(package), package.name))

    layers = [LayerPlan("wheels", p.name, (p,), "gpu" if _is_gpu_library(p) else "large") for p in large]
    small = _without(stable, large)
    for number in range(buckets):
        if members := tuple(p for p in small if _bucket(p) % buckets == number):
            layers.append(LayerPlan("wheels", f"packages-{number}", members, "small"))
    return layers + [
        LayerPlan("wheels", g[0].name if len(g) == 1 else "edited", g, "volatile") for g in groups
    ]


def _layers(lock: Lock) -> tuple[LayerPlan, ...]:
    below = [LayerPlan("system", "system", system=lock.system.below or lock.system)] if lock.system else []
    below.append(LayerPlan("python", "python"))
    above = [LayerPlan("lock", "lock")]
    if any(file.prefix == "cuda" for file in lock.toolchain):
        below.append(LayerPlan("cuda", "cuda"))
        nvidia = tuple(p for p in lock.packages if p.name.startswith("nvidia-") and _is_gpu_library(p))
        above.insert(0, LayerPlan("cuda-links", "cuda-links", nvidia))
    if lock.system and lock.system.below:
        above.insert(0, LayerPlan("system-changes", "system-changes", system=lock.system))
    taken = len(below) + len(above) + len(lock.addons) + (lock.base_image.layers if lock.base_image else 0)
    return (*below, *_wheel_layers(lock, MAX_LAYERS - taken), *above)


def _own_search_paths(lock: Lock) -> dict[str, str]:
    if not lock.cuda:
        return {"PATH": f"{VENV}/bin"}
    # GKE mounts the driver at /usr/local/nvidia and runs no ldconfig.
    driver = "/usr/local/nvidia"
    return {
        "PATH": f"{VENV}/bin:{CUDA_HOME}/bin:{driver}/bin",
        "LD_LIBRARY_PATH": f"{driver}/lib:{driver}/lib64:{CUDA_HOME}/lib64",
        # Only the linker may see the stubs: at run time they would hide the real driver.
        "LIBRARY_PATH": f"{driver}/lib64:{CUDA_HOME}/lib64:{CUDA_HOME}/lib64/stubs",
    }


def _search_paths(lock: Lock) -> dict[str, str]:
    """rlbake's own, less those that the variant replaces, behind what it puts in front."""
    paths = _own_search_paths(lock)
    for name, value in lock.env.items():
        ours = paths.pop(name, "")
        if front := prepended(name, value):
            paths[name] = f"{front}:{ours}" if ours else front
    return dict(sorted(paths.items(), key=lambda item: SEARCH_PATHS.index(item[0])))


def _env(lock: Lock, addons: Sequence[Addon]) -> dict[str, str]:
    paths = _search_paths(lock)
    env = paths | {"HOME": HOME, "LANG": "C.UTF-8", "VIRTUAL_ENV": VENV}
    if "PATH" in paths and not lock.base_image:
        env["PATH"] += f":{SYSTEM_PATH}"
    if lock.cuda:
        env |= {
            "CUDA_HOME": CUDA_HOME,
            "NVIDIA_VISIBLE_DEVICES": "all",
            "NVIDIA_DRIVER_CAPABILITIES": "compute,utility,video",
            # Any driver of this CUDA major works; asking for the minor would turn good hosts away.
            "NVIDIA_REQUIRE_CUDA": f"cuda>={lock.cuda.partition('.')[0]}.0",
        }
    if lock.driver:
        env["NVIDIA_REQUIRE_CUDA"] = f"driver>={lock.driver}"
    for addon in addons:
        env |= addon.env
    stated = {name: value for name, value in lock.env.items() if name not in paths}
    return dict(sorted((env | stated).items()))


def _by_route(routes: Mapping[str, Route], route: Route) -> list[str]:
    return [name for name in routes if routes[name] == route]


def _version(lock: Lock, addons: Sequence[Addon], routes: Mapping[str, Route]) -> str:
    versions = lock.versions()
    parts = [f"cu{lock.cuda.replace('.', '')}" if lock.cuda else f"py{minor(lock.python)}"]
    parts += [
        name + minor(versions[name].partition("+")[0])
        for name in ("torch", "vllm", "sglang")
        if name in versions
    ]
    for addon in addons:
        fallback = addon.fallback if routes[addon.name] == "fallback" else None
        parts.append(fallback.suffix if fallback else addon.suffix)
    return "-".join(parts)


def _labels(lock: Lock, addons: Sequence[Addon], routes: Mapping[str, Route], version: str) -> dict[str, str]:
    base = lock.base_image
    labels = {
        "org.opencontainers.image.title": f"rlbake/{lock.variant}",
        "org.opencontainers.image.description": lock.description,
        "org.opencontainers.image.version": version,
        "org.opencontainers.image.base.name": base.reference if base else "",
        "org.opencontainers.image.base.digest": base.digest if base else "",
        "dev.rlbake.variant": lock.variant,
        "dev.rlbake.lock": lock_digest(lock),
        "dev.rlbake.layer-format": str(LAYER_FORMAT),
        "dev.rlbake.versions": " ".join(f"{name}={value}" for name, value in lock.main_versions().items()),
        "dev.rlbake.driver-floor": str(lock.driver_floor() or ""),
        "dev.rlbake.gpus": ",".join(lock.gpus),
        "dev.rlbake.addons": ",".join(addon.name for addon in addons),
        "dev.rlbake.from-source": ",".join(_by_route(routes, "source")),
        "dev.rlbake.fallback": ",".join(_by_route(routes, "fallback")),
        "dev.rlbake.without": ",".join(addon.name for addon in lock.addons if addon not in addons),
    }
    return {name: value for name, value in sorted(labels.items()) if value}


def chosen(addon: Addon, *, from_source: bool) -> Package:
    """The form of the add-on that goes into the image. One with no prebuilt wheel is always compiled."""
    package = addon.source if from_source else addon.prebuilt or addon.source
    if package is None:
        raise InputError(
            f"{addon.name} {addon.version} has no source to build from.",
            f"Add [addons.{addon.name}.build] for the index's sdist, or [addons.{addon.name}.source].",
        )
    return package


def _route(addon: Addon, from_source: Collection[str], fallback: Collection[str]) -> Route:
    if addon.name in fallback:
        if addon.name in from_source:
            raise InputError(f"--from-source and --fallback both name {addon.name}.", "Give one of them.")
        if addon.fallback is None:
            raise InputError(
                f"The lock has no fallback for {addon.name} {addon.version}.",
                f"Add [addons.{addon.name}.fallback] if the variant lacks it, and run `rlbake lock`.",
            )
        return "fallback"
    if addon.name in from_source:
        chosen(addon, from_source=True)
        return "source"
    if addon.prebuilt:
        return "prebuilt"
    # A compile takes hours, so it is the default only when there is no other way.
    return "fallback" if addon.fallback else "source"


def make_plan(
    lock: Lock,
    without: Collection[str] = (),
    from_source: Collection[str] = (),
    fallback: Collection[str] = (),
) -> Plan:
    """The plan for `lock`, with its add-ons but those in `without`. By default they are prebuilt."""
    names = [addon.name for addon in lock.addons]
    for name in (*without, *from_source, *fallback):
        if name not in names:
            raise InputError(
                f"'{lock.variant}' has no add-on '{name}'.",
                did_you_mean(name, names) or f"Its add-ons: {', '.join(names) or 'none'}.",
            )
    addons = tuple(addon for addon in lock.addons if addon.name not in without)
    routes = {addon.name: _route(addon, from_source, fallback) for addon in addons}
    forms = [addon.forms()[routes[addon.name]] for addon in addons]
    version = _version(lock, addons, routes)
    return Plan(
        lock=lock,
        layers=(*_layers(lock), *(LayerPlan("wheels", form.name, (form,), "addon") for form in forms)),
        addons=addons,
        routes=routes,
        env=_env(lock, addons),
        labels=_labels(lock, addons, routes, version),
        repository=f"rlbake/{lock.variant}",
        version=version,
    )


def portable_plan(lock: Lock, without: Collection[str] = ()) -> Plan:
    """The image that any machine builds, with no add-on's host and no compiler. Its digest is recorded."""
    fallback = [addon.name for addon in lock.addons if addon.fallback]
    others = [addon.name for addon in lock.addons if not addon.fallback]
    return make_plan(lock, [*without, *others], fallback=fallback)


def plan_from_labels(lock: Lock, labels: Mapping[str, str]) -> Plan:
    """The plan that an image with this lock and these labels was built from."""
    without, from_source, fallback = (
        labels.get(f"dev.rlbake.{name}", "").replace(",", " ").split()
        for name in ("without", "from-source", "fallback")
    )
    return make_plan(lock, without, from_source, fallback)
