"""What `run` and `smoke` take from the user's environment for a GPU container."""

import os
from dataclasses import replace

import pytest

from rlbake.base.errors import InputError
from rlbake.engine.gpu_environment import visible_gpus
from rlbake.model.plan import make_plan
from rlbake.publish.labels import Stack
from rlbake.run import request as run
from rlbake.run.host import Host
from rlbake.smoke import targets
from rlbake.smoke.options import Options
from rlbake.workspace import SHIPPED, Workspace, shipped_trainers

VLLM = Stack.from_labels(make_plan(Workspace(SHIPPED).stored_lock("vllm")).labels, "vllm")
SETTINGS = {
    "VLLM_ATTENTION_BACKEND": "FLASHINFER",
    "SGLANG_ENABLE_JIT_DEEPGEMM": "0",
    "VERL_LOGGING_LEVEL": "INFO",
    "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:False",
}


@pytest.mark.parametrize(
    ("listed", "asked", "given"),
    [
        (None, "auto", "all"),
        (None, "2", "2"),
        ("4,5", "auto", "device=4,5"),
        ("4, 5,", "auto", "device=4,5"),
        ("4,5,6", "2", "device=4,5"),
        ("4,5", "all", "all"),
        ("4,5", "device=0", "device=0"),
        ("GPU-8932f937-d72c,MIG-1a2b", "auto", "device=GPU-8932f937-d72c,MIG-1a2b"),
        ("0,2,-1,1", "auto", "device=0,2"),
        ("", "auto", ""),
        ("-1", "auto", ""),
        ("NoDevFiles", "auto", ""),
    ],
)
def test_cuda_visible_devices_chooses_the_containers_gpus(listed, asked, given):
    assert visible_gpus({} if listed is None else {"CUDA_VISIBLE_DEVICES": listed}, asked) == given


def test_more_gpus_than_are_visible_are_refused():
    with pytest.raises(InputError, match="3 GPUs were asked for"):
        visible_gpus({"CUDA_VISIBLE_DEVICES": "4,5"}, "3")


def test_run_follows_the_variable_and_keeps_it_out_of_the_container(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    host = replace(Host.inspect(), driver="570.86")
    assert run.choose_gpus("auto", VLLM, host, local=True) == "device=4,5"
    environment = SETTINGS | {"CUDA_VISIBLE_DEVICES": "4,5", "EDITOR": "vi"}
    assert run.parse_variables([], environment, shipped_trainers().variables()) == SETTINGS


@pytest.mark.parametrize(("device", "passed"), [("cuda", SETTINGS), ("cpu", {})])
def test_smoke_passes_settings_on_only_to_a_gpu_run(device, passed, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", SETTINGS | {"VLLM_API_KEY": "k", "VLLM_HOST_IP": "192.0.2.1"})
    options = Options(device=device, trainer=shipped_trainers().get("rllm"))
    job = targets.Job(options=options, code=tmp_path, logs=tmp_path, model=None)
    assert targets.container_request("image", job).env == passed


def test_smoke_refuses_a_gpu_run_when_every_gpu_is_hidden(rlbake):
    done = rlbake("smoke", "vllm", "--device", "cuda", env={"CUDA_VISIBLE_DEVICES": "-1"})
    assert done.returncode == 2 and "CUDA_VISIBLE_DEVICES names none" in done.stderr


def test_run_points_out_a_gpu_that_the_image_is_not_made_for():
    assert run.undeclared_gpus(VLLM, ["8.6", "9.0", "7.5", "7.5", "12.0", "[N/A]"]) == ["7.5", "12.0"]
