"""A made-up trainer, described by workspace files alone, gets the same check, smoke job and gate."""

import sys
from pathlib import Path

import pytest
from support.packages import make_wheel, write_tree
from support.registry import running_registry

TRAINER = """\
package = "acme-rl"
import-name = "acme"
entry = ["acme.train"]
command = ["python", "-m", "acme.train", "--data", "<data>"]
row = { question = "<question>" }
metrics = { loss = "finite", grad_norm = ">0" }
"""
TRAIN = """\
import json, os, sys
{imports}
if __name__ == "__main__":
    import smoke_reward

    with open(sys.argv[2]) as file:
        scores = smoke_reward.score_all(json.loads(line)["question"] for line in file)
    print({{"loss": -sum(scores), "grad_norm": {gradient}}})
"""
LEARNS = "max(scores) - min(scores)"


def steps_of(finished):
    return {step["name"]: step for step in finished.json["steps"]}


@pytest.fixture
def script(rlbake, tmp_path):
    """Runs the trainer step on this Python, with a checkout that the trainer's file recognises."""

    def run(code, trainer=TRAINER):
        package = {"checkout/acme/__init__.py": "", "checkout/acme/train.py": code}
        write_tree(tmp_path, {"trainers/acme.toml": trainer, "tools/start.sh": "", **package})
        place = ("--here", "--python", sys.executable, "--device", "cpu", "--editable", "checkout")
        finished = rlbake("smoke", *place, "--only", "trainer", "--json", cwd=tmp_path)
        steps = steps_of(finished)
        return steps["trainer"] if steps["trainer-config"]["status"] == "passed" else steps["trainer-config"]

    return run


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("print('loss=1 grad_norm=2'); raise KeyError('image')", "KeyError: 'image' (the trainer exited"),
        ("print('done')", "the trainer did not print loss"),
    ],
)
def test_a_command_that_crashes_or_trains_nothing_fails(script, code, reason):
    step = script(code)
    assert step["status"] == "failed"
    assert step["reason"].startswith(reason)


def test_a_command_with_nothing_to_judge_it_by_fails(script):
    step = script("", TRAINER.replace("metrics", "# metrics"))
    assert (step["status"], "neither `metrics` nor `weights`" in step["reason"]) == ("failed", True)


def test_a_trainers_files_and_plug_ins_reach_its_command(script, tmp_path):
    write_tree(tmp_path, {"trainers/on_cpu.py": "import builtins; builtins.GRADIENT = 3"})
    more = 'files = ["on_cpu.py", "../tools"]\ntrainer-plugins = ["site:on_cpu"]\n'
    step = script("open('tools/start.sh'); print(f'loss: 1, grad_norm: {GRADIENT}')", TRAINER + more)
    assert (step["status"], step["metrics"]) == ("passed", {"loss": 1, "grad_norm": 3})


OWN_MODEL = """\
from rlbake_smoke.steps import Failed, Passed

def agrees(context):
    return Passed("it agrees")

def differs(context):
    raise Failed("it differs")
"""


@pytest.mark.parametrize(
    ("function", "status"), [("own_model:agrees", "passed"), ("own_model:differs", "failed"), ("", "not-run")]
)
def test_a_trainers_model_function_decides_its_step(rlbake, tmp_path, function, status):
    trainer = f'{TRAINER}files = ["own_model.py"]\nmodel-function = "{function}"\n'
    package = {"checkout/acme/__init__.py": "", "checkout/acme/train.py": ""}
    write_tree(tmp_path, {"trainers/acme.toml": trainer, "trainers/own_model.py": OWN_MODEL, **package})
    place = ("--here", "--python", sys.executable, "--device", "cpu", "--editable", "checkout")
    finished = rlbake("smoke", *place, "--only", "trainer-model", "--json", cwd=tmp_path)
    assert steps_of(finished)["trainer-model"]["status"] == status
    assert finished.returncode == (1 if status == "failed" else 0)


def test_a_plug_in_can_wait_until_a_package_is_imported(script, tmp_path):
    write_tree(tmp_path, {"trainers/on_cpu.py": "import builtins; builtins.GRADIENT = 3"})
    more = 'files = ["on_cpu.py"]\ntrainer-plugins = ["before-wave:on_cpu"]\n'
    code = "import sys; early = int('on_cpu' in sys.modules); import wave\n"
    step = script(code + "print(f'loss: {early}, grad_norm: {GRADIENT}')", TRAINER + more)
    assert (step["status"], step["metrics"]) == ("passed", {"loss": 0, "grad_norm": 3})


@pytest.fixture
def stack(rlbake, engine, tmp_path):
    """Locks `tiny` with the made-up trainer's wheel. The variant does not name the trainer."""

    def lock(imports="", gradient=LEARNS):
        files = {"acme/__init__.py": "", "acme/train.py": TRAIN.format(imports=imports, gradient=gradient)}
        wheel = make_wheel(tmp_path / "wheels", "acme-rl", "1.0", files=files)
        variant = 'extends = "tiny"\nrequirements = ["acme-rl"]\n'
        write_tree(tmp_path, {"trainers/acme.toml": TRAINER, "variants/acme.toml": variant})

        def run(*arguments, env=None):
            return rlbake(*arguments, cwd=tmp_path, env={"UV_FIND_LINKS": wheel.parent, **(env or {})})

        run("lock", "acme", "--no-check").succeeded()
        return run

    return lock


@pytest.mark.slow
def test_a_broken_import_in_its_entry_module_fails_the_check(stack):
    finished = stack(imports="from jinja2 import contextfunction")("check", "acme")
    assert finished.returncode == 1
    assert "contextfunction" in finished.stdout


@pytest.mark.slow
@pytest.mark.parametrize(("gradient", "learns"), [(LEARNS, True), ("0.0", False)])
def test_its_step_decides_whether_the_image_is_published(stack, engine, program, tmp_path, gradient, learns):
    run = stack(gradient=gradient)
    smoked = run("smoke", "acme", "--device", "cpu", "--json")
    try:
        (tmp_path / "registry").mkdir()
        with running_registry(program("docker-registry"), tmp_path / "registry") as registry:
            published = run("publish", "acme", env=registry.env | {"RLBAKE_REGISTRY": f"{registry.host}/a"})
    finally:
        fixed_tag = smoked.json["image"]["reference"]
        for tag in (fixed_tag, fixed_tag.rpartition("-")[0]):
            engine.untag(tag)
    assert (smoked.json["trainer"], smoked.json["complete"]) == ("acme", learns)
    assert (smoked.returncode, published.returncode) == ((0, 0) if learns else (1, 1)), published.stderr
    if not learns:
        step = steps_of(smoked)["trainer"]
        assert step["reason"].startswith("grad_norm is 0")
        assert "grad_norm" in Path(smoked.json["folder"], step["log"]).read_text()
        assert "FAILED at trainer" in published.stderr
