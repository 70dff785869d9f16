"""Reads and judges what verl's console logger prints for its training steps. No I/O."""

import math
import re
from dataclasses import dataclass

from .steps import Metrics

STEPS = 2
CORRELATION = "training/rollout_actor_probs_pearson_corr"
DISTANCE = "actor/kl_loss"
_LEAST_SCORE, _BEST_SCORE = "critic/score/min", "critic/score/max"
_ACTOR = ("actor/pg_loss", "actor/grad_norm", "response_length/mean", _LEAST_SCORE, _BEST_SCORE, CORRELATION)
_CRITIC = ("critic/vf_loss", "critic/grad_norm")
_ALSO_REPORTED = ("critic/score/mean", "training/rollout_probs_diff_max", "prompt_length/mean")
# The reference model holds the weights from before the update. If the actor is this far from it, an
# engine that still held those weights could not reach the tiny models' limit.
_LEAST_DISTANCE = 0.05


@dataclass(frozen=True)
class Expected:
    critic: bool
    kl_loss: bool
    tiny_model: bool
    """Its rounding noise is known, and it gives some right answers and some wrong ones."""
    large_update: bool
    """The learning rate was chosen so that one step changes the policy plainly."""

    @property
    def least_correlation(self) -> float:
        return 0.998 if self.tiny_model else 0.95

    @property
    def names(self) -> list[str]:
        names = list(_ACTOR)
        if self.critic:
            names += _CRITIC
        if self.kl_loss:
            names.append(DISTANCE)
        return names


def parse(log: str) -> list[Metrics]:
    """Each training step's metrics, in order. NumPy 2 prints a number as np.float64(1.5)."""
    steps: dict[int, Metrics] = {}
    for number, line in re.findall(r"\bstep:(\d+)( - .*)", log):
        pairs = re.findall(r" - (\S+):(?:np\.\w+\()?(-?(?:nan|inf|\d[\d.e+-]*))", line)
        steps.setdefault(int(number), {}).update({name: float(value) for name, value in pairs})
    return [steps[number] for number in sorted(steps) if number > 0]  # Step 0 is a validation.


def reported(steps: list[Metrics]) -> Metrics:
    """The last step's figures under verl's names, and the first step's under 'step-1/'."""
    metrics: Metrics = {}
    for prefix, step in zip(("", "step-1/"), steps[::-1], strict=False):
        names = (*_ACTOR, *_CRITIC, DISTANCE, *_ALSO_REPORTED)
        metrics |= {prefix + name: step[name] for name in names if name in step}
    return metrics


def _step_fault(metrics: Metrics, expected: Expected) -> str | None:
    for name in expected.names:
        if name not in metrics:
            return f"main_ppo did not log {name}"
        if not math.isfinite(metrics[name]):
            return f"{name} is {metrics[name]}"
        if name.endswith(("grad_norm", "length/mean")) and metrics[name] <= 0:
            return f"{name} is 0, so nothing was learnt"
    if metrics[CORRELATION] < expected.least_correlation:
        return (
            f"the engine and the actor disagree: probabilities correlate at {metrics[CORRELATION]:.4f}, "
            f"and the limit is {expected.least_correlation}"
        )
    return None


def fault(steps: list[Metrics], expected: Expected) -> str | None:
    """verl starts its engine with random weights, so step 1 judges the first push and step 2 the next."""
    for number, metrics in enumerate(steps, 1):
        if found := _step_fault(metrics, expected):
            return f"{found} (step {number})"
    if len(steps) < STEPS:
        return f"main_ppo ended after logging {len(steps)} of {STEPS} training steps"
    # An untrained critic gives a gradient whatever the reward is, so a gradient alone shows too little.
    if expected.tiny_model and all(step[_LEAST_SCORE] == step[_BEST_SCORE] for step in steps):
        return "the reward gave right and wrong answers the same score, so the gradient is not from it"
    if expected.large_update and expected.kl_loss and steps[-1][DISTANCE] < _LEAST_DISTANCE:
        return (
            f"the update hardly changed the actor ({DISTANCE} is {steps[-1][DISTANCE]:.2g}), "
            "so the second step does not show that the engine got new weights"
        )
    return None
