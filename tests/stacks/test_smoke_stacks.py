"""The smoke job on the real variants, on the CPU, and on stacks that are broken on purpose."""

import shutil
from pathlib import Path

import pytest

VARIANTS = ("vllm", "sglang", "vllm-cu130", "sglang-cu130")
ON_ANY_CPU = (
    "probe-imports",
    "probe-extensions",
    "probe-flash-attn",
    "probe-triton",
    "probe-nvcc",
    "probe-processors",
    "probe-models",
    "serve",
    "serve-video",
    "agree",
    "agree-video",
    "ppo-step",
    "sync",
    "trainer-config",
    "trainer",
)


@pytest.fixture
def smoke(rlbake, engine):
    def run(variant, *arguments, only=(), cwd=None, keep=True):
        chosen = [word for step in only for word in ("--only", step)]
        common = ("--device", "cpu", "--json")
        finished = rlbake("smoke", variant, *common, *arguments, *chosen, cwd=cwd)
        assert "steps" in finished.json, finished.stderr
        if not keep:
            shutil.rmtree(finished.json["folder"])
        steps = {step["name"]: step for step in finished.json["steps"]}
        assert finished.returncode == any(step["status"] == "failed" for step in steps.values())
        return steps

    return run


def having(status, steps):
    return {name: step["reason"] for name, step in steps.items() if step["status"] == status}


@pytest.mark.parametrize("model", ["tiny-qwen2.5-vl", "tiny-qwen3-vl"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_passes(smoke, variant, model):
    steps = smoke(variant, "--model", model)
    assert not having("failed", steps)
    assert list(having("passed", steps)) == list(ON_ANY_CPU)
    assert "as PPO with a critic" in steps["trainer"]["reason"]


@pytest.mark.parametrize("variant", ["trl", "ms-swift"])
def test_the_other_trainers_move_the_vision_tower(smoke, variant):
    steps = smoke(variant)
    assert list(having("passed", steps)) == list(ON_ANY_CPU), having("failed", steps)
    assert steps["trainer"]["metrics"]["tensors moved"] == steps["trainer"]["metrics"]["tensors"]


def test_rllm_passes_with_qwen3_vl_and_says_that_no_checkout_was_tried(smoke):
    steps = smoke("rllm", "--model", "tiny-qwen3-vl")
    assert not having("failed", steps)
    assert list(having("passed", steps)) == list(ON_ANY_CPU)
    assert "--editable" in having("not-run", steps)["editable"]


def test_a_real_model_from_the_hub_is_served_trained_and_synced(smoke):
    steps = smoke("vllm-cu130", "--model", "HuggingFaceTB/SmolVLM-256M-Instruct", only=["sync"])
    assert list(having("passed", steps)) == ["serve", "agree", "ppo-step", "sync"], having("failed", steps)


def test_rounds_in_bfloat16_pass_against_the_control_and_report_memory(smoke):
    steps = smoke("vllm", "--dtype", "bfloat16", "--rounds", 3, only=["rounds"])
    assert not having("failed", steps)
    assert steps["agree"]["metrics"]["gap_largest"] > 1e-3  # So the float32 rule would have failed it.
    assert all(steps["rounds"]["metrics"][f"memory_mb_round_{n}"] > 100 for n in (1, 2, 3))


def test_a_server_without_enough_memory_fails_its_step_and_says_so(smoke):
    # A failure that stayed in the cache would hold this image back from `publish`.
    steps = smoke("vllm", "--memory", 1200, only=["agree"], keep=False)
    assert steps["serve"]["reason"].startswith("out of memory")
    assert steps["agree"]["status"] == "not-run"


@pytest.fixture
def broken(smoke, rlbake, engine, tmp_path):
    """Locks and smokes a variant of broken/, then removes its image."""
    workspace = shutil.copytree(Path(__file__).with_name("broken"), tmp_path / "workspace")

    def run(variant, *arguments, only):
        # The static check objects to some of these. The job must find them on its own.
        rlbake("lock", variant, "--no-check", cwd=workspace).succeeded()
        build = ("build", variant, "--no-check", "--json")
        tag = rlbake(*build, cwd=workspace).succeeded().json["tag"]
        try:
            return smoke(variant, *arguments, only=only, cwd=workspace)
        finally:
            for name in engine.inspect(tag).tags:
                engine.untag(name)

    return run


def test_vllm_0_11_with_transformers_5_fails_to_import_verl_and_to_serve(broken):
    failed = having("failed", broken("broken-transformers5", only=["probe-imports", "serve"]))
    assert "cannot import name 'AutoModelForVision2Seq' from 'transformers'" in failed["probe-imports"]
    assert "transformers" in failed["serve"]


def test_transformers_4_52_0_without_its_patch_fails_on_the_batch_of_videos(broken):
    steps = broken("broken-video-batch", only=["probe-processors", "probe-models"])
    assert list(having("passed", steps)) == ["probe-models"]
    reason = steps["probe-processors"]["reason"]
    assert reason.startswith("RuntimeError: stack expects each tensor to be equal size")
    assert "transformers/video_utils.py" in reason


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        ("broken-sync", "the server does not hold the new weights"),
        ("broken-embeddings", "stale image embeddings"),
    ],
)
def test_a_skipped_or_partial_sync_fails_at_sync(broken, variant, cause):
    steps = broken(variant, only=["sync"])
    assert list(having("passed", steps)) == ["serve", "agree", "ppo-step"]
    assert steps["sync"]["reason"].startswith(cause)
