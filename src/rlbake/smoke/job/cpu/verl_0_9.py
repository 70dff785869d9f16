"""A CPU platform for verl 0.9, registered through verl's own plug-in interface."""

import contextlib
from types import ModuleType
from typing import Any

import torch
import torch.distributed
from verl.plugin.platform.platform_cuda import PlatformCUDA
from verl.plugin.platform.platform_manager import PlatformRegistry


def _no_effect(*_: Any, **__: Any) -> None:
    """For the calls that manage a GPU's allocator, streams or generator."""


def _device_module() -> ModuleType:
    """torch.cpu, and the parts of torch.cuda that verl expects of any device. Memory reads as unused."""
    module = ModuleType("cpu_device")
    members = vars(module)
    members |= {name: value for name, value in vars(torch.cpu).items() if not name.startswith("__")}
    for name in ("empty_cache", "ipc_collect", "reset_peak_memory_stats", "manual_seed", "manual_seed_all"):
        members[name] = _no_effect
    for name in ("memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved"):
        members[name] = lambda *_, **__: 0
    members |= {
        "mem_get_info": lambda *_: (1, 1),
        "get_device_name": lambda *_: "CPU",
        "get_rng_state": torch.get_rng_state,
        "set_rng_state": torch.set_rng_state,
    }
    return module


# It extends the CUDA platform to keep Ray's "GPU" resource, which is only a counter.
@PlatformRegistry.register(platform="cpu")
class Platform(PlatformCUDA):
    device_name = vendor_name = "cpu"
    device_module = _device_module()
    set_device = synchronize = empty_cache = set_allocator_settings = _no_effect
    manual_seed = manual_seed_all = get_collective_module = cudart = _no_effect

    def is_available(self) -> bool:
        return True

    def is_platform_available(self, use_smi_check: bool = False) -> bool:
        return True

    def current_device(self) -> str:
        return "cpu"

    def device_count(self) -> int:
        return 1

    def communication_backend_name(self) -> str:
        return "gloo"

    def is_ipc_supported(self) -> bool:
        """verl then sends weights through shared memory."""
        return False

    def nvtx_range(self, msg: str) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()


_init_process_group = torch.distributed.init_process_group


def _init_with_one_backend(backend: str | None = None, *arguments: Any, **keywords: Any) -> Any:
    """verl names a backend for the CPU and one for the device, and torch refuses the CPU twice."""
    return _init_process_group("gloo" if backend == "cpu:gloo,cpu:gloo" else backend, *arguments, **keywords)


torch.distributed.init_process_group = _init_with_one_backend
