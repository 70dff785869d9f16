"""The Triton kernels of Qwen3.5's linear attention, in plain torch and for packed batches."""

from typing import Any

import torch
from megatron.core.ssm import gated_delta_net
from torch import Tensor
from torch.nn import functional


def _sequences(tensor: Tensor, starts: Tensor | None) -> tuple[Tensor, ...]:
    return (tensor,) if starts is None else tensor.split(starts.diff().tolist(), dim=1)


def _convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None, cu_seqlens: Tensor | None, **_: Any
) -> tuple[Tensor, None]:
    channels, width = weight.shape
    wide_bias = None if bias is None else bias.float()
    outputs = []
    for sequence in _sequences(x, cu_seqlens):
        padded = functional.pad(sequence.mT.float(), (width - 1, 0))
        outputs.append(functional.conv1d(padded, weight.float()[:, None], wide_bias, groups=channels).mT)
    return functional.silu(torch.cat(outputs, dim=1)).to(x.dtype), None


def _unit_length(x: Tensor, eps: float = 1e-6) -> Tensor:
    return (x * (x.float().square().sum(-1, keepdim=True) + eps).rsqrt()).to(x.dtype)


def _delta_rule(
    query: Tensor, key: Tensor, value: Tensor, g: Tensor, beta: Tensor, cu_seqlens: Tensor | None, **_: Any
) -> tuple[Tensor, None]:
    parts = (_sequences(tensor, cu_seqlens) for tensor in (query, key, value, g, beta))
    outputs = [gated_delta_net.torch_chunk_gated_delta_rule(*one)[0] for one in zip(*parts, strict=True)]
    return torch.cat(outputs, dim=1), None


gated_delta_net.causal_conv1d = _convolution
gated_delta_net.l2norm = _unit_length
gated_delta_net.chunk_gated_delta_rule = _delta_rule
