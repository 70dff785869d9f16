"""What an image carries and a virtual environment does not, and whether this host has it."""

import ctypes.util
import platform
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rlbake.model.lock import Lock
from rlbake.model.variant import Variant

_LEGACY_GLIBC = {"manylinux1": 5, "manylinux2010": 12, "manylinux2014": 17}
# By Debian package, the library to look for on any distribution, and who needs it.
_LIBRARIES = {
    "libnuma1": ("numa", "the engines' kernels link against it"),
    "libgomp1": ("gomp", "the engines' kernels link against it"),
    "libibverbs1": ("ibverbs", "NCCL uses it for InfiniBand and RoCE"),
}


@dataclass(frozen=True)
class Need:
    what: str
    why: str
    found: bool | None = None
    """Whether this machine has it. None if that was not looked at."""


def needs(lock: Lock, variant: Variant, filenames: Iterable[str]) -> list[Need]:
    return list(_needs(lock, variant, filenames))


def _needs(lock: Lock, variant: Variant, filenames: Iterable[str]) -> Iterator[Need]:
    if floor := max(map(_glibc_floor, filenames), default=0):
        libc, version = platform.libc_ver()
        found = libc == "glibc" and int(version.split(".")[1]) >= floor
        yield Need(f"glibc 2.{floor} or later", "the wheels are built for it", found)
    if lock.cuda:
        driver = f"an NVIDIA driver, {lock.driver_floor()} or later"
        yield Need(driver, f"CUDA {lock.cuda} needs it", None if shutil.which("nvidia-smi") else False)
        compilers = all(map(shutil.which, ("gcc", "g++")))
        yield Need("gcc and g++", "Triton and torch.compile compile at run time", compilers)
        toolkit = f"the CUDA {lock.cuda} toolkit, named by CUDA_HOME"
        yield Need(toolkit, "FlashInfer and DeepGEMM run nvcc", None if shutil.which("nvcc") else False)
        for package, (library, why) in _LIBRARIES.items():
            if package in variant.system.packages:
                yield Need(f"lib{library}", why, ctypes.util.find_library(library) is not None)
    # The rest of what every image has (apt, git, curl) is a convenience.
    if own := [
        p for p in variant.system.packages if variant.origin("system", "packages", p)[0].stem != "_base"
    ]:
        yield Need(", ".join(own), "the variant asks Debian for these")
    if lock.base_image:
        yield Need(f"whatever {lock.base_image.reference} holds", "it is the variant's base image")
    if lock.steps:
        yield Need("whatever the variant's Dockerfile steps do", "they are not run here")


def _glibc_floor(filename: str) -> int:
    """A wheel with several platform tags runs wherever the oldest of them does."""
    floors = [int(minor) for minor in re.findall(r"manylinux_2_(\d+)", filename)]
    floors += [minor for tag, minor in _LEGACY_GLIBC.items() if f"{tag}_" in filename]
    return min(floors, default=0)
