"""Makes the CPU serve as the device of a trainer that is written for GPUs, with FSDP."""

import importlib.util
from typing import Any

import torch
import torch.distributed
from torch.distributed.fsdp import _init_utils

from . import bfloat16  # noqa: F401  (Importing it registers its kernels.)


def no_effect(*_: Any, **__: Any) -> None:
    """For the calls that manage a GPU's allocator or streams."""


class _DeviceId(str):
    """Trainers use a GPU's number both as a device, in `.to(number)`, and in f"{kind}:{number}"."""

    def __format__(self, _: str) -> str:
        return "0"


def _complete_the_device_module() -> None:
    """Give torch.cpu the parts of torch.cuda that trainers expect of any device. Memory reads as unused."""
    members = vars(torch.cpu)
    for name in ("empty_cache", "ipc_collect", "reset_peak_memory_stats"):
        members[name] = no_effect
    for name in ("memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved"):
        members[name] = lambda *_, **__: 0
    members |= {
        "current_device": lambda: _DeviceId("cpu"),
        "mem_get_info": lambda *_: (1, 1),
        "get_device_name": lambda *_: "CPU",
        "get_rng_state": torch.get_rng_state,
        "set_rng_state": torch.set_rng_state,
        "manual_seed": torch.default_generator.manual_seed,
        "manual_seed_all": torch.default_generator.manual_seed,
    }
    torch.cpu.Stream.synchronize = no_effect


_init_process_group = torch.distributed.init_process_group
_all_gather = torch.distributed.all_gather


def _init_with_gloo(backend: str | None = None, *arguments: Any, **keywords: Any) -> Any:
    """Trainers name NCCL, or a back end for the CPU and one for the device, which is the CPU twice."""
    return _init_process_group("gloo", *arguments, **keywords)


def _all_gather_any_shape(outputs: list[Any], tensor: Any, *arguments: Any, **keywords: Any) -> Any:
    """NCCL asks only that the outputs have as many elements as the tensor. Gloo asks for its shape."""
    return _all_gather([output.view_as(tensor) for output in outputs], tensor, *arguments, **keywords)


if importlib.util.find_spec("flash_attn_2_cuda"):
    importlib.import_module(".flash_attention", __package__)
_complete_the_device_module()
torch.distributed.init_process_group = _init_with_gloo
torch.distributed.all_gather = _all_gather_any_shape
# Memory is pinned for the copy to a GPU, and torch refuses where there is none.
torch.Tensor.pin_memory = lambda tensor, *_, **__: tensor
# FSDP refuses to broadcast CPU tensors because NCCL cannot. Gloo can.
_init_utils._check_module_states_for_sync_module_states = no_effect
