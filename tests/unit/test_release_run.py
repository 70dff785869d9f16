import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from support.releases import shipped_lock, stack_of

from rlbake.base.errors import InputError, MachineError
from rlbake.engine import Mount, container_spec
from rlbake.run import request as run
from rlbake.run.host import Host

VLLM, TINY = stack_of(shipped_lock("vllm")), stack_of(shipped_lock("tiny"))
RDMA = ("/dev/infiniband/rdma_cm", "/dev/infiniband/uverbs0")
NODE = Host(1000, 100, (44,), "ada", 512 << 30, 524288, "570.86.15", RDMA)
SESSION = run.Session(("python", "train.py"), Path("/work"), Path("/cache/home"), Path("/hub"), gpus="all")


def test_a_gpu_node_gets_its_gpus_fabric_memory_and_limits():
    spec = container_spec(run.request("image", {}, SESSION, NODE, rootless=False))
    host = spec["HostConfig"]
    assert host["DeviceRequests"] == [{"Driver": "", "Capabilities": [["gpu"]], "Count": -1}]
    assert tuple(device["PathOnHost"] for device in host["Devices"]) == RDMA
    assert (host["CapAdd"], host["ShmSize"], host["NetworkMode"]) == (["IPC_LOCK"], 256 << 30, "host")
    limits = {limit["Name"]: limit["Soft"] for limit in host["Ulimits"]}
    assert limits == {"memlock": -1, "stack": 64 << 20, "nofile": 524288}
    assert (spec["User"], host["GroupAdd"]) == ("1000:100", ["44"])


def test_a_rootless_engine_is_asked_for_no_user_and_no_higher_limit():
    request = run.request("image", {}, SESSION, NODE, rootless=True)
    assert (request.user, request.groups, set(request.ulimits)) == ("", (), {"nofile"})


@pytest.mark.parametrize(
    ("asked", "stack", "driver", "chosen"),
    [
        ("auto", VLLM, "525.60.13", "all"),
        ("auto", VLLM, None, ""),
        ("auto", TINY, "570.86", ""),
        ("none", VLLM, "470.82", ""),
        ("device=0,1", VLLM, "1000.1", "device=0,1"),
    ],
)
def test_gpus_are_given_where_the_image_and_the_driver_suit(asked, stack, driver, chosen):
    assert run.choose_gpus(asked, stack, replace(NODE, driver=driver), local=True) == chosen


def test_a_driver_that_is_too_old_or_absent_is_named():
    with pytest.raises(MachineError, match=r"driver is 470\.82; vllm \(CUDA 12\.8\) needs 525 or later"):
        run.choose_gpus("auto", VLLM, replace(NODE, driver="470.82"), local=True)
    with pytest.raises(MachineError, match="no NVIDIA driver"):
        run.choose_gpus("all", VLLM, replace(NODE, driver=None), local=True)
    assert run.choose_gpus("all", VLLM, replace(NODE, driver=None), local=False) == "all"
    with pytest.raises(InputError, match="does not name GPUs"):
        run.choose_gpus("0,1", VLLM, NODE, local=True)


@pytest.mark.parametrize(
    ("package", "path"),
    [
        ("verl", "/opt/editable/1"),
        ("src/verl", "/opt/editable/1/src"),
        ("python/sglang", "/opt/editable/1/python"),
    ],
)
def test_a_checkout_comes_first_on_the_path_in_any_layout(tmp_path, package, path):
    (tmp_path / package).mkdir(parents=True)
    (tmp_path / package / "__init__.py").touch()
    session = replace(SESSION, editables=[run.Editable.read(tmp_path)])
    request = run.request("image", {"PYTHONPATH": "/own"}, session, NODE, rootless=False)
    assert request.env["PYTHONPATH"] == f"{path}:/own"
    assert Mount(tmp_path, "/opt/editable/1", writable=True) in request.mounts


def test_a_folder_that_is_no_checkout_is_refused(tmp_path):
    (tmp_path / "verl/trainer").mkdir(parents=True)
    with pytest.raises(InputError, match="holds no Python package"):
        run.Editable.read(tmp_path)
    with pytest.raises(InputError, match="is not a folder"):
        run.Editable.read(tmp_path / "absent")
    (tmp_path / "verl/__init__.py").touch()
    (tmp_path / "verl/trainer/__init__.py").touch()
    with pytest.raises(InputError, match="is the package itself"):
        run.Editable.read(tmp_path / "verl")


def test_volumes_are_read_as_docker_writes_them(tmp_path):
    assert run.parse_volume(str(tmp_path)) == Mount(tmp_path, str(tmp_path), writable=True)
    assert run.parse_volume(f"{tmp_path}:/data:ro") == Mount(tmp_path, "/data")
    for text in (f"{tmp_path}:data", f"{tmp_path}:/a:/b", ":/a", f"{tmp_path}/absent"):
        with pytest.raises(InputError, match="--volume"):
            run.parse_volume(text)


def test_only_named_and_well_known_variables_pass():
    environment = {"NCCL_DEBUG": "INFO", "AWS_SECRET_ACCESS_KEY": "s", "PYTHONPATH": "/host", "SEED": "1"}
    passed = run.parse_variables(["SEED", "A=b=c"], environment)
    assert passed == {"NCCL_DEBUG": "INFO", "SEED": "1", "A": "b=c"}
    with pytest.raises(InputError, match="ABSENT is not set"):
        run.parse_variables(["ABSENT"], environment)


def test_the_printed_command_survives_a_shell_and_shows_no_token():
    environment = {"HF_TOKEN": "hf_secret"}
    session = replace(SESSION, env=environment, gpus="device=0,1", command=("sh", "-c", "echo '$A' --b"))
    words = run.docker_command(run.request("image", {}, session, NODE, rootless=False), environment)
    assert shlex.split(run.spell(words).replace("\\\n", "")) == words
    assert {"--env=HF_TOKEN", '--gpus="device=0,1"'} <= set(words)
    assert "hf_secret" not in run.spell(words)
