"""The kernel of vLLM 0.24's linear attention (the gated delta rule), one token at a time in plain torch."""

import itertools
from typing import Any

import torch
from torch.nn import functional


def _unit(heads: Any) -> Any:
    return heads * (heads.square().sum(-1, keepdim=True) + 1e-6).rsqrt()


def _convolved(layer: Any, rows: Any, history: Any) -> Any:
    """A causal convolution over [token, channel]. `history` is [channel, token], and moves on."""
    window = torch.cat([history.float(), rows.float().T], dim=1)
    history.copy_(window[:, -history.shape[1] :])
    weight, bias = layer.conv1d.weight.float(), layer.conv1d.bias
    if bias is not None or layer.activation != "silu":
        raise NotImplementedError("the CPU plug-in's convolution has no bias, and only SiLU")
    return functional.silu(functional.conv1d(window, weight, groups=len(weight))).T.to(rows.dtype)


def _recur(layer: Any, rows: Any, strengths: Any, gates: Any, memory: Any) -> Any:
    """`memory` is [head, value channel, key channel], and moves on."""
    queries, keys, values = (part[0].float() for part in layer.rearrange_mixed_qkv(rows))
    group = values.shape[1] // keys.shape[1]
    queries, keys = (_unit(part).repeat_interleave(group, dim=1) for part in (queries, keys))
    decays = (-layer.A_log.float().exp() * functional.softplus(gates.float() + layer.dt_bias.float())).exp()
    state, outputs = memory.float(), []
    for query, key, value, decay, strength in zip(
        queries, keys, values, decays, strengths.float().sigmoid(), strict=True
    ):
        state = state * decay[:, None, None]
        error = value - torch.einsum("hvk,hk->hv", state, key)
        state = state + torch.einsum("h,hv,hk->hvk", strength, error, key)
        outputs.append(torch.einsum("hvk,hk->hv", state, query))
    memory.copy_(state)
    return torch.stack(outputs) * keys.shape[-1] ** -0.5


def attend(mixed_qkv: Any, b: Any, a: Any, core_attn_out: Any, layer_name: Any) -> None:
    from vllm.forward_context import get_forward_context
    from vllm.model_executor.layers.mamba.mamba_utils import is_conv_state_dim_first
    from vllm.utils.torch_utils import _resolve_layer_name

    context = get_forward_context()
    layer = context.no_compile_layers[_resolve_layer_name(layer_name)]
    if context.attn_metadata is None:  # A warm-up run, which has no cache.
        return
    batch = context.attn_metadata[layer.prefix]
    if batch.spec_sequence_masks is not None:
        raise NotImplementedError("the CPU plug-in has no speculative decoding")
    histories, memories = layer.kv_cache
    if not is_conv_state_dim_first():
        histories = histories.transpose(-1, -2)
    for request, (start, end) in enumerate(itertools.pairwise(batch.non_spec_query_start_loc.tolist())):
        slot = int(batch.non_spec_state_indices_tensor[request])
        if request >= batch.num_decodes and not batch.has_initial_state[request]:
            histories[slot].zero_()
            memories[slot].zero_()
        rows = _convolved(layer, mixed_qkv[start:end], histories[slot])
        core_attn_out[start:end] = _recur(layer, rows, b[start:end], a[start:end], memories[slot])
