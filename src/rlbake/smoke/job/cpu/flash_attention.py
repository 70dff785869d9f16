"""flash-attn on a CPU, however it was installed.

The arithmetic is registered as the CPU kernels of torch's own operators. So flash-attn's Python files and,
in an image with the fallback, rlbake's module under them, run as they do on a GPU. These kernels refuse
the inputs that the GPU's would.
"""

import inspect
import itertools
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any
from unittest import mock

import torch
from flash_attn import flash_attn_interface
from flash_attn.ops.triton import cross_entropy
from torch import Tensor


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise RuntimeError(f"FlashAttention: {message}")


def _validate(query: Tensor, key: Tensor, value: Tensor, dropout_p: float) -> None:
    _require(query.dtype in (torch.float16, torch.bfloat16), "only float16 and bfloat16 are supported")
    _require(query.dtype == key.dtype == value.dtype, "query, key and value must have one type")
    _require(all(x.stride(-1) == 1 for x in (query, key, value)), "the last dimension must be contiguous")
    _require(query.shape[-1] % 8 == 0, "the head size must be a multiple of 8")
    _require(query.shape[-1] <= 256, "the head size must be at most 256")
    _require(key.shape == value.shape, "key and value must have one shape")
    _require(query.shape[-2] % key.shape[-2] == 0, "the key heads must divide the query heads")
    _require(not dropout_p, "the smoke job's CPU kernels have no dropout")


def _sequences(query: Tensor, starts: Tensor | None, longest: int) -> Iterator[int | slice]:
    """The index of each sequence, in a batch or in packed tokens."""
    if starts is None:
        _require(query.dim() == 4, "a batch must have four dimensions")
        yield from range(len(query))
        return
    _require(query.dim() == 3, "packed tokens must have three dimensions")
    _require(starts.dtype == torch.int32, "cu_seqlens must be int32")
    for start, end in itertools.pairwise(starts.tolist()):
        # On a GPU these give wrong results, and no error.
        _require(0 <= end - start <= longest, "a sequence is longer than max_seqlen")
        _require(end <= len(query), "cu_seqlens goes past the last token")
        yield slice(start, end)


def _heads_first(tokens: Tensor, heads: int) -> Tensor:
    return tokens.float().repeat_interleave(heads // tokens.shape[1], dim=1).transpose(0, 1)


def _scores(q: Tensor, k: Tensor, scale: float, causal: bool, left: int | None, right: int | None) -> Tensor:
    queries, keys = q.shape[1], k.shape[1]
    visible = torch.ones(queries, keys, dtype=torch.bool)
    right = 0 if causal else right
    if right is not None and right >= 0:
        visible = visible.tril(keys - queries + right)
    if left is not None and left >= 0:
        visible = visible.triu(keys - queries - left)
    return (q @ k.mT * scale).masked_fill(~visible, -torch.inf)


def _of_sequence(logsumexp: Tensor, rows: int | slice) -> Tensor:
    """A view as (heads, queries)."""
    return logsumexp[rows] if isinstance(rows, int) else logsumexp[:, rows]


@torch.autocast("cpu", enabled=False)  # type: ignore[untyped-decorator]
def forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    starts_q: Tensor | None,
    starts_k: Tensor | None,
    max_q: int,
    max_k: int,
    dropout_p: float,
    causal: bool,
    return_debug_mask: bool,
    *,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
    **others: Any,
) -> tuple[Tensor, ...]:
    _validate(query, key, value, dropout_p)
    _require(all(other is None for other in others.values()), f"the CPU kernels lack {', '.join(others)}")
    heads = query.shape[-2]
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    out = torch.zeros_like(query)
    logsumexp = torch.zeros(*query.shape[:-3], heads, query.shape[-3], dtype=torch.float32)
    for rows, columns in zip(
        _sequences(query, starts_q, max_q), _sequences(key, starts_k, max_k), strict=True
    ):
        q, k, v = (_heads_first(x, heads) for x in (query[rows], key[columns], value[columns]))
        scores = _scores(q, k, scale, causal, window_size_left, window_size_right)
        # A query that sees no key gets +inf, and so an output of zero.
        total = scores.logsumexp(-1).nan_to_num(nan=torch.nan, neginf=torch.inf)
        _of_sequence(logsumexp, rows).copy_(total)
        out[rows] = ((scores - total[..., None]).exp() @ v).transpose(0, 1)
    state = torch.zeros(2, dtype=torch.uint64)
    return out, logsumexp, state, torch.zeros((), dtype=torch.uint64), query.new_empty(0)


