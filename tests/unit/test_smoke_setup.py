"""What the job is told to do: recipes, the container request, and the rules for its own code."""

import ast
import importlib
import sys
from pathlib import Path

import pytest
from support.cli import REPOSITORY

from rlbake.base.errors import InputError
from rlbake.engine import container_spec
from rlbake.model.lock import Lock
from rlbake.smoke import hub, job, options
from rlbake.smoke.job import recipes, steps
from rlbake.smoke.options import Options
from rlbake.smoke.targets import Job, container_request
from rlbake.workspace import shipped_trainers

JOB = Path(job.__file__).parent
LOCKS = {path.parent.name: Lock.read(path) for path in REPOSITORY.glob("lockfiles/*/lock.json")}
SERVING = sorted(name for name, lock in LOCKS.items() if recipes.engine_of(lock.versions()))


def recipe(variant, device, **more):
    trainer = shipped_trainers().of_lock(LOCKS[variant])
    return recipes.select(options.recipes(trainer), LOCKS[variant].versions() | more, device)


@pytest.mark.parametrize(
    ("version", "condition", "expected"),
    [
        ("0.5.4.post3", ">=0.5.4,<0.5.15", True),
        ("0.11.1", ">=0.11,<0.11.1", False),
        ("0.7.0.dev0", ">=0.7", True),
        ("0.10.2+cu128", ">=0.9", True),
        (None, ">=0.1", False),
        (None, "absent", True),
        ("1", "absent", False),
        (None, "any", False),
    ],
)
def test_versions_meet_conditions(version, condition, expected):
    assert recipes.fits(version, condition) is expected


@pytest.mark.parametrize("variant", SERVING)
def test_every_shipped_engine_has_a_cpu_plugin_and_a_gpu_run_has_none(variant):
    on_cpu, on_gpu = recipe(variant, "cpu"), recipe(variant, "cuda")
    assert on_cpu.engine_plugins
    own = shipped_trainers().of_lock(LOCKS[variant]).own_files()
    files = [*own, *(file for path in [JOB / "cpu", *own] for file in path.glob("*.py"))]
    for plugin in on_cpu.engine_plugins + on_cpu.trainer_plugins:
        assert plugin.partition(":")[2] in {file.stem for file in files if file.is_file()}
    assert not on_gpu.engine_plugins + on_gpu.trainer_plugins
    assert "CUDA_VISIBLE_DEVICES" not in on_gpu.env | on_gpu.trainer_env
    assert "--host=127.0.0.1" in on_gpu.serve


@pytest.mark.parametrize("variant", [name for name in SERVING if LOCKS[name].trainer in (None, "verl")])
def test_the_gpu_trainer_has_a_critic_only_with_flash_attn(variant):
    for more, estimator in (({"flash-attn": "2.8.3"}, "gae"), ({}, "grpo")):
        overrides = recipe(variant, "cuda", **more).command
        assert f"algorithm.adv_estimator={estimator}" in overrides
        assert any("sdpa" in override for override in overrides) is (estimator == "grpo")
        keys = [override.partition("=")[0] for override in overrides]
        assert len(keys) == len(set(keys))


def test_an_sglang_stack_that_also_holds_vllm_serves_with_sglang():
    serve = recipe("sglang", "cuda", vllm="0.11.0").serve
    assert serve.count("-m") == 1
    assert "sglang.launch_server" in serve


def request(tmp_path, model=None, **fields):
    return container_spec(container_request("image", Job(Options(**fields), model, tmp_path, tmp_path)))


def test_a_gpu_container_gets_its_gpus_shared_memory_and_limits_and_no_network(tmp_path):
    host = request(tmp_path, device="cuda")["HostConfig"]
    assert host["DeviceRequests"] == [{"Driver": "", "Capabilities": [["gpu"]], "Count": -1}]
    assert {"Name": "memlock", "Soft": -1, "Hard": -1} in host["Ulimits"]
    assert host["ShmSize"] >= 1 << 30
    assert (host["NetworkMode"], host["Init"]) == ("none", True)
    chosen = request(tmp_path, device="cuda", gpus="device=2,3")["HostConfig"]
    assert chosen["DeviceRequests"][0]["DeviceIDs"] == ["2", "3"]


def test_a_cpu_container_asks_for_no_gpu(tmp_path):
    assert "DeviceRequests" not in request(tmp_path, device="cpu")["HostConfig"]


def test_a_models_links_are_resolved_and_only_the_logs_are_writable(tmp_path):
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "blob").write_text("{}")
    (tmp_path / "snapshot/config.json").symlink_to("../blob")
    spec = request(tmp_path, tmp_path / "snapshot", device="cpu", editable=tmp_path)
    mounts = {mount["Target"].rpartition("/")[2]: mount for mount in spec["HostConfig"]["Mounts"]}
    assert mounts["config.json"]["Source"] == str(tmp_path / "blob")
    assert [name for name, mount in mounts.items() if not mount["ReadOnly"]] == ["logs"]


@pytest.mark.parametrize(("asked", "variant", "device"), [("auto", "vllm", "cuda"), ("auto", "tiny", "cpu")])
def test_auto_takes_a_listed_gpu_if_the_stack_can_use_one(asked, variant, device, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'NVIDIA H100 80GB HBM3, 570.86.15'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert options.choose_device(asked, LOCKS[variant]) == device


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("tiny-qwen3", "not a folder"), ("./gone/model", "not a folder"), (".", "config.json")],
)
def test_a_bad_model_is_refused_without_the_network(name, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=complaint):
        hub.check_name(name, options.Options("cpu").families)


def test_only_brings_the_steps_that_a_step_needs():
    assert steps.with_needs(["sync"]) == ["serve", "agree", "ppo-step", "sync"]
    for step in steps.STEPS:
        for needed in map(steps.BY_NAME.get, step.needs):
            assert needed.worker == step.worker
            assert set(needed.needs) <= set(step.needs)


def test_the_jobs_code_imports_nothing_else_of_rlbake():
    for path in JOB.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 10))):
            if isinstance(node, ast.ImportFrom):
                assert node.level <= len(path.relative_to(JOB).parts), path
                assert node.level or not node.module.startswith("rlbake"), path
            elif isinstance(node, ast.Import):
                assert not any(alias.name.startswith("rlbake") for alias in node.names), path


def test_a_stubbed_kernel_imports_and_raises_when_called(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    try:
        importlib.import_module("rlbake.smoke.job.cpu.sglang_kernels")
        from sgl_kernel.elementwise import rmsnorm

        with pytest.raises(RuntimeError, match=r"sgl_kernel\.elementwise\.rmsnorm is a GPU kernel"):
            rmsnorm(1)
        with pytest.raises(ImportError):
            importlib.import_module("vllm")
    finally:
        for name in [name for name in sys.modules if "sgl_kernel" in name or "sglang_kernels" in name]:
            del sys.modules[name]
