"""What the plug-ins of all vLLM versions change in its CPU platform."""

from typing import Any

from vllm.platforms.cpu import CpuPlatform


class TorchPlatform(CpuPlatform):
    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        super().check_and_update_config(vllm_config)
        # Each layer then takes the torch version of itself that vLLM ships.
        vllm_config.compilation_config.custom_ops = ["none"]
        # This worker sleeps without the CUDA memory pool that the setting asks for.
        vllm_config.parallel_config.worker_cls = f"{__package__}.vllm_worker.Worker"
        if vllm_config.model_config:
            vllm_config.model_config.enable_sleep_mode = False

    def is_sleep_mode_available(self) -> bool:
        return True
