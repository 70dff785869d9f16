"""The judge of the weights that a trainer saved."""

import math
from dataclasses import dataclass

import pytest

from rlbake.smoke.job.training_results import moved, weights_fault


@dataclass
class Tensor:
    """The four methods of a torch tensor that the judge calls. rlbake's own environment has no torch."""

    values: list

    def to(self, other):
        return self

    def equal(self, other):
        return self.values == other.values

    def isfinite(self):
        return Tensor([math.isfinite(value) for value in self.values])

    def all(self):
        return all(self.values)


@pytest.mark.parametrize(
    ("visual", "text", "fault"),
    [
        (1.5, 2.5, None),
        (1.0, 2.0, "nothing was learnt"),
        (1.0, 2.5, "no tensor with 'vis' in its name changed"),
        (math.nan, 2.5, "visual.w is not finite"),
    ],
)
def test_only_finite_weights_that_moved_in_the_vision_tower_pass(visual, text, fault):
    before = {"visual.w": Tensor([1.0]), "text.w": Tensor([2.0])}
    after = {"visual.w": Tensor([visual]), "text.w": Tensor([text])}
    found = weights_fault(after, moved(before, after), ["vis"])
    assert fault in found if fault else found is None
