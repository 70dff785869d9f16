"""trainers/NAME.toml: how it is found, read and recognised, and what it does to an image."""

import pytest
from support.packages import write_tree

from rlbake.base.errors import InputError
from rlbake.model.lock import Package
from rlbake.model.plan import make_plan
from rlbake.smoke.job import recipes
from rlbake.workspace import SHIPPED, Workspace, shipped_trainers


def own(tmp_path, **files):
    write_tree(tmp_path, {f"trainers/{name}.toml": text for name, text in files.items()})
    return Workspace(tmp_path).trainers()


@pytest.mark.parametrize(
    ("packages", "modules", "expected"),
    [
        ("verl trl vllm", None, "verl"),
        ("rllm verl trl", None, "rllm"),
        ("trl vllm", None, "trl"),
        ("ms-swift trl", None, "ms-swift"),
        ("openrlhf", None, "openrlhf"),
        ("verl", "verl.trainer.main", "easyr1"),
        ("verl", "verl.trainer.main_ppo", "verl"),
        ("verl", "verl.something_else", "verl"),
        ("vllm transformers", None, None),
    ],
)
def test_a_stacks_trainer_is_the_one_that_no_other_uses(packages, modules, expected):
    found = shipped_trainers().recognise(packages.split(), modules and modules.split().__contains__)
    assert (found and found.name) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["verl/trainer/main.py"], "easyr1"),
        (["verl/trainer/main_ppo.py", "rllm/trainer/agent_trainer.py"], "rllm"),
        (["verl/__init__.py"], None),
    ],
)
def test_a_checkout_is_recognised_by_its_modules(tmp_path, files, expected):
    write_tree(tmp_path, dict.fromkeys(files, ""))
    found = shipped_trainers().of_checkout([tmp_path])
    assert (found and found.name) == expected


def test_a_lock_that_names_its_trainer_is_believed():
    lock, trainers = Workspace(SHIPPED).lock("vllm"), shipped_trainers()
    assert trainers.of_lock(lock).name == "verl"
    assert trainers.of_lock(lock.model_copy(update={"trainer": "trl"})).name == "trl"
    assert trainers.of_lock(lock.model_copy(update={"trainer": "none"})) is None


def test_entry_modules_follow_the_stack_and_include_those_of_the_base():
    modules = shipped_trainers().get("rllm").entry_modules(["sglang"], ["qwen3_vl"])
    assert {"rllm.trainer.agent_trainer", "verl.models.transformers.qwen3_vl"} <= set(modules)
    assert any("sglang_rollout" in module for module in modules)
    assert not any("vllm_rollout" in module for module in modules)


def test_a_users_command_replaces_the_bases_and_keeps_its_arguments(tmp_path):
    trainers = own(tmp_path, mine='extends = "rllm"\ncommand = ["bash", "train.sh"]\narguments = ["x=1"]\n')
    recipe = recipes.select(trainers.get("mine").recipes(), {"verl": "0.6.1", "vllm": "0.11.0"}, "cuda")
    assert (recipe.command, recipe.arguments[-1], recipe.not_run) == (["bash", "train.sh"], "x=1", "")
    assert "actor_rollout_ref.model.path=<model>" in recipe.arguments
    assert trainers.recognise(["verl"]).name == "verl"


def test_a_file_that_extends_its_shipped_namesake_is_recognised_in_its_place(tmp_path):
    found = own(tmp_path, verl='extends = "verl"\nentry = ["verl.extra"]\n').recognise(["verl", "trl"])
    assert (found.path.parent.parent, found.marker) == (tmp_path, "verl.trainer.main_ppo")
    assert "verl.extra" in found.entry_modules()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('\ncomand = ["x"]', r"mine.toml:2: unknown key 'comand'. Did you mean 'command'"),
        ('command = "python train.py"', "must be a list"),
        ('command = ["x", "--model=<modle>"]', "Did you mean 'model'"),
        ('metrics = { loss = "small" }', "a limit such as"),
        ('[[recipe]]\nwhen = { torch = "==2.8" }', "mine.toml:2: .*bounds such as"),
        ('entry = ["my/train.py"]', "a module such as"),
        ('extends = "velr"', "no other trainer called 'velr'"),
        ('extends = "other"', "goes in a circle"),
        ("format = 2", "has format 2"),
    ],
)
def test_a_mistake_in_a_trainers_file_is_named(tmp_path, text, complaint):
    with pytest.raises(InputError, match=complaint):
        own(tmp_path, mine=text, other='extends = "mine"')


def test_a_variant_that_names_an_unknown_trainer_is_refused_at_its_line(tmp_path):
    write_tree(tmp_path, {"variants/mine.toml": 'extends = "tiny"\ntrainer = "ms-swfit"\n'})
    workspace = Workspace(tmp_path)
    with pytest.raises(InputError, match=r"mine\.toml:2: 'trainer': There is no trainer") as raised:
        workspace.trainer_packages(workspace.variant("mine"))
    assert "ms-swift" in raised.value.hint


def test_only_a_lock_that_names_its_trainer_gives_it_the_top_layer_and_a_label():
    swift = Package(name="ms-swift", version="4.6", filename="s.whl", size=1000, sha256="1" * 64)
    lock = Workspace(SHIPPED).lock("vllm")
    lock = lock.model_copy(update={"packages": (*lock.packages, swift)})
    named = lock.model_copy(update={"trainer": "ms-swift", "trainer_packages": ("ms-swift",)})
    for each, top in ((lock, "verl"), (named, "ms-swift")):
        plan = make_plan(each)
        assert [layer.name for layer in plan.layers if layer.tier == "volatile"][-1] == top
        assert ("ms-swift=4.6" in plan.labels["dev.rlbake.versions"]) is (top == "ms-swift")
