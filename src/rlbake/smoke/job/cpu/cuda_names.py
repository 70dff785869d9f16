"""Lets a trainer that names CUDA in its own code train on a CPU. `torch.cuda.is_available` still says no."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from torch.distributed import device_mesh

from . import training_device  # noqa: F401  (Importing it completes torch.cpu.)

_SAME_ON_A_CPU = (
    "current_device",
    "empty_cache",
    "get_device_name",
    "get_rng_state",
    "manual_seed",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "reset_peak_memory_stats",
    "set_device",
    "set_rng_state",
    "synchronize",
)


def _cpu_for_cuda(value: Any) -> Any:
    names_cuda = isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"
    return "cpu" if names_cuda else value


def _on_the_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        keywords = {name: _cpu_for_cuda(value) for name, value in keywords.items()}
        return function(*map(_cpu_for_cuda, arguments), **keywords)

    return call


for _name in _SAME_ON_A_CPU:
    setattr(torch.cuda, _name, getattr(torch.cpu, _name))
device_mesh.init_device_mesh = _on_the_cpu(device_mesh.init_device_mesh)
torch.tensor = _on_the_cpu(torch.tensor)
torch.Tensor.to = _on_the_cpu(torch.Tensor.to)
torch.Tensor.cuda = lambda tensor, *_, **__: tensor
if importlib.util.find_spec("tensordict"):
    importlib.import_module("tensordict").TensorDictBase.cuda = torch.Tensor.cuda
