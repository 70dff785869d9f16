"""Judges what a trainer's command left behind: the metrics that it printed and the weights that it saved."""

import math
import operator
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

_NUMBER = r"[-+]?(?:(?:nan|inf|infinity)\b|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)"
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


def values_of(name: str, output: str) -> list[float]:
    """Each number printed after `name`, as in `loss=1`, `"loss": 1`, `'loss': '1'` or `loss: tensor(1.)`."""
    pattern = rf"""(?<![\w/.-]){re.escape(name)}["']?[ \t]*[:=][ \t]*(?:[\w.]+\()?["']?((?i:{_NUMBER}))"""
    return [float(number) for number in re.findall(pattern, output)]


def _within(value: float, limit: str) -> bool:
    sign = next((sign for sign in _COMPARISONS if limit.startswith(sign)), None)
    return math.isfinite(value) and (sign is None or _COMPARISONS[sign](value, float(limit[len(sign) :])))


def metrics_fault(limits: Mapping[str, str], values: Mapping[str, list[float]]) -> str | None:
    """Every value counts, so a step that goes wrong is not hidden by a later one."""
    for name, limit in limits.items():
        if not values[name]:
            return f"the trainer did not print {name}"
        for number, value in enumerate(values[name], 1):
            if not _within(value, limit):
                return f"{name} is {value:.3g} (value {number} of {len(values[name])}), and must be {limit}"
    return None


def load_weights(folder: Path) -> dict[str, Any]:
    from safetensors.torch import load_file

    return {name: value for file in folder.glob("*.safetensors") for name, value in load_file(file).items()}


def moved(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """The tensors whose values changed. Rounding to the saved type is no change."""
    return [name for name in before if name in after and not before[name].to(after[name]).equal(after[name])]


def weights_fault(after: Mapping[str, Any], changed: list[str], must_move: Iterable[str]) -> str | None:
    for name, value in after.items():
        if not value.isfinite().all():
            return f"the saved tensor {name} is not finite"
    if not changed:
        return "no saved tensor differs from the model's tensor of that name, so nothing was learnt"
    for part in must_move:
        if not any(part in name for name in changed):
            return f"no tensor with '{part}' in its name changed"
    return None
