"""Judges the server's log-probs against the trainer's. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

# In float32 the two differ only in the order of their sums, which moves a log-prob by about 1e-5.
EXACT = 1e-3
# In bfloat16, rounding moves it by an amount that depends on the model and the input. So the job measures
# that amount, with transformers in both types, and allows the server a few times as much.
TIMES_THE_NOISE = 4
# However noisy the model, the gap must also be a small part of the gap that a wrong input makes.
SHARE_OF_CONTROL = 0.25


@dataclass(frozen=True)
class Gap:
    largest: float
    mean: float

    @classmethod
    def between(cls, ours: Sequence[float], theirs: Sequence[float]) -> "Gap":
        gaps = [abs(one - other) for one, other in zip(ours, theirs, strict=True)]
        mean = fmean(gaps)
        return cls(max(gaps) if mean >= 0 else mean, mean)  # max() can pass over a NaN.


@dataclass(frozen=True)
class Comparison:
    gap: Gap
    """Between the server, and transformers in float32."""
    noise: Gap | None
    """Between transformers in the server's type, and in float32. None for a float32 server."""

    def __str__(self) -> str:
        within = f"within {self.gap.largest:.1e}"
        if self.noise is None or not self.noise.mean:
            return within
        return f"{within} ({self.gap.mean / self.noise.mean:.1f} times what rounding gives)"


def disagreement(found: Comparison, control: Gap, wrong: str) -> str | None:
    """What is amiss, if anything. `control` is the gap with `wrong` (say 'a wrong image') in place."""
    gap, noise = found.gap, found.noise
    if not control.largest > 10 * EXACT:
        return f"the comparison shows nothing: {wrong} moves log-probs by only {control.largest:.2g}"
    if noise is None and not gap.largest <= EXACT:
        return (
            f"the server's log-probs differ from transformers' by up to {gap.largest:.2g}; "
            f"the limit is {EXACT:g}, and {wrong} gives {control.largest:.2g}"
        )
    if noise is not None and not gap.mean <= TIMES_THE_NOISE * noise.mean:
        return (
            f"the server's log-probs differ from transformers' by {gap.mean:.2g} on average; "
            f"the limit is {TIMES_THE_NOISE} times the {noise.mean:.2g} that rounding gives"
        )
    if not gap.mean <= SHARE_OF_CONTROL * control.mean:
        return (
            f"the server's log-probs differ from transformers' by {gap.mean:.2g} on average; "
            f"the limit is {SHARE_OF_CONTROL:.0%} of the {control.mean:.2g} that {wrong} gives"
        )
    return None


def staleness(fresh: Comparison, seen: Comparison, update: Gap) -> str | None:
    """What is stale after a push. `update` is how far the training step moved the log-probs."""
    if problem := disagreement(fresh, update, "the training step"):
        stale = update.largest > 10 * EXACT
        return f"the server does not hold the new weights: on a new image, {problem}" if stale else problem
    problem = disagreement(seen, update, "the training step")
    # The vision tower makes only part of the update, so a stale one can hide under the limit above.
    if not problem and seen.gap.mean > 3 * fresh.gap.mean + EXACT:
        problem = f"the mean gap is {seen.gap.mean:.2g}, against {fresh.gap.mean:.2g} on a new image"
    return problem and f"stale image embeddings: a new image agrees, but on one seen before, {problem}"
