"""The environment variables of the job's processes."""

import ctypes
import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path

from .recipes import Recipe
from .spec import Spec

PACKAGE = __name__.rpartition(".")[0]
# The files that trainers/NAME.toml names are put beside this package.
TRAINER_FILES = Path(__file__).parents[1] / "trainer-files"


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


def import_roots(checkout: Path) -> list[Path]:
    """The directories of a checkout in which projects keep their packages."""
    return [checkout / name for name in ("", "src", "python", "lib") if (checkout / name).is_dir()]


def for_workers(spec: Spec, recipe: Recipe) -> dict[str, str]:
    roots = import_roots(Path(spec.editable)) if spec.editable else []
    return os.environ | recipe.env | prepended("PYTHONPATH", *roots, TRAINER_FILES)


def missing_trainer_modules(spec: Spec) -> list[str]:
    """A variant may hold only what its trainer needs, and leave the trainer itself to a checkout."""
    return [name for name in spec.trainer_modules if not importlib.util.find_spec(name)]


def own_or_given(module: str, subpackage: str = "") -> str:
    """The full name of one of the job's modules. Any other name is taken to be among the trainer's files."""
    parts = [*filter(None, [subpackage]), *module.split(".")]
    is_own = Path(__file__).parent.joinpath(*parts).with_suffix(".py").is_file()
    return ".".join([PACKAGE, *parts]) if is_own else module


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

    'vllm:NAME' registers cpu/NAME.py as a vLLM platform, and 'site:NAME' imports it when the interpreter
    starts. 'before-PACKAGE:NAME' waits until a process imports that package. 'VARIABLE:NAME' adds it to a
    variable that lists the modules which a trainer imports early.
    """
    if not plugins:
        return {}
    folder = scratch / "plugins"
    folder.mkdir(exist_ok=True)
    env = prepended("PYTHONPATH", folder)
    at_start = []
    for plugin in plugins:
        kind, _, name = plugin.partition(":")
        module = own_or_given(name, "cpu")
        if kind == "vllm":
            # vLLM calls the entry point while it is half imported, so it can only return a name.
            (folder / "rlbake_cpu.py").write_text(f"def platform():\n    return '{module}.Platform'\n")
            info = folder / "rlbake_cpu-0.dist-info"
            info.mkdir(exist_ok=True)
            (info / "METADATA").write_text("Metadata-Version: 2.1\nName: rlbake-cpu\nVersion: 0\n")
            (info / "entry_points.txt").write_text(
                "[vllm.platform_plugins]\ncpu_torch = rlbake_cpu:platform\n"
            )
        elif kind == "site":
            at_start.append(f"import {module}\n")
        elif kind.startswith("before-"):
            at_start.append(f"from {PACKAGE}.import_hook import load_before\n")
            at_start.append(f"load_before({kind.removeprefix('before-')!r}, {module!r})\n")
        else:
            env[kind] = f"{env[kind]},{module}" if kind in env else module
    if at_start:
        (folder / "sitecustomize.py").write_text("".join(at_start))
    return env
