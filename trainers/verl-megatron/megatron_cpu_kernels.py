"""TransformerEngine's kernels in plain torch, so that its Python and Megatron's run as they do on a GPU.

Each has the arguments of the compiled function of its name. Sums are in float32, and are rounded once.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

Lists = Sequence[Sequence[Tensor]]


def _refuse(**features: Any) -> None:
    if asked := [name for name, value in features.items() if value]:
        raise NotImplementedError(f"the smoke job's CPU kernels have no {asked[0]}")


def _torch_type(own: Any) -> torch.dtype:
    return {"kFloat32": torch.float32, "kFloat16": torch.float16, "kBFloat16": torch.bfloat16}[own.name]


def _product(a: Tensor, turn_a: bool, b: Tensor, turn_b: bool) -> Tensor:
    """cuBLAS stores matrices by column, so its A times B is torch's B times A."""
    left, right = b.float(), a.float().flatten(end_dim=-2)
    if turn_b:
        left = left.flatten(end_dim=-2).T
    return left @ (right.T if turn_a else right)


def _store(result: Tensor, out: Tensor, accumulate: bool) -> Tensor:
    result = result.view_as(out)
    return out.copy_(out + result if accumulate else result)


def generic_gemm(
    a: Tensor,
    turn_a: bool,
    b: Tensor,
    turn_b: bool,
    out: Tensor | None,
    quantizer: Any,
    out_type: Any,
    bias: Tensor | None,
    bias_type: Any,
    gelu: bool,
    gelu_input: Tensor | None,
    backward: bool,
    workspace: Tensor,
    workspace_size: int,
    accumulate: bool,
    split_accumulator: bool,
    *,
    comm_overlap: Any = None,
    alpha: float = 1,
    **_: Any,
) -> tuple[Tensor, Tensor | None, None, None]:
    _refuse(quantisation=quantizer, fused_gelu=gelu, overlap=comm_overlap)
    result, bias_gradient = alpha * _product(a, turn_a, b, turn_b), None
    if bias is not None and backward:
        bias_gradient = b.float().flatten(end_dim=-2).sum(0).to(bias.dtype)
    elif bias is not None:
        result += bias
    if out is None:
        return result.to(a.dtype if out_type is None else _torch_type(out_type)), bias_gradient, None, None
    return _store(result, out, accumulate), bias_gradient, None, None


def te_general_grouped_gemm(
    a: Sequence[Tensor],
    turn_a: bool,
    b: Sequence[Tensor],
    turn_b: bool,
    outs: Sequence[Tensor],
    out_type: Any,
    rows: Sequence[int],
    biases: Sequence[Tensor],
    bias_type: Any,
    single_output: bool,
    gelu_inputs: Sequence[Tensor],
    backward: bool,
    workspaces: Sequence[Tensor],
    workspace_size: int,
    accumulate: bool,
    *_: Any,
) -> Sequence[Tensor]:
    _refuse(expert_bias=biases[0].numel(), fused_gelu=gelu_inputs[0].numel())
    for one_a, one_b, out in zip(a, b, outs[0].split(rows) if single_output else outs, strict=True):
        _store(_product(one_a, turn_a, one_b, turn_b), out, accumulate)
    return biases


def get_num_cublas_streams() -> int:
    return 1


def _scale(weight: Tensor, zero_centred: bool) -> Tensor:
    return weight.float() + 1 if zero_centred else weight.float()


def rmsnorm_fwd(
    x: Tensor,
    weight: Tensor,
    eps: float,
    out: None,
    quantizer: Any,
    out_type: Any,
    _: int,
    zero_centred: bool,
) -> tuple[Tensor, None, Tensor]:
    _refuse(quantisation=quantizer, given_output=out is not None)
    inverse = (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()
    return (x * inverse * _scale(weight, zero_centred)).to(_torch_type(out_type)), None, inverse.flatten()


def layernorm_fwd(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    eps: float,
    out: None,
    quantizer: Any,
    out_type: Any,
    _: int,
    zero_centred: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    _refuse(quantisation=quantizer, given_output=out is not None)
    scale = _scale(weight, zero_centred)
    y, mean, inverse = torch.native_layer_norm(x.float(), weight.shape, scale, bias.float(), eps)
    return y.to(_torch_type(out_type)), mean.flatten(), inverse.flatten()


def rmsnorm_bwd(
    dy: Tensor, x: Tensor, inverse: Tensor, weight: Tensor, _: int, zero_centred: bool
) -> tuple[Tensor, Tensor]:
    dy, inverse = dy.float().view(-1, len(weight)), inverse.view(-1, 1)
    normal, scaled = x.view_as(dy) * inverse, dy * _scale(weight, zero_centred)
    dx = inverse * (scaled - normal * (scaled * normal).mean(-1, keepdim=True))
    return dx.view_as(x).to(x.dtype), (dy * normal).sum(0).to(weight.dtype)


def layernorm_bwd(
    dy: Tensor, x: Tensor, mean: Tensor, inverse: Tensor, weight: Tensor, _: int, zero_centred: bool
) -> tuple[Tensor, Tensor, Tensor]:
    scale = _scale(weight, zero_centred)
    dx, dweight, dbias = torch.ops.aten.native_layer_norm_backward(
        dy.float().view_as(x), x.float(), weight.shape, mean, inverse, scale, scale, [True] * 3
    )
    return dx.to(x.dtype), dweight.to(weight.dtype), dbias.to(weight.dtype)


def multi_tensor_l2norm(
    chunk: int, overflow: Tensor, lists: Lists, per_tensor: bool
) -> tuple[Tensor, Tensor]:
    norms = torch.stack([tensor.float().norm() for tensor in lists[0]])
    return norms.norm().view(1), norms


def multi_tensor_scale(chunk: int, overflow: Tensor, lists: Lists, scale: float) -> None:
    for source, target in zip(*lists, strict=True):
        target.copy_(source * scale)


def multi_tensor_adam(
    chunk: int,
    overflow: Tensor,
    lists: Lists,
    rate: float,
    beta1: float,
    beta2: float,
    eps: float,
    step: int,
    decoupled_decay: int,
    bias_correction: int,
    decay: float,
) -> None:
    _refuse(master_weights=len(lists) > 4, plain_adam=not (decoupled_decay and bias_correction))
    for gradient, weight, mean, square in zip(*lists, strict=True):
        mean.data.lerp_(gradient, 1 - beta1)
        square.data.lerp_(gradient.square(), 1 - beta2)
        direction = mean / (1 - beta1**step) / ((square / (1 - beta2**step)).sqrt() + eps)
        weight.data.sub_(rate * (direction + decay * weight.data))


KERNELS = (
    *(generic_gemm, te_general_grouped_gemm, get_num_cublas_streams),
    *(rmsnorm_fwd, rmsnorm_bwd, layernorm_fwd, layernorm_bwd),
    *(multi_tensor_l2norm, multi_tensor_scale, multi_tensor_adam),
)
