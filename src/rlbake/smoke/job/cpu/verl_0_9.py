"""A CPU platform for verl 0.9, registered through verl's own plug-in interface."""

import contextlib
from typing import Any

import torch
from verl.plugin.platform.platform_cuda import PlatformCUDA
from verl.plugin.platform.platform_manager import PlatformRegistry

from .training_device import no_effect


# It extends the CUDA platform to keep Ray's "GPU" resource, which is only a counter.
@PlatformRegistry.register(platform="cpu")
class Platform(PlatformCUDA):
    device_name = vendor_name = "cpu"
    device_module = torch.cpu
    set_device = synchronize = empty_cache = set_allocator_settings = no_effect
    manual_seed = manual_seed_all = get_collective_module = cudart = no_effect

    def is_available(self) -> bool:
        return True

    def is_platform_available(self, use_smi_check: bool = False) -> bool:
        return True

    def current_device(self) -> Any:
        return torch.cpu.current_device()

    def device_count(self) -> int:
        return 1

    def communication_backend_name(self) -> str:
        return "gloo"

    def is_ipc_supported(self) -> bool:
        """verl then sends weights through shared memory."""
        return False

    def nvtx_range(self, msg: str) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()
