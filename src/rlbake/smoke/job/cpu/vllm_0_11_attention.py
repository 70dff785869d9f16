"""The attention backend of the vLLM 0.11 plug-in. It cannot be imported until the platform is."""

from typing import Any

import torch
from vllm.v1.attention.backends.cpu_attn import TorchSDPABackend, TorchSDPABackendImpl
from vllm.v1.attention.backends.utils import AttentionMetadataBuilder

from . import paged_attention


class Builder(AttentionMetadataBuilder):
    def __init__(self, *_: Any, **__: Any) -> None:
        """The scheduler's own description of a batch is all that `Attention` needs."""

    def build(self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False) -> Any:
        return common_attn_metadata


class Attention(TorchSDPABackendImpl):
    def forward(
        self, layer: Any, query: Any, key: Any, value: Any, cache: Any, batch: Any, *_: Any, **__: Any
    ) -> Any:
        if batch is None:  # The warm-up run, which has no cache and whose output is dropped.
            return query
        if self.need_mask:
            raise NotImplementedError("the CPU plug-in has no sliding window or ALiBi")
        heads = (self.num_kv_heads, self.head_size)
        keys, values = cache.view(2, cache.shape[1], -1, *heads)
        slots = batch.slot_mapping[: batch.num_actual_tokens]
        paged_attention.store(keys, key.reshape(-1, *heads), slots)
        paged_attention.store(values, value.reshape(-1, *heads), slots)
        query = query.view(-1, self.num_heads, self.head_size)
        out = torch.zeros_like(query)
        paged_attention.attend(
            query,
            keys,
            values,
            out,
            starts=batch.query_start_loc,
            lengths=batch.seq_lens,
            tables=batch.block_table_tensor,
            scale=self.scale,
        )
        return out.flatten(1)


class Backend(TorchSDPABackend):
    @staticmethod
    def get_impl_cls() -> type[Attention]:
        return Attention

    @staticmethod
    def get_builder_cls() -> type[Builder]:
        return Builder
