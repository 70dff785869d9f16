import hashlib
import json
import socket
from pathlib import Path

import pytest

from rlbake import engine
from rlbake.base.errors import InputError, MachineError
from rlbake.engine import Mount, RunRequest, container_spec
from rlbake.engine.image_stream import shared_prefix


def host(podman=False, **options):
    return container_spec(RunRequest("image", **options), podman=podman)["HostConfig"]


def test_by_default_a_container_gets_no_network_no_gpu_and_nothing_of_the_host():
    assert host() == {"Init": True, "NetworkMode": "none"}


@pytest.mark.parametrize(
    ("gpus", "selection", "cdi"),
    [
        ("all", {"Count": -1}, ["all"]),
        ("2", {"Count": 2}, ["0", "1"]),
        ("device=1,GPU-ab", {"DeviceIDs": ["1", "GPU-ab"]}, ["1", "GPU-ab"]),
    ],
)
def test_gpus_are_asked_for_in_each_engines_own_way(gpus, selection, cdi):
    assert host(gpus=gpus)["DeviceRequests"] == [{"Driver": "", "Capabilities": [["gpu"]], **selection}]
    assert host(gpus=gpus, podman=True)["Devices"] == [{"PathOnHost": f"nvidia.com/gpu={n}"} for n in cdi]


@pytest.mark.parametrize("gpus", ["0", "some", "device=", "device=0,", "-1"])
def test_other_words_for_gpus_are_refused(gpus):
    with pytest.raises(InputError, match="does not name GPUs"):
        host(gpus=gpus)


def test_a_mount_is_absolute_and_read_only_unless_asked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mounts = host(mounts=[Mount(Path("a"), "/a"), Mount(Path("b"), "/b", writable=True)])["Mounts"]
    assert [(mount["Source"], mount["ReadOnly"]) for mount in mounts] == [
        (str(tmp_path / "a"), True),
        (str(tmp_path / "b"), False),
    ]


def test_a_path_that_podman_would_split_either_way_is_refused():
    mounts = [Mount(Path("/a,b:c"), "/data")]
    assert host(mounts=mounts)["Mounts"][0]["Source"] == "/a,b:c"
    with pytest.raises(InputError, match="a comma and a colon"):
        host(mounts=mounts, podman=True)


@pytest.mark.parametrize(
    ("chains", "expected"), [([], 0), (["xbc"], 0), (["a", "abx"], 2), (["abcd"], 3), (["bc"], 0)]
)
def test_layers_are_shared_only_from_the_bottom(chains, expected):
    assert shared_prefix("abc", chains) == expected


@pytest.mark.parametrize("left_behind", [False, True])
def test_a_dead_engine_is_one_error_that_names_its_address(left_behind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if left_behind:
        with socket.socket(socket.AF_UNIX) as stale:
            stale.bind("s")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/s")

    with pytest.raises(MachineError, match=f"answers at unix://{tmp_path}/s: ") as raised:
        engine.connect()

    assert "Error(" not in raised.value.message
    assert "DOCKER_HOST" in raised.value.hint


def test_the_current_docker_context_says_where_the_engine_is(tmp_path, monkeypatch):
    meta = tmp_path / "contexts/meta" / hashlib.sha256(b"lab").hexdigest()
    meta.mkdir(parents=True)
    endpoints = {"docker": {"Host": f"unix://{tmp_path}/lab", "SkipTLSVerify": False}}
    (meta / "meta.json").write_text(json.dumps({"Name": "lab", "Metadata": {}, "Endpoints": endpoints}))
    (tmp_path / "config.json").write_text('{"currentContext": "lab"}')
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)

    with pytest.raises(MachineError, match=f"answers at unix://{tmp_path}/lab"):
        engine.connect()

    monkeypatch.setenv("DOCKER_CONTEXT", "gone")
    with pytest.raises(MachineError, match="context 'gone': there is no such context"):
        engine.connect()
