"""The environment variables of the job's processes."""

import ctypes
import os
from collections.abc import Sequence
from pathlib import Path

from .recipes import Recipe
from .spec import Spec

PACKAGE = __name__.rpartition(".")[0]


def prepended(name: str, *folders: object) -> dict[str, str]:
    return {name: os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(name)]))}


def cuda_home() -> Path:
    return Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")


def has_driver_library() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def for_workers(spec: Spec, recipe: Recipe) -> dict[str, str]:
    env = os.environ | recipe.env
    if spec.editable:
        checkout = Path(spec.editable)
        env |= prepended("PYTHONPATH", checkout, checkout / "src")
    return env


def stub_driver(scratch: Path) -> dict[str, str]:
    """Without a driver, lets extensions that link to libcuda load against the toolkit's link-only stub.

    Every call into that stub returns an error.
    """
    stub = cuda_home() / "lib64/stubs/libcuda.so"
    if has_driver_library() or not stub.exists():
        return {}
    folder = scratch / "stub-driver"
    if not folder.exists():
        folder.mkdir()
        for name in ("libcuda.so", "libcuda.so.1"):
            (folder / name).symlink_to(stub)
    return prepended("LD_LIBRARY_PATH", folder) | {"TRITON_LIBCUDA_PATH": str(folder)}


def plugged_in(plugins: Sequence[str], scratch: Path) -> dict[str, str]:
    """Makes every Python process that is started with these variables load the CPU plug-ins.

    'vllm:NAME' registers cpu/NAME.py as a vLLM platform, 'verl:NAME' as one of verl's external
    modules, and 'site:NAME' imports it when the interpreter starts.
    """
    if not plugins:
        return {}
    folder = scratch / "plugins"
    folder.mkdir(exist_ok=True)
    env = prepended("PYTHONPATH", folder)
    at_start = []
    for plugin in plugins:
        kind, _, name = plugin.partition(":")
        module = f"{PACKAGE}.cpu.{name}"
        if kind == "vllm":
            # vLLM calls the entry point while it is half imported, so it can only return a name.
            (folder / "rlbake_cpu.py").write_text(f"def platform():\n    return '{module}.Platform'\n")
            info = folder / "rlbake_cpu-0.dist-info"
            info.mkdir(exist_ok=True)
            (info / "METADATA").write_text("Metadata-Version: 2.1\nName: rlbake-cpu\nVersion: 0\n")
            (info / "entry_points.txt").write_text(
                "[vllm.platform_plugins]\ncpu_torch = rlbake_cpu:platform\n"
            )
        elif kind == "verl":
            env["VERL_USE_EXTERNAL_MODULES"] = module
        else:
            at_start.append(f"import {module}\n")
    if at_start:
        (folder / "sitecustomize.py").write_text("".join(at_start))
    return env
