"""The host's side of a trainer's smoke run: which trainer, which files, and when the run is complete."""

import json
import sys
import venv

import pytest
from support.packages import write_tree
from support.smoke_reports import made_report, step

from rlbake.base.errors import InputError
from rlbake.smoke import report, targets, trainer
from rlbake.smoke.job.steps import STEPS
from rlbake.smoke.options import Options, make_spec
from rlbake.smoke.runner import Events, is_complete
from rlbake.workspace import SHIPPED, Workspace, shipped_trainers

TINY = Workspace(SHIPPED).lock("tiny")


@pytest.fixture
def environment(tmp_path):
    venv.create(tmp_path / "myenv", symlinks=True)
    return tmp_path / "myenv"


def test_an_installed_easyr1_is_not_taken_for_verl(environment):
    site = environment / f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
    write_tree(site, {"verl-0.3.dist-info/METADATA": "Name: verl\n", "verl/trainer/main.py": ""})
    target = targets.Here.of(environment / "bin/python", None)
    assert trainer.choose(shipped_trainers(), target, None).name == "easyr1"


@pytest.mark.parametrize(("module", "expected"), [("main_ppo", "mine"), ("main", "easyr1"), ("x", "mine")])
def test_a_checkout_decides_unless_the_variants_trainer_is_built_on_it(tmp_path, module, expected):
    files = {"trainers/mine.toml": 'extends = "verl"', f"checkout/src/verl/trainer/{module}.py": ""}
    write_tree(tmp_path, files)
    target = targets.Here.of(targets.find_python(sys.executable), TINY.model_copy(update={"trainer": "mine"}))
    assert trainer.choose(Workspace(tmp_path).trainers(), target, tmp_path / "checkout").name == expected


@pytest.mark.parametrize("shipped", list(shipped_trainers()), ids=lambda each: each.name)
def test_every_file_of_a_shipped_trainer_is_there(shipped, tmp_path):
    trainer.copy_files(shipped, tmp_path)
    assert len(list(tmp_path.glob("*/*"))) == len(shipped.own_files())


def test_a_missing_file_is_named(tmp_path):
    write_tree(tmp_path, {"trainers/mine.toml": 'files = ["train.py"]'})
    with pytest.raises(InputError, match=r"mine\.toml: 'files': there is no .*trainers/train\.py"):
        trainer.copy_files(Workspace(tmp_path).trainers().get("mine"), tmp_path)


@pytest.mark.parametrize(
    ("packages", "not_run", "complete"),
    [
        ({"vllm": "0.24.0"}, "nccl", True),
        ({"vllm": "0.24.0"}, "sync", False),
        ({"vllm": "0.24.0"}, "trainer", False),
        ({}, "trainer", False),
        ({}, "sync", True),
    ],
)
def test_a_run_is_complete_only_with_the_trainers_step_and_the_weight_push(packages, not_run, complete):
    results = {each.name: step(each.name, "not-run" if each.name == not_run else "passed") for each in STEPS}
    options = Options("cpu", trainer=shipped_trainers().get("trl"))
    assert is_complete(options, Events(packages=packages, results=results)) is complete


def test_a_report_of_the_first_release_is_held_to_the_same_steps():
    fields = json.loads(made_report(packages={"verl": "0.6.1", "vllm": "0.11.0"}).dumps())
    fields.pop("trainer", None)
    old = report.loads(json.dumps(fields), "old")
    assert old.training_gaps() == ["sync", "trainer-config", "trainer"]
    assert report.loads(old.dumps(), "saved again").training_gaps() == old.training_gaps()
    assert report.loads(json.dumps(fields | {"trainer": "none"}), "new").training_gaps() == []


def test_inside_an_image_a_variants_path_goes_in_front_of_the_present_one():
    lock = TINY.model_copy(update={"env": {"PATH": "/my/bin:$PATH", "PRICE": "$5"}})
    assert targets.stated_env(lock, {"PATH": "/usr/bin"}) == {"PATH": "/my/bin:/usr/bin", "PRICE": "$5"}


def test_an_environment_is_found_by_its_bare_name(environment, monkeypatch):
    monkeypatch.chdir(environment.parent)
    assert targets.find_python("myenv") == environment / "bin/python"


@pytest.mark.parametrize(("variant", "expected"), [("tiny", False), ("vllm", True), (None, True)])
def test_the_hosts_nvcc_is_left_alone_for_a_variant_without_cuda(variant, expected):
    lock = variant and Workspace(SHIPPED).lock(variant)
    spec = make_spec(Options("cpu"), lock, in_image=False, model="m", logs="l", editable=None)
    assert spec.uses_cuda is expected
