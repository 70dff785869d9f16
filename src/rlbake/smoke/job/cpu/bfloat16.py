"""Multiplies bfloat16 matrices as a GPU does: sums in float32, and one rounding at the end.

On a CPU without AVX-512, torch's own bfloat16 product takes up to 80 times as long as this one.
"""

import warnings
from collections.abc import Callable
from typing import Any

import torch


def _widened(operator: Any) -> Callable[..., Any]:
    """The operator's `out` form is a kernel of its own, so calling it does not lead back here."""

    def kernel(*tensors: Any, **scalars: Any) -> Any:
        first = tensors[0]
        if any(tensor.dtype != torch.bfloat16 for tensor in tensors):
            return operator.out(*tensors, **scalars, out=first.new_empty(0))
        wide = [tensor.float() for tensor in tensors]
        return operator.out(*wide, **scalars, out=wide[0].new_empty(0)).bfloat16()

    return kernel


_library = torch.library.Library("aten", "IMPL")
with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # torch warns whenever a kernel is replaced.
    for _name in ("mm", "addmm", "bmm"):
        _library.impl(_name, _widened(getattr(torch.ops.aten, _name)), "CPU")

_conv3d = torch.nn.functional.conv3d


def _widened_conv3d(pixels: Any, weight: Any, bias: Any = None, *arguments: Any, **keywords: Any) -> Any:
    """A vision tower's first layer, whose backward pass would otherwise be most of a training step."""
    if weight.dtype != torch.bfloat16:
        return _conv3d(pixels, weight, bias, *arguments, **keywords)
    with torch.autocast("cpu", enabled=False):
        wide_bias = None if bias is None else bias.float()
        return _conv3d(pixels.float(), weight.float(), wide_bias, *arguments, **keywords).bfloat16()


torch.nn.functional.conv3d = _widened_conv3d
