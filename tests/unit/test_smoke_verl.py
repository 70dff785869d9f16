"""The judge of verl's training steps, and the command that the job gives verl."""

import dataclasses
import sys

import pytest

from rlbake.smoke import options, trainer
from rlbake.smoke.job import environment, launch_script, recipes, verl_metrics
from rlbake.smoke.job.steps import Failed
from rlbake.workspace import SHIPPED, Workspace, shipped_trainers

CORRELATION = verl_metrics.CORRELATION
HEALTHY = {
    "actor/pg_loss": "np.float64(-1.5e-08)",
    "actor/grad_norm": 8.6,
    "actor/kl_loss": 0.13,
    "critic/vf_loss": 0.05,
    "critic/grad_norm": "np.float32(3.5)",
    "critic/score/min": 0.0,
    "critic/score/max": 0.9,
    "response_length/mean": 16.0,
    CORRELATION: 0.9998,
}
PPO = verl_metrics.Expected(critic=True, kl_loss=True, tiny_model=True, large_update=True)


def line(number, changes):
    pairs = [f"{name}:{value}" for name, value in (HEALTHY | changes).items() if value is not None]
    return f"\x1b[36m(TaskRunner pid=9)\x1b[0m step:{number} - {' - '.join(pairs)}\n"


def verdict(first, second, expected=PPO):
    log = line(1, {"actor/kl_loss": 0.0} | first) + "Training Progress:  50%\n" + line(2, second)
    return verl_metrics.fault(verl_metrics.parse(log), expected)


def test_two_healthy_steps_pass_and_the_second_is_reported_under_verls_names():
    assert verdict({}, {}) is None
    metrics = verl_metrics.reported(verl_metrics.parse(line(1, {CORRELATION: 0.9991}) + line(2, {})))
    assert (metrics[CORRELATION], metrics[f"step-1/{CORRELATION}"]) == (0.9998, 0.9991)
    assert (metrics["critic/vf_loss"], metrics["critic/grad_norm"]) == (0.05, 3.5)


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"actor/grad_norm": 0.0}, "actor/grad_norm is 0"),
        ({"critic/grad_norm": "np.float64(0.0)"}, "critic/grad_norm is 0"),
        ({"actor/grad_norm": "inf"}, "actor/grad_norm is inf"),
        ({"critic/vf_loss": "nan"}, "critic/vf_loss is nan"),
        ({"response_length/mean": 0}, "response_length/mean is 0"),
        ({CORRELATION: 0.9979}, "the engine and the actor disagree"),
        ({CORRELATION: "nan"}, f"{CORRELATION} is nan"),
        *(({name: None}, f"did not log {name}") for name in HEALTHY),
    ],
)
def test_a_broken_figure_in_either_step_fails(step, change, fault):
    found = verdict(change, {}) if step == 1 else verdict({}, change)
    assert fault in found
    assert found.endswith(f"(step {step})")


@pytest.mark.parametrize("log", ["", line(1, {}), line(1, {}) * 2, line(0, {}) + line(1, {})])
def test_fewer_than_two_training_steps_fail(log):
    assert "of 2 training steps" in verl_metrics.fault(verl_metrics.parse(log), PPO)


@pytest.mark.parametrize("score", [0.0, 0.9])
def test_a_gradient_that_the_reward_had_no_part_in_fails(score):
    same = {"critic/score/min": score, "critic/score/max": score}
    assert "the same score" in verdict(same, same)
    assert verdict({}, same) is None  # The model may have learnt the answer.


def test_an_update_too_small_to_show_stale_weights_fails():
    assert "hardly changed the actor" in verdict({}, {"actor/kl_loss": 1e-4})
    assert verdict({}, {"actor/kl_loss": 1e-4}, dataclasses.replace(PPO, large_update=False)) is None


def test_a_run_without_a_critic_or_a_reference_need_not_log_theirs():
    absent = dict.fromkeys(["critic/vf_loss", "critic/grad_norm", "actor/kl_loss"])
    assert verdict(absent, absent, dataclasses.replace(PPO, critic=False, kl_loss=False)) is None


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("variant", ["vllm", "sglang", "rllm", "vllm-cu130", "sglang-cu130"])
def test_each_variant_runs_ppo_with_verls_own_reward_attention_and_sharding(variant, device):
    versions = Workspace(SHIPPED).lock(variant).versions() | {"flash-attn": "2.8.3"}
    recipe = recipes.select(options.recipes(shipped_trainers().get("verl")), versions, device)
    words = " ".join([*recipe.command, *recipe.arguments])
    assert "adv_estimator=gae" in words
    assert "use_kl_loss=True" in words
    for setting in ("attn_implementation", "custom_reward", "strategy", "dtype", "free_cache_engine"):
        assert setting not in words
    assert bool(recipe.trainer_plugins) == (device == "cpu")


def recorded(tmp_path, text):
    (tmp_path / "run.sh").write_text(text)
    return launch_script.trainer_command(["bash", "run.sh"], ["my.trainer"], tmp_path, tmp_path / "log")


def test_a_scripts_command_is_found_with_its_variables_and_quotes_resolved(tmp_path):
    script = """set -eu
    size=$(python3 -c 'print(2 * 4)')
    extra=(a.b='["x y"]' "")
    python3 -u -m my.trainer size=$size "${extra[@]}" 2>&1 | tee out.log
    """
    assert recorded(tmp_path, script) == ["python", "-u", "-m", "my.trainer", "size=8", 'a.b=["x y"]', ""]


def test_other_calls_of_python_reach_the_jobs_own(tmp_path):
    found = recorded(tmp_path, "python -m my.trainer $(python -c 'import sys; print(sys.prefix)')")
    assert found[-1] == sys.prefix


def test_a_script_that_never_starts_the_trainer_fails_with_its_last_words(tmp_path):
    recorded(tmp_path, "python -m my.trainer")
    with pytest.raises(Failed, match=r"exited with code 1 and did not run `python -m my.trainer`.*MODEL"):
        recorded(tmp_path, "set -u\npython -m my.trainer $MODEL")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_script_saved_on_windows_gives_the_same_command(tmp_path, encoding):
    script = tmp_path / "my run.sh"
    script.write_bytes("set -e\r\npython3 -m my.trainer \\\r\n  a=1\r\n".encode(encoding))
    verl = shipped_trainers().get("verl")
    trainer.copy_files(verl, tmp_path, script)
    asked = options.Options("cpu", trainer=verl, script=script)
    spec = options.make_spec(asked, None, in_image=False, model="m", logs="", editable=None)
    launch = recipes.select(spec.recipes, {"verl": "0.6.1"}, "cpu").command
    directory = tmp_path / environment.TRAINER_FILES.name
    found = launch_script.trainer_command(launch, ["my.trainer"], directory, tmp_path / "log")
    assert found == ["python", "-m", "my.trainer", "a=1"]
