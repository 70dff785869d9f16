"""vLLM 0.24's CPU platform and attention backend, with torch in place of their compiled kernels."""

import itertools
from typing import Any

import torch

from . import paged_attention, vllm_0_24_delta_rule
from .vllm_platform import TorchPlatform


def _map_slots(starts: Any, positions: Any, tables: Any, slots: Any, block_size: int) -> None:
    for table, (start, end) in zip(tables, itertools.pairwise(starts.tolist()), strict=False):
        own = positions[start:end]
        slots[start:end] = table[own // block_size] * block_size + own % block_size


def _store(key: Any, value: Any, key_cache: Any, value_cache: Any, slots: Any, *_: Any, **__: Any) -> None:
    # This backend's caches are [block, head, slot, channel].
    paged_attention.store(key_cache.transpose(1, 2), key, slots)
    paged_attention.store(value_cache.transpose(1, 2), value, slots)


def _attend(**call: Any) -> None:
    plain = call["alibi_slopes"] is None and call["s_aux"] is None and not call["softcap"]
    if not (plain and call["causal"] and call["sliding_window"] in (-1, (-1, -1))):
        raise NotImplementedError("the CPU plug-in has plain causal attention only")
    paged_attention.attend(
        call["query"],
        call["key_cache"].transpose(1, 2),
        call["value_cache"].transpose(1, 2),
        call["output"],
        starts=call["query_start_loc"],
        lengths=call["seq_lens"],
        tables=call["block_table"],
        scale=call["scale"],
    )


def _silu_and_multiply(rows: Any) -> Any:
    gate, value = rows.chunk(2, dim=-1)
    return torch.nn.functional.silu(gate) * value


class Platform(TorchPlatform):
    @classmethod
    def import_kernels(cls) -> None:
        torch.ops._C.init_cpu_memory_env = lambda nodes: None  # NUMA binding, which computes nothing.
        torch.ops._C.compute_slot_mapping_kernel_impl = _map_slots

    @classmethod
    def get_attn_backend_cls(cls, *arguments: Any, **keywords: Any) -> Any:
        from vllm import _custom_ops
        from vllm.model_executor.layers.fused_moe import cpu_fused_moe
        from vllm.model_executor.layers.mamba.ops.cpu import gdn_attention

        # The experts' CPU kernel builds a layer for this on each call, which vLLM allows only while it loads.
        cpu_fused_moe._CPU_MOE_ACT_FN[cpu_fused_moe.MoEActivation.SILU] = _silu_and_multiply
        gdn_attention.register_cpu_gdn_attention_ops()  # Later, it would put its own kernel back.
        torch.ops.vllm.cpu_gdn_attention_core = vllm_0_24_delta_rule.attend
        _custom_ops.cpu_attn_get_scheduler_metadata = lambda **_: None  # Read only by the kernel below.
        _custom_ops.cpu_attn_reshape_and_cache = _store
        _custom_ops.cpu_attention_with_kv_cache = _attend
        return super().get_attn_backend_cls(*arguments, **keywords)
