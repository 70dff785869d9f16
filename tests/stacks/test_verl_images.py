"""What a user's own verl run needs of each image, with no network and none of the smoke job's plug-ins."""

import json
from pathlib import Path

import pytest

from rlbake.engine import Mount, RunRequest
from rlbake.smoke import job, options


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
