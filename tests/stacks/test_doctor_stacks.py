"""`doctor` on real releases from the index, and `env` on a real stack."""

import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from support import pastes

from rlbake.doctor.diagnosis import diagnose
from rlbake.doctor.paste import read_text
from rlbake.store import Store

CASES = tomllib.loads(Path(__file__).with_name("check_cases.toml").read_text())

# The error comes with no frame of any package, which is the least that a paste can give.
SHAPES = {
    "freeze": lambda pins, error: f"{pastes.freeze(pins)}\n{error}\n",
    "conda-under-ray": lambda pins, error: (
        pastes.prefixed(pastes.traceback(error), "\x1b[36m(WorkerDict pid=5)\x1b[0m [rank3]: ")
        + pastes.conda_list(pins)
    ),
    "prose": lambda pins, error: f"{pastes.prose(pins)}```\n{error}\n```\n",
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES.keys())
@pytest.mark.parametrize("case", CASES.values(), ids=CASES.keys())
def test_the_pins_and_the_error_line_lead_to_the_fault(case, shape, cache):
    pins = dict(pin.split("==") for pin in case["bad"])
    found = diagnose(read_text(shape(pins, case["error"])), (), Store(cache))
    assert found.inventory.known == pins
    assert found.cause and found.cause.basis == "traceback"
    assert case["symbol"] in (found.cause.finding.symbol, *found.cause.finding.symbols)


def test_the_trainer_imports_in_an_environment_made_from_the_vllm_lock(rlbake, tmp_path):
    folder = tmp_path / "rl"
    try:
        made = rlbake("env", "vllm", folder, "--json").succeeded().json
        code = "import verl.trainer.main_ppo as trainer; print(trainer.__file__)"
        done = subprocess.run([made["python"], "-I", "-c", code], capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stderr
        assert Path(done.stdout.splitlines()[-1]).is_relative_to(folder)
    finally:
        # pytest keeps its last few folders, and this one takes over 10 GB.
        shutil.rmtree(folder, ignore_errors=True)
