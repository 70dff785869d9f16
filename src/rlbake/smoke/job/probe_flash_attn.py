"""Compares flash-attn's outputs and gradients with plain float32 attention, in the ways that it is called."""

import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING

from . import probe_native
from .context import Context
from .steps import Failed, Passed

if TYPE_CHECKING:
    from torch import Tensor

# Of the error's norm over the reference's. Rounding to bfloat16 alone gives about 0.002, and a GPU kernel
# rounds the attention weights as well. One wrong row among the 300 of a case gives about 0.06.
TOLERANCE = 0.02
FALLBACK = "+torchops"


@dataclass(frozen=True)
class Case:
    name: str
    lengths: tuple[int, ...]
    heads: int
    key_heads: int
    size: int
    packed: bool = False
    causal: bool = False
    cached: int = 0
    """How many more keys than queries each sequence has."""
    window: tuple[int, int] = (-1, -1)
    scale: float | None = None


CASES = (
    Case("a packed language model", (131, 1, 170), 4, 2, 128, packed=True, causal=True),
    Case("a padded language model", (150, 150), 4, 2, 128, causal=True),
    Case("a vision tower with heads of 64", (64, 200, 36), 2, 2, 64, packed=True),
    Case("a vision tower with heads of 72", (64, 200, 36), 2, 2, 72, packed=True),
    Case("a vision tower with heads of 80", (64, 200, 36), 2, 2, 80, packed=True),
    Case("a head size that needs padding", (70, 70), 2, 1, 20, scale=0.4),
    Case("a prompt that follows cached keys", (9, 9), 4, 2, 64, causal=True, cached=140),
    Case("packed prompts that follow cached keys", (9, 30), 4, 2, 64, packed=True, causal=True, cached=20),
    Case("one new token", (1, 1), 4, 2, 64, causal=True, cached=140),
    Case("a sliding window", (150, 90), 4, 2, 64, packed=True, causal=True, window=(17, 0)),
)


def _reference(case: Case, query: "Tensor", key: "Tensor", value: "Tensor") -> "Tensor":
    """All the sequences at once, under a mask that is spelt out position by position."""
    import torch

    rows = [(n, case.cached + at) for n, length in enumerate(case.lengths) for at in range(length)]
    columns = [(n, at) for n, length in enumerate(case.lengths) for at in range(case.cached + length)]
    (row_sequence, row), (column_sequence, column) = torch.tensor(rows).T[..., None], torch.tensor(columns).T
    visible = row_sequence == column_sequence
    if case.causal:
        visible &= column <= row
    if case.window[0] >= 0:
        visible &= column >= row - case.window[0]
    shared = torch.arange(case.heads) // (case.heads // case.key_heads)
    scores = torch.einsum("qhd,khd->hqk", query, key[:, shared]) * (case.scale or case.size**-0.5)
    return torch.einsum(
        "hqk,khd->qhd", scores.masked_fill(~visible, -torch.inf).softmax(-1), value[:, shared]
    )


def _flash(case: Case, query: "Tensor", key: "Tensor", value: "Tensor") -> "Tensor":
    import flash_attn
    import torch

    options = {"softmax_scale": case.scale, "causal": case.causal, "window_size": case.window}
    if not case.packed:
        batched = (tensor.unflatten(0, (len(case.lengths), -1)) for tensor in (query, key, value))
        return flash_attn.flash_attn_func(*batched, **options).flatten(0, 1)
    lengths = case.lengths, [length + case.cached for length in case.lengths]
    starts = (
        torch.tensor([0, *itertools.accumulate(each)], dtype=torch.int32, device=query.device)
        for each in lengths
    )
    return flash_attn.flash_attn_varlen_func(query, key, value, *starts, *map(max, lengths), **options)


def _error(actual: "Tensor", expected: "Tensor") -> float:
    return float((actual.detach().cpu().float() - expected.detach()).norm() / expected.detach().norm())


def _attention_errors(case: Case, device: str) -> dict[str, float]:
    import torch

    generator = torch.Generator().manual_seed(0)
    queries = sum(case.lengths)
    keys = queries + case.cached * len(case.lengths)
    shapes = (queries, case.heads), (keys, case.key_heads), (keys, case.key_heads), (queries, case.heads)
    *inputs, grad = (torch.randn(*shape, case.size, generator=generator).bfloat16() for shape in shapes)
    plain = [tensor.float().requires_grad_() for tensor in inputs]
    tested = [tensor.to(device).requires_grad_() for tensor in inputs]
    expected, actual = _reference(case, *plain), _flash(case, *tested)
    expected.backward(grad.float())
    actual.backward(grad.to(device))
    errors = {"output": _error(actual, expected)}
    for name, theirs, ours in zip(("query", "key", "value"), tested, plain, strict=True):
        errors[f"{name} gradient"] = _error(theirs.grad, ours.grad)
    return errors


def _cross_entropy_errors(device: str) -> dict[str, float]:
    """Trainers take their log-probabilities from this Triton kernel whenever flash-attn is installed."""
    import torch
    from flash_attn.ops.triton.cross_entropy import cross_entropy_loss

    generator = torch.Generator().manual_seed(0)
    logits = (4 * torch.randn(33, 5000, generator=generator)).bfloat16()
    labels = torch.randint(5000, (33,), generator=generator)
    plain, tested = logits.float().requires_grad_(), logits.to(device).requires_grad_()
    expected = -plain.log_softmax(-1).gather(1, labels[:, None])[:, 0]
    actual, _ = cross_entropy_loss(tested, labels.to(device))
    expected.sum().backward()
    actual.sum().backward()
    return {"output": _error(actual, expected), "gradient": _error(tested.grad, plain.grad)}


def compare(device: str) -> float:
    """The largest error, if every result is within the tolerance."""
    results = {case.name: _attention_errors(case, device) for case in CASES}
    results["cross entropy"] = _cross_entropy_errors(device)
    for name, errors in results.items():
        for what, error in errors.items():
            if not error <= TOLERANCE:  # NaN fails too.
                raise Failed(
                    f"flash-attn is wrong for {name}: its {what} differs from a plain reference "
                    f"by {error:.3f} of its size, and the limit is {TOLERANCE}",
                    {"relative_error": error},
                )
    return max(error for errors in results.values() for error in errors.values())


def attention(context: Context) -> Passed:
    context.require("flash-attn")
    if context.versions["flash-attn"].endswith(FALLBACK):
        route = "the fallback on torch's kernels"
    else:
        route = "the compiled extension"
        probe_native.load_all(context, ["flash-attn"])
    if not context.on_gpu:
        from .cpu import flash_attention  # noqa: F401

    error = compare("cuda" if context.on_gpu else "cpu")
    unused = "" if context.on_gpu else "; CPU arithmetic replaced its kernels, none of which was run"
    return Passed(
        f"{route}: outputs and gradients match a plain reference in {len(CASES) + 1} cases{unused}",
        {"relative_error": error},
    )
