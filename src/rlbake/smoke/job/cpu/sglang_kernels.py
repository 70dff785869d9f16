"""Lets SGLang import on a CPU that has no AMX, where it takes its own torch code for every layer.

SGLang still imports its CUDA kernels by name there, and some layers from vLLM. Each such name
becomes a function that raises, so no result can come from a stand-in.
"""

import importlib.abc
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType, ModuleType
from typing import Any, NoReturn

_LAYERS = "sglang.srt.layers."
# SGLang replaces these layers with vLLM's. It gets its own back.
_OWN_LAYERS = {f"vllm.model_executor.layers.{name}": _LAYERS + name for name in ("activation", "layernorm")}
# For every other importer vLLM must stay absent: they test for it, and would call it.
_IMPORTERS_OF_VLLM = (*_OWN_LAYERS.values(), f"{_LAYERS}rotary_embedding")


def _refusing(name: str) -> Callable[..., NoReturn]:
    def kernel(*_: Any, **__: Any) -> NoReturn:
        raise RuntimeError(f"{name} is a GPU kernel, and was called in a CPU run")

    return kernel


class _Kernels(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if own := _OWN_LAYERS.get(self.__name__):
            return getattr(sys.modules[own], name)
        return _refusing(f"{self.__name__}.{name}")


def _importer() -> str:
    frame: FrameType | None = sys._getframe(2)
    while frame and "importlib" in frame.f_globals.get("__name__", ""):
        frame = frame.f_back
    return frame.f_globals.get("__name__", "") if frame else ""


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == "sgl_kernel.scalar_type":  # Plain Python, whose values are read at import.
            package = PathFinder.find_spec("sgl_kernel")
            return package and PathFinder.find_spec(name, package.submodule_search_locations)
        if name == "sglang.srt.utils.video_decoder":
            import torch

            # It pins frames for the copy to a GPU, which torch refuses where there is none.
            torch.Tensor.pin_memory = lambda tensor: tensor
        if name == "sglang.srt.managers.scheduler":
            import torch

            # It waits for the GPU whenever a trainer puts it to sleep.
            torch.cuda.synchronize = torch.cpu.synchronize
        top = name.partition(".")[0]
        if top == "sgl_kernel" or (top == "vllm" and _importer().startswith(_IMPORTERS_OF_VLLM)):
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Kernels(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """There is nothing to run: attributes are made on demand."""


sys.meta_path.insert(0, Finder())
