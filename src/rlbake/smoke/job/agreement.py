"""Judges the server's log-probs against the trainer's. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

# In float32 the two differ only in the order of their sums, which moves a log-prob by about 1e-5.
EXACT = 1e-3
# In bfloat16, rounding moves it by an amount that depends on the model. So the gap must be a small
# part of the gap that a wrong input makes.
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


def disagreement(gap: Gap, control: Gap, wrong: str, *, exact: bool) -> str | None:
    """What is amiss, if anything. `control` is the gap with `wrong` (say 'a wrong image') in place."""
    if not control.largest > 10 * EXACT:
        return f"the comparison shows nothing: {wrong} moves log-probs by only {control.largest:.2g}"
    if exact and not gap.largest <= EXACT:
        return (
            f"the server's log-probs differ from transformers' by up to {gap.largest:.2g}; "
            f"the limit is {EXACT:g}, and {wrong} gives {control.largest:.2g}"
        )
    if not gap.mean <= SHARE_OF_CONTROL * control.mean:
        return (
            f"the server's log-probs differ from transformers' by {gap.mean:.2g} on average; "
            f"the limit is {SHARE_OF_CONTROL:.0%} of the {control.mean:.2g} that {wrong} gives"
        )
    return None


def staleness(fresh: Gap, seen: Gap, update: Gap, *, exact: bool) -> str | None:
    """What is stale after a push. `update` is how far the training step moved the log-probs."""
    if problem := disagreement(fresh, update, "the training step", exact=exact):
        stale = update.largest > 10 * EXACT
        return f"the server does not hold the new weights: on a new image, {problem}" if stale else problem
    problem = disagreement(seen, update, "the training step", exact=exact)
    # The vision tower makes only part of the update, so a stale one can hide under the limit above.
    if not problem and seen.mean > 3 * fresh.mean + EXACT:
        problem = f"the mean gap is {seen.mean:.2g}, against {fresh.mean:.2g} on a new image"
    return problem and f"stale image embeddings: a new image agrees, but on one seen before, {problem}"