@torch.autocast("cpu", enabled=False)  # type: ignore[untyped-decorator]
def backward(
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    starts_q: Tensor | None,
    starts_k: Tensor | None,
    max_q: int,
    max_k: int,
    dropout_p: float,
    causal: bool,
    rng_state: Tensor,
    unused: Tensor,
    *,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
) -> tuple[Tensor, ...]:
    """Like the GPU's kernel, it depends on the output and the logsumexp that the forward pass saved."""
    _validate(query, key, value, dropout_p)
    _require(grad_out.dtype == out.dtype == query.dtype, "the output must have the type of the query")
    heads, key_heads = query.shape[-2], key.shape[-2]
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    grad_query, grad_key, grad_value = map(torch.zeros_like, (query, key, value))
    for rows, columns in zip(
        _sequences(query, starts_q, max_q), _sequences(key, starts_k, max_k), strict=True
    ):
        parts = query[rows], key[columns], value[columns], out[rows], grad_out[rows]
        q, k, v, o, grad_o = (_heads_first(part, heads) for part in parts)
        scores = _scores(q, k, scale, causal, window_size_left, window_size_right)
        weights = (scores - _of_sequence(logsumexp, rows)[..., None]).exp()
        grad_scores = weights * (grad_o @ v.mT - (grad_o * o).sum(-1, keepdim=True)) * scale
        grad_query[rows] = (grad_scores @ k).transpose(0, 1)
        grad_key[columns] = (grad_scores.mT @ q).unflatten(0, (key_heads, -1)).sum(1).transpose(0, 1)
        grad_value[columns] = (weights.mT @ grad_o).unflatten(0, (key_heads, -1)).sum(1).transpose(0, 1)
    return grad_query, grad_key, grad_value


_aten = torch.library.Library("aten", "IMPL")
_aten.impl("_flash_attention_forward", forward, "CPU")
_aten.impl("_flash_attention_backward", backward, "CPU")


def _for_compiled_extension(operator: Any) -> Any:
    """A CPU kernel for one of flash-attn's operators. Its compiled extension takes only CUDA tensors."""
    signature = inspect.signature(operator._init_fn)

    def kernel(*arguments: Any, **keywords: Any) -> Any:
        bound = signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        given = bound.arguments
        for name in ("alibi_slopes", "block_table", "leftpad_k", "seqused_k"):
            _require(given.get(name) is None, f"the CPU kernels lack {name}")
        _require(not given["softcap"], "the CPU kernels lack softcap")
        inputs = [given[name].contiguous() for name in "qkv"]
        layout = [given.get(f"{kind}_{side}") for kind in ("cu_seqlens", "max_seqlen") for side in "qk"]
        settings = [*layout, given["dropout_p"], given["causal"]]
        options = {name: given[name] for name in ("window_size_left", "window_size_right")}
        options["scale"] = given["softmax_scale"]
        if "dout" not in given:
            out, logsumexp, state, _, mask = forward(*inputs, *settings, False, **options)
            return out, logsumexp, mask, state.view(torch.int64)
        saved = given["out"], given["softmax_lse"]
        gradients = backward(given["dout"], *inputs, *saved, *settings, None, None, **options)
        for name, gradient in zip(("dq", "dk", "dv"), gradients, strict=True):
            given[name].copy_(gradient)
        return torch.empty(0)

    return kernel


# flash-attn declares its four operators for CUDA alone.
_compiled = not flash_attn_interface.flash_attn_gpu.__file__.endswith(".py")
for _name in ("forward", "backward", "varlen_forward", "varlen_backward"):
    _operator = getattr(flash_attn_interface, f"_flash_attn_{_name}")
    _operator.register_kernel("cpu", _for_compiled_extension(_operator) if _compiled else _operator._init_fn)


class _CrossEntropyLoss:
    """Replaces the Triton kernel behind `cross_entropy_loss`, which trainers import by name."""

    @staticmethod
    def apply(
        logits: Tensor,
        labels: Tensor,
        precomputed_lse: Tensor | None,
        smoothing: float,
        logit_scale: float,
        lse_square_scale: float,
        ignore_index: int,
        inplace_backward: bool,
        process_group: Any,
    ) -> tuple[Tensor, Tensor]:
        _require(not lse_square_scale and process_group is None, "the CPU kernels lack this cross entropy")
        losses = torch.nn.functional.cross_entropy(
            logits.float() * logit_scale,
            labels,
            reduction="none",
            ignore_index=ignore_index,
            label_smoothing=smoothing,
        )
        return losses, torch.zeros_like(losses)


cross_entropy.CrossEntropyLoss = _CrossEntropyLoss


def _available(*_: Any, **__: Any) -> bool:
    return True


if find_spec("transformers"):
    from transformers.utils import import_utils

    # It says no where there is no GPU. Its other tests, of the package and its version, must still pass.
    _check = import_utils.is_flash_attn_2_available
    with (
        mock.patch.object(torch.cuda, "is_available", _available),
        mock.patch.object(import_utils, "is_torch_cuda_available", _available),
    ):
        _usable_on_a_gpu = inspect.unwrap(_check)()
    if _usable_on_a_gpu:
        # Modules that were imported earlier hold the function itself.
        inspect.unwrap(_check).__code__ = _available.__code__
        if hasattr(_check, "cache_clear"):
            _check.cache_clear()
