"""Imports what the variant asks for, what a training run will import, and a mounted checkout."""

import importlib
import importlib.util
import traceback
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from . import causes, environment
from .context import Context
from .recipes import normalise
from .steps import Failed, NotRun, Passed

_STRAYS = {"tests", "test", "docs", "examples", "benchmarks", "scripts"}


def top_modules(name: str) -> list[str]:
    """What `import` takes for a distribution: the module of its own name, or else each public one."""
    files = (file.parts for file in metadata.distribution(name).files or ())
    tops = {
        parts[0].partition(".")[0]
        for parts in files
        if parts[1:] == ("__init__.py",) or (len(parts) == 1 and parts[0].endswith((".py", ".so")))
    }
    public = sorted(top for top in tops - _STRAYS if top.isidentifier() and not top.startswith("_"))
    return [top for top in public if normalise(top) == name] or public


def _import_all(modules: Iterable[str]) -> None:
    faults: dict[str, list[str]] = {}
    for module in modules:
        try:
            importlib.import_module(module)
        except Exception as error:
            traceback.print_exc()
            faults.setdefault(causes.describe(error), []).append(module)
    if faults:
        raise Failed("; ".join(f"{cause}, importing {names[0]}" for cause, names in faults.items()))


def _without_driver(context: Context) -> str:
    """SGLang cannot be imported without a libcuda. Where there is not even a stub, leave its kernels out."""
    if context.on_gpu or context.engine != "sglang" or environment.has_driver_library():
        return ""
    importlib.import_module(".cpu.sglang_kernels", __package__)
    return "; with no libcuda, sgl_kernel was not among them"


def _run_imports(context: Context) -> list[str]:
    absent = environment.missing_trainer_modules(context.spec)
    modules = dict.fromkeys([*context.spec.entry, *context.recipe.imports])
    return [module for module in modules if module.partition(".")[0] not in absent]


def stack(context: Context) -> Passed:
    if missing := [name for name in context.spec.requirements if name not in context.versions]:
        raise Failed(f"the variant requires {', '.join(missing)}, which this environment lacks")
    asked = [module for name in context.spec.requirements for module in top_modules(name)]
    modules = list(dict.fromkeys([*asked, *_run_imports(context)]))
    if not modules:
        raise NotRun("the variant requires no Python package")
    caveat = _without_driver(context)
    _import_all(modules)
    return Passed(f"{len(modules)} modules import{caveat}", {"modules": len(modules)})


def _lies_in(root: Path, module: str) -> bool:
    found = importlib.util.find_spec(module.partition(".")[0])
    places = [found.origin, *(found.submodule_search_locations or ())] if found else []
    return any(root in Path(place).resolve().parents for place in places if place)


def checkout(context: Context) -> Passed:
    if not context.spec.editable:
        raise NotRun("no checkout was given with --editable")
    root = Path(context.spec.editable).resolve()
    modules = [module for module in _run_imports(context) if _lies_in(root, module)]
    if not modules:
        raise Failed(
            "the checkout holds no entry module of a known trainer. "
            "Name your module in the variant's `entry`, or describe it in trainers/NAME.toml"
        )
    _without_driver(context)
    _import_all(modules)
    return Passed(f"{' and '.join(modules)} imported from the checkout")
