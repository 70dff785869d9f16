"""Makes the CPU pass for a GPU, because Megatron and TransformerEngine name CUDA throughout."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any
from unittest import mock

import megatron_cpu_kernels
import torch
from rlbake_smoke.cpu.training_device import no_effect

# TransformerEngine chooses its attention kernel by the GPU. This is an A100.
_GPU = SimpleNamespace(major=8, minor=0, multi_processor_count=108, name="CPU", total_memory=1)
_TAKE_A_DEVICE = (
    "arange",
    "empty",
    "empty_like",
    "full",
    "ones",
    "ones_like",
    "tensor",
    "zeros",
    "zeros_like",
)


def _replace_kernels() -> None:
    """Some of TransformerEngine's modules have imported a kernel by its name."""
    for name, module in list(sys.modules.items()):
        if name.startswith("transformer_engine"):
            for kernel in megatron_cpu_kernels.KERNELS:
                if kernel.__name__ in vars(module):
                    setattr(module, kernel.__name__, kernel)


class _Stream:
    """Also an event. Work on a CPU is done when its call returns."""

    __init__ = wait_stream = wait_event = record = wait = synchronize = no_effect

    def record_event(self) -> "_Stream":
        return self


def _replace_the_cuda_module() -> None:
    for name in ("set_device", "synchronize", "empty_cache", "manual_seed", "set_rng_state"):
        setattr(torch.cuda, name, no_effect)
    stream = _Stream()
    torch.cuda.Stream = torch.cuda.Event = _Stream
    torch.cuda.current_stream = lambda *_: stream
    torch.cuda.stream = contextlib.nullcontext
    torch.cuda.current_device = lambda: "cpu"
    torch.cuda.is_current_stream_capturing = lambda: False
    torch.cuda.get_device_properties = lambda *_: _GPU
    torch.cuda.get_device_capability = lambda *_: (_GPU.major, _GPU.minor)
    torch.cuda.get_rng_state = torch.cuda.random.get_rng_state = lambda *_, **__: torch.get_rng_state()


def _on_cpu(value: Any) -> Any:
    is_cuda = isinstance(value, str | torch.device) and str(value).startswith("cuda")
    return "cpu" if is_cuda else value


def _redirected(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return function(*map(_on_cpu, arguments), **{key: _on_cpu(item) for key, item in keywords.items()})

    return call


_type = torch.Tensor.type


def _type_as_on_a_gpu(tensor: Any, *arguments: Any, **keywords: Any) -> Any:
    """Megatron's optimiser sorts parameters by this name."""
    found = _type(tensor, *arguments, **keywords)
    return found.replace("torch.", "torch.cuda.") if isinstance(found, str) else found


def _redirect_tensors() -> None:
    for name in _TAKE_A_DEVICE:
        setattr(torch, name, _redirected(getattr(torch, name)))
    torch.Tensor.to = _redirected(torch.Tensor.to)
    torch.Tensor.cuda = lambda tensor, *_, **__: tensor
    torch.Tensor.record_stream = no_effect
    torch.Tensor.type = _type_as_on_a_gpu
    torch.Tensor.is_cuda = True


def _accept_the_cpu() -> None:
    from transformer_engine.pytorch.module.base import TransformerEngineBaseModule

    start = TransformerEngineBaseModule.__init__

    def start_as_on_a_gpu(*arguments: Any) -> None:
        with mock.patch.object(torch.cuda, "is_available", lambda: True):
            start(*arguments)

    TransformerEngineBaseModule.__init__ = start_as_on_a_gpu


importlib.import_module("transformer_engine.pytorch")
_replace_kernels()
# What these decide as they are imported must not rest on the pretence.
importlib.import_module("megatron.bridge")
importlib.import_module("verl.workers.engine_workers")
importlib.import_module("megatron_cpu_delta_rule")
_replace_the_cuda_module()
# verl applies this only where it finds a GPU. It frees tensors early, which any model must survive.
importlib.import_module("verl.models.mcore.patch").apply_patch_megatron_recomputation_backward()
_redirect_tensors()
_accept_the_cpu()
