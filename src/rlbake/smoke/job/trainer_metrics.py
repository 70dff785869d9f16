"""Reads and judges what verl's console logger prints for a training step. No I/O."""

import math
import re

from .steps import Metrics

CORRELATION = "training/rollout_actor_probs_pearson_corr"
_ACTOR = ("actor/pg_loss", "actor/grad_norm", "response_length/mean", CORRELATION)
_CRITIC = ("critic/vf_loss", "critic/grad_norm")
# verl starts its engine with random weights, so only a working sync makes the two correlate.
_LEAST_CORRELATION = 0.95


def parse(log: str) -> Metrics:
    """The last step's metrics. NumPy 2 prints a number as np.float64(1.5)."""
    lines = re.findall(r"\bstep:\d+ - .*", log)
    pairs = re.findall(r" - (\S+):(?:np\.\w+\()?(-?(?:nan|inf|\d[\d.e+-]*))", lines[-1] if lines else "")
    return {name: float(value) for name, value in pairs}


def relevant(metrics: Metrics) -> Metrics:
    names = (*_ACTOR, *_CRITIC, "training/rollout_probs_diff_max", "prompt_length/mean")
    return {name: metrics[name] for name in names if name in metrics}


def fault(metrics: Metrics, *, critic: bool) -> str | None:
    if not metrics:
        return "main_ppo ended without logging a training step"
    for name in _ACTOR + _CRITIC if critic else _ACTOR:
        if name not in metrics:
            return f"main_ppo did not log {name}"
        if not math.isfinite(metrics[name]):
            return f"{name} is {metrics[name]}"
        if name.endswith(("grad_norm", "length/mean")) and metrics[name] <= 0:
            return f"{name} is 0, so nothing was learnt"
    if metrics[CORRELATION] < _LEAST_CORRELATION:
        return (
            f"the engine and the actor disagree: probabilities correlate at {metrics[CORRELATION]:.2f}, "
            f"and the limit is {_LEAST_CORRELATION}"
        )
    return None
