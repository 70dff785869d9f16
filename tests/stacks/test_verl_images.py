"""What a user's own verl run needs of each image, with no network and none of the smoke job's plug-ins."""

import json
import shutil
from pathlib import Path

import pytest

from rlbake.engine import Mount, RunRequest
from rlbake.smoke import job, options
from rlbake.smoke.job.verl_metrics import CORRELATION


@pytest.mark.parametrize("variant", ["vllm", "sglang", "rllm", "vllm-cu130", "sglang-cu130"])
def test_the_critic_the_rewards_and_the_patches_work_in_the_image(rlbake, engine, tmp_path, variant):
    tag = rlbake("build", variant, "--no-check", "--json").succeeded().json["tag"]
    spec = options.make_spec(options.Options("cpu"), None, in_image=True, model="", logs="", editable=None)
    spec.write(tmp_path / "job.json")
    mounts = [
        Mount(Path(job.__file__).parent, "/mounted/job"),
        Mount(Path(__file__).with_name("verl_image") / "checks.py", "/mounted/checks.py"),
        Mount(tmp_path, "/mounted/spec"),
    ]
    ran = engine.run(RunRequest(tag, ["python", "/mounted/checks.py"], mounts, network="none"))
    assert ran.exit_code == 0, ran.output
    results = json.loads(ran.stdout.splitlines()[-1])
    assert len(results) >= 7
    assert results == dict.fromkeys(results, "ok")


STALE_PUSH = """
from verl.workers.rollout.vllm_rollout import vLLMRollout

push, first = vLLMRollout.update_weights, []


async def push_the_first_weights(self, weights, **options):
    if not first:
        first.extend((name, tensor.clone()) for name, tensor in weights)
    await push(self, iter(first), **options)


vLLMRollout.update_weights = push_the_first_weights
"""
STALE_TRAINER = """
extends = "verl"
files = ["stale_push.py"]
arguments = ["actor_rollout_ref.model.external_lib=stale_push"]
"""


def trainer_step(finished):
    # A failure that stayed in the cache would hold this image back from `publish`.
    shutil.rmtree(finished.json["folder"])
    return next(step for step in finished.json["steps"] if step["name"] == "trainer")


def test_an_engine_that_never_gets_the_update_fails_the_second_step(rlbake, tmp_path):
    (tmp_path / "trainers").mkdir()
    (tmp_path / "trainers/verl.toml").write_text(STALE_TRAINER)
    (tmp_path / "trainers/stale_push.py").write_text(STALE_PUSH)
    step = trainer_step(rlbake("smoke", "vllm", "--only", "trainer", "--json", cwd=tmp_path))
    assert step["reason"].startswith("the engine and the actor disagree")
    assert step["reason"].endswith("(step 2)")
    assert step["metrics"][f"step-1/{CORRELATION}"] >= 0.998


def test_a_users_script_trains_with_its_own_algorithm(rlbake, tmp_path):
    script = tmp_path / "run.sh"
    script.write_text(
        "python3 -m verl.trainer.main_ppo algorithm.adv_estimator=grpo data.train_batch_size=512 \\\n"
        "  actor_rollout_ref.rollout.name=vllm actor_rollout_ref.model.path=$HOME/models/mine \\\n"
        "  actor_rollout_ref.actor.strategy=fsdp2 trainer.n_gpus_per_node=8 trainer.logger=[wandb]\n"
    )
    finished = rlbake("smoke", "vllm", "--script", script, "--json").succeeded()
    assert (finished.json["script"], finished.json["complete"]) == ("run.sh", False)
    assert "as GRPO" in trainer_step(finished)["reason"]
