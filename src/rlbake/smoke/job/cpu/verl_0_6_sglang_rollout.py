"""verl 0.6's own SGLang rollout, with the CPU's kernels. verl has no setting for most of them."""

from typing import Any

from verl.workers.rollout.sglang_rollout import sglang_rollout

_ON_A_CPU = {
    "device": "cpu",
    "attention_backend": "torch_native",
    "mm_attention_backend": "sdpa",
    "sampling_backend": "pytorch",
    "grammar_backend": "none",
    "disable_overlap_schedule": True,
    "disable_fast_image_processor": True,
    "enable_memory_saver": False,
    "max_total_tokens": 8192,
}


class _Engine(sglang_rollout.AsyncEngine):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings | _ON_A_CPU)


sglang_rollout.AsyncEngine = _Engine
SGLangRollout = sglang_rollout.SGLangRollout
