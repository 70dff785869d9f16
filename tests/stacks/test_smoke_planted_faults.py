"""The judges of a bfloat16 server, against faults that are planted in the real engines."""

import json
from pathlib import Path

import pytest

from rlbake.engine import Mount, RunRequest
from rlbake.smoke import job, options
from rlbake.workspace import SHIPPED, Workspace

SEEDS = list(range(5))
IN_ATTENTION = [
    "vision attention is causal",
    "vision attention returns its values",
    "vision softmax has the scale of a padded head",
]
IN_POSITIONS = [
    "M-RoPE ignores height and width",
    "M-RoPE is not interleaved",
    "M-RoPE swaps height and width",
    "vision rotary is dropped",
    "vision position embedding is dropped",
]
IN_VIDEOS = ["video frame rate is taken as 24", "vision attention crosses frames"]


@pytest.mark.parametrize(
    ("variant", "model", "faults"),
    [
        ("vllm", "tiny-qwen3-vl", [*IN_ATTENTION, *IN_POSITIONS, "deepstack is dropped"]),
        ("vllm", "tiny-qwen2.5-vl", IN_VIDEOS),
        ("sglang", "tiny-qwen3-vl", IN_ATTENTION),
    ],
    ids=["vllm-images", "vllm-videos", "sglang-images"],
)
def test_each_fault_fails_and_the_healthy_server_passes(rlbake, engine, tmp_path, variant, model, faults):
    tag = rlbake("build", variant, "--no-check", "--json").succeeded().json["tag"]
    lock, asked = Workspace(SHIPPED).lock(variant), options.Options("cpu", dtype="bfloat16")
    spec = options.make_spec(asked, lock, in_image=True, model=model, logs="/trials", editable=None)
    spec.write(tmp_path / "job.json")
    plan = {"seeds": SEEDS, "faults": ["none", *faults], "videos": faults == IN_VIDEOS}
    (tmp_path / "plan.json").write_text(json.dumps(plan))
    mounts = [
        Mount(Path(job.__file__).parent, "/mounted/rlbake_smoke"),
        Mount(Path(__file__).with_name("planted"), "/planted"),
        Mount(tmp_path, "/trials", writable=True),
    ]
    command, env = ["python", "/planted/trials.py", "/trials"], {"PYTHONPATH": "/mounted:/planted"}
    ran = engine.run(RunRequest(tag, command, mounts, env, hostname="localhost", shm_bytes=1 << 30))
    assert ran.exit_code == 0, ran.output
    trials = [json.loads(line[6:]) for line in ran.stdout.splitlines() if line.startswith("trial ")]
    verdicts = {fault: [row["status"] for row in trials if row["fault"] == fault] for fault in plan["faults"]}
    expected = {fault: ["failed"] * len(SEEDS) for fault in faults} | {"none": ["passed"] * len(SEEDS)}
    assert verdicts == expected, trials
