"""The smoke job on `megatron`: what passes on a CPU, and that each check refuses what is broken.

The first build compiles TransformerEngine's torch extension.
"""

import json
import shutil

import pytest
from support.packages import write_tree

MEGATRON = "actor_rollout_ref.actor.megatron"
OVERRIDE = f"++{MEGATRON}.override_transformer_config"

# Loads a copy of the torch extension that asks the main library for a function which it lacks.
MISSING_SYMBOL = """
import importlib.util, pathlib, tempfile

locate = importlib.util.spec_from_file_location


def locate_a_damaged_copy(name, path=None, **options):
    if name == "transformer_engine_torch":
        damaged = pathlib.Path(path).read_bytes().replace(b"nvte_rmsnorm_bwd", b"nvte_rmsnorm_xyz")
        path = pathlib.Path(tempfile.mkdtemp(), pathlib.Path(path).name)
        path.write_bytes(damaged)
    return locate(name, path, **options)


importlib.util.spec_from_file_location = locate_a_damaged_copy
"""
WRONG_BACKWARD = """
import transformer_engine_torch

backward = transformer_engine_torch.layernorm_bwd


def with_the_wrong_sign(*arguments):
    dx, *others = backward(*arguments)
    return -dx, *others


transformer_engine_torch.layernorm_bwd = with_the_wrong_sign
"""


@pytest.fixture
def smoke(rlbake, engine, tmp_path):
    """Runs the job with more `files` and `arguments` for the shipped trainer, and returns the report."""

    def run(*options, files=None, arguments=()):
        files = files or {}
        trainer = f"""
            extends = "verl-megatron"
            files = {json.dumps(list(files))}
            arguments = {json.dumps(list(arguments))}
        """
        write_tree(tmp_path / "trainers", {"verl-megatron.toml": trainer, **files})
        finished = rlbake("smoke", "megatron", "--device", "cpu", "--json", *options, cwd=tmp_path)
        assert "steps" in finished.json, finished.stderr
        # A failure that stayed in the cache would hold this image back from `publish`.
        shutil.rmtree(finished.json["folder"])
        return finished.json | {"steps": {step["name"]: step for step in finished.json["steps"]}}

    return run


def test_a_cpu_passes_all_but_the_training_run_and_so_is_not_complete(smoke):
    report = smoke()
    assert (report["status"], report["complete"], report["model"]) == ("passed", False, "tiny-qwen3-vl-moe")
    assert report["steps"]["trainer-model"]["status"] == "passed"
    assert (report["steps"]["trainer"]["status"], report["steps"]["trainer"]["reason"]) == (
        "not-run",
        "needs a GPU",
    )


def test_qwen3_5_converts_and_takes_an_update(smoke):
    step = smoke("--only", "trainer-model", "--model", "tiny-qwen3.5")["steps"]["trainer-model"]
    assert step["status"] == "passed", step["reason"]


@pytest.mark.parametrize(
    ("name", "files", "arguments", "reason"),
    [
        pytest.param(
            "probe-imports",
            {"sitecustomize.py": MISSING_SYMBOL},
            [],
            "undefined symbol: nvte_rmsnorm_xyz",
            id="symbol",
        ),
        pytest.param(
            "probe-imports",
            # Only the Megatron engine imports this module, and verl goes on without an engine that fails.
            {"sitecustomize.py": "import sys; sys.modules['verl.utils.megatron.tensor_parallel'] = None"},
            [],
            "importing verl.workers.engine.megatron.transformer_impl",
            id="import",
        ),
        pytest.param("trainer-config", {}, [f"+{MEGATRON}.experts=2"], "experts", id="setting"),
        pytest.param("trainer-model", {}, [f"{OVERRIDE}.num_layers=3"], "does not export", id="conversion"),
        pytest.param(
            "trainer-model", {}, [f"{OVERRIDE}.rotary_base=10000"], "log-probs differ", id="forward"
        ),
        pytest.param(
            "trainer-model",
            {"wrong_backward.py": WRONG_BACKWARD},
            ["actor_rollout_ref.model.external_lib=wrong_backward"],
            "does not follow transformers' gradient",
            id="backward",
        ),
        pytest.param(
            "trainer-model", {}, [f"{OVERRIDE}.freeze_language_model=True"], "tensors unchanged", id="frozen"
        ),
    ],
)
def test_each_check_refuses_what_is_broken(smoke, name, files, arguments, reason):
    step = smoke("--only", name, files=files, arguments=arguments)["steps"][name]
    assert step["status"] == "failed"
    assert reason in step["reason"]
