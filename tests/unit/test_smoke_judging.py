"""The job's verdicts: on log-probs, on the trainer's metrics, on a GPU, and on a log."""

import math

import pytest

from rlbake.smoke.job import causes, gpus
from rlbake.smoke.job.agreement import Comparison, Gap, disagreement, staleness

CONTROL = Gap(largest=3.5, mean=1.2)
ROUNDING = Gap(largest=2e-6, mean=6e-7)
BF16 = Gap(largest=0.04, mean=0.01)
NOT_A_NUMBER = Gap.between([0, math.nan, 0], [0, 0, 0])


@pytest.mark.parametrize(
    ("gap", "noise", "agrees"),
    [
        (ROUNDING, None, True),
        (Gap(0.0096, 0.0033), None, False),  # An image resized twice.
        (BF16, BF16, True),
        (Gap(0.1, 0.039), BF16, True),
        (Gap(0.1, 0.041), BF16, False),
        (Gap(2, 0.5), Gap(2, 0.5), False),  # So much noise excuses nothing.
        (NOT_A_NUMBER, None, False),
        (NOT_A_NUMBER, BF16, False),
        (BF16, NOT_A_NUMBER, False),
    ],
)
def test_float32_is_judged_absolutely_and_bfloat16_against_its_noise(gap, noise, agrees):
    assert (disagreement(Comparison(gap, noise), CONTROL, "a wrong image") is None) is agrees


def test_agreement_counts_for_nothing_if_a_wrong_image_agrees_too():
    assert "shows nothing" in disagreement(Comparison(Gap(0, 0), None), ROUNDING, "a wrong image")


@pytest.mark.parametrize(
    ("fresh", "seen", "noise", "cause"),
    [
        (ROUNDING, ROUNDING, None, None),
        (BF16, BF16, BF16, None),
        (CONTROL, CONTROL, None, "the server does not hold the new weights"),
        (Gap(0.5, 0.15), Gap(0.5, 0.15), BF16, "the server does not hold the new weights"),
        (ROUNDING, CONTROL, None, "stale image embeddings"),
        (BF16, Gap(0.5, 0.15), BF16, "stale image embeddings"),
    ],
)
def test_stale_weights_and_stale_embeddings_are_told_apart(fresh, seen, noise, cause):
    problem = staleness(Comparison(fresh, noise), Comparison(seen, noise), CONTROL)
    assert (problem and problem.partition(":")[0]) == cause


@pytest.mark.parametrize(("driver", "torch", "fits"), [(12000, "12.8", True), (12080, "13.0", False)])
def test_only_the_drivers_cuda_major_binds(driver, torch, fits):
    assert (gpus.driver_too_old(driver, torch) is None) is fits


def traceback(error, prefix=""):
    lines = ("Traceback (most recent call last):", '  File "x.py", line 1, in f', "    raise KeyError", error)
    return "".join(f"{prefix}{line}\n" for line in lines)


OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
ECHO = "RuntimeError: Engine core initialization failed. See root cause above."
HANDLED = "\nDuring handling of the above exception, another exception occurred:\n\n"


@pytest.mark.parametrize(
    "log",
    [
        traceback(OUT_OF_MEMORY, "\x1b[1;36m(EngineCore pid=7)\x1b[0;0m ERROR [core.py:708] ")
        + traceback(ECHO),
        traceback(ECHO) + traceback(OUT_OF_MEMORY),
        traceback(OUT_OF_MEMORY, "[rank0]: "),
        traceback("ImportError: optional", "WARNING [x.py:1] ") + traceback(OUT_OF_MEMORY),
        traceback("KeyError: 'cache'") + HANDLED + traceback(OUT_OF_MEMORY),
        traceback(f"ray.exceptions.RayTaskError(OutOfMemoryError): ray::Worker\n  File 'y'\n{OUT_OF_MEMORY}"),
    ],
)
def test_the_root_error_is_found_among_echoes_warnings_and_handled_ones(log):
    assert causes.root_error(log) == OUT_OF_MEMORY


def test_a_log_without_a_traceback_has_no_root_error():
    assert causes.root_error("WARNING could not load: ImportError: libcuda.so.1\n") is None
