"""vLLM 0.11's CPU platform, without the CPU kernels that its CUDA wheel lacks."""

from typing import Any

from vllm.platforms.cpu import CpuPlatform


class Platform(CpuPlatform):
    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        super().check_and_update_config(vllm_config)
        # Each layer then takes the torch version of itself that vLLM ships.
        vllm_config.compilation_config.custom_ops = ["none"]

    @classmethod
    def get_attn_backend_cls(cls, *_: Any, **__: Any) -> str:
        return f"{__name__}_attention.Backend"
