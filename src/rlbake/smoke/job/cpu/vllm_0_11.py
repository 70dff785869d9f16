"""vLLM 0.11's CPU platform, without the CPU kernels that its CUDA wheel lacks."""

from typing import Any

from .vllm_platform import TorchPlatform


class Platform(TorchPlatform):
    @classmethod
    def get_attn_backend_cls(cls, *_: Any, **__: Any) -> str:
        from vllm.model_executor.layers.fused_moe import cpu_fused_moe

        # On x86 it asks for Intel's kernels. The other is its own torch code.
        cpu_fused_moe.IPEXFusedMOE = cpu_fused_moe.CPUFusedMOE
        return f"{__name__}_attention.Backend"
