"""How the smoke job reads and judges the output of any trainer's command."""

import pytest

from rlbake.smoke.job.training_results import metrics_fault, values_of


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("{'loss': '-1.2e-05', 'epoch': '1'}\n{'loss': 0.5}", [-1.2e-05, 0.5]),
        ('{"loss": 3}', [3]),
        ("step:1 - loss:np.float64(0.25) - lr:1", [0.25]),
        (" 50%|##| 1/2 [00:01, loss=.5]\r", [0.5]),
        ("actor:\n  loss: tensor(2., grad_fn=<Mean>)", [2]),
        ("loss = Infinity", [float("inf")]),
        ("value_loss=1 eval/loss=2 loss_type=3 --aux-loss=4 loss=None loss:\n5", []),
        ("loss: info follows", []),
    ],
)
def test_a_metric_is_read_as_loggers_print_it(output, expected):
    assert values_of("loss", output) == expected


@pytest.mark.parametrize(
    ("limit", "values", "fault"),
    [
        (">0", [1, 2], None),
        ("<=0.5", [0.5], None),
        ("<0.5", [0.5], "must be <0.5"),
        (">0", [0, 2], "is 0 (value 1 of 2)"),
        (">0", [float("inf")], "is inf"),
        ("finite", [1, float("nan")], "is nan (value 2 of 2)"),
        ("finite", [], "did not print"),
    ],
)
def test_every_printed_value_must_meet_its_limit(limit, values, fault):
    found = metrics_fault({"x": limit}, {"x": values})
    assert found is None if fault is None else fault in found
