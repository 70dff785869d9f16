"""The whole command on `tiny`. A checkout whose trainer misbehaves on import stands in for a bad run."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.cli import REPOSITORY
from support.layouts import read_layout
from uv import find_uv_bin

from rlbake.engine import Mount, RunRequest
from rlbake.smoke import identity, report
from rlbake.smoke.job.steps import BY_NAME
from rlbake.store import Store

pytestmark = pytest.mark.slow

# It leaves a process behind in a session of its own, as Ray does, then hangs.
HANGING = """
import subprocess, sys, time
subprocess.run(["setsid", "--fork", sys.executable, "-c", "import time; time.sleep(600)", "{marker}"])
print("hanging", flush=True)
time.sleep(600)
"""


def checkout(folder: Path, trainer: str) -> Path:
    (folder / "checkout/verl/trainer").mkdir(parents=True)
    for name, text in {"__init__.py": "", "trainer/__init__.py": "", "trainer/main_ppo.py": trainer}.items():
        (folder / "checkout/verl" / name).write_text(text)
    return folder / "checkout"


def alive(marker: str) -> bool:
    def command(path):
        try:
            return path.read_bytes()
        except OSError:
            return b""

    return any(marker.encode() in command(path) for path in Path("/proc").glob("[0-9]*/cmdline"))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture(params=["container", "here"])
def place(request):
    if request.param == "here":
        return ["--here", "--python", sys.executable]
    return ["--image", request.getfixturevalue("tiny_loaded")]


def test_tiny_passes_its_imports_and_says_why_nothing_else_ran(rlbake, tiny, tiny_loaded, cache, tmp_path):
    result = rlbake("smoke", "tiny", "--json", "--report-dir", tmp_path).succeeded().json
    assert (result["status"], result["device"], result["complete"]) == ("passed", "cpu", True)
    assert result["image"]["digest"] == read_layout(tiny.oci).config_digest
    statuses = {step["name"]: step["status"] for step in result["steps"] if step["reason"]}
    assert statuses == dict.fromkeys(BY_NAME, "not-run") | {"probe-imports": "passed"}
    assert report.load(tmp_path) in report.stored(Store(cache))
    assert len(ElementTree.parse(tmp_path / "junit.xml").findall(".//skipped")) == len(BY_NAME) - 1


@pytest.fixture(scope="module")
def tool(tmp_path_factory):
    """rlbake for the image's Python, outside the image's environment, as `uvx` would install it."""
    folder = tmp_path_factory.mktemp("tool")
    target = ["--python", sys.executable, "--python-version", "3.12", "--target", folder]
    subprocess.run([find_uv_bin(), "pip", "install", "--system-certs", *target, REPOSITORY], check=True)
    return folder


@pytest.mark.parametrize(("before", "same"), [("true", True), ("echo >> /opt/venv/pyvenv.cfg", False)])
def test_a_report_made_inside_the_image_is_tied_to_it(engine, tiny, tiny_loaded, cache, tool, before, same):
    script = f"{before}; PYTHONPATH=/tool /opt/python/bin/python -m rlbake smoke --here --json"
    ran = engine.run(RunRequest(tiny_loaded, ["sh", "-c", script], mounts=[Mount(tool, "/tool")]))
    assert ran.exit_code == 0, ran.output
    inside = report.loads(ran.stdout, "stdout")
    assert (inside.variant, inside.mode, inside.complete, inside.image.digest) == ("tiny", "here", True, None)
    assert identity.describes(inside, read_layout(tiny.oci), Store(cache)) is same


def test_cuda_without_a_gpu_exits_3(rlbake, tmp_path):
    finished = rlbake("smoke", "vllm", "--device", "cuda", env={"PATH": tmp_path})
    assert finished.returncode == 3
    assert "--device cuda needs a GPU" in finished.stderr


def test_an_environment_that_lacks_the_variants_packages_fails(rlbake):
    finished = rlbake("smoke", "vllm", "--here", "--python", sys.executable, "--only", "probe-imports")
    assert finished.returncode == 1
    assert "First failure, at probe-imports: the variant requires" in finished.stdout


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "Name a variant"),
        (["--here", "--image", "x"], "--image is for a container"),
        (["--here", "--python", "./none"], "There is no Python at"),
        (["tiny", "--model", "tiny-qwen3vl"], "Did you mean 'tiny-qwen3-vl'?"),
    ],
)
def test_bad_arguments_exit_2(rlbake, arguments, complaint):
    finished = rlbake("smoke", *arguments)
    assert finished.returncode == 2
    assert complaint in finished.stderr


def run_checkout(rlbake, place, folder, trainer, *more):
    arguments = ("--editable", checkout(folder, trainer), "--only", "editable", "--device", "cpu", "--json")
    finished = rlbake("smoke", *place, *arguments, *more)
    (step,) = (step for step in finished.json["steps"] if step["name"] == "editable")
    assert finished.returncode == (step["status"] != "passed")
    assert not finished.json["complete"]
    return step, Path(finished.json["folder"], step["log"]).read_text()


def test_a_sound_checkout_passes(rlbake, place, tmp_path):
    step, _ = run_checkout(rlbake, place, tmp_path, "import yaml\n")
    assert step["status"] == "passed", step["reason"]


def test_a_checkout_that_imports_but_calls_something_missing_fails_the_check(rlbake, tiny_loaded, tmp_path):
    trainer = "def main():\n    from jinja2 import contextfunction\n"
    step, _ = run_checkout(rlbake, ["--image", tiny_loaded], tmp_path, trainer)
    assert step["status"] == "failed"
    assert "contextfunction" in step["reason"]


@pytest.mark.parametrize(
    ("trainer", "cause"),
    [
        ("import absent_package", "ModuleNotFoundError: No module named 'absent_package'"),
        ("import ctypes; ctypes.string_at(0)", "Fatal Python error: Segmentation fault"),
    ],
)
def test_a_crash_fails_its_step_with_the_root_error_first(rlbake, place, tmp_path, trainer, cause):
    step, log = run_checkout(rlbake, place, tmp_path, trainer)
    assert step["reason"].startswith(cause)
    assert "main_ppo.py" in log


def test_a_hang_fails_at_the_limit_logs_where_and_leaves_no_process(rlbake, place, tmp_path):
    marker = uuid.uuid4().hex
    step, log = run_checkout(rlbake, place, tmp_path, HANGING.format(marker=marker), "--time-limit", 3)
    assert step["reason"] == "no result within the time limit of 3 s"
    assert 'main_ppo.py", line 5' in log
    assert not alive(marker)


def test_running_out_of_memory_is_named(rlbake, tiny_loaded, tmp_path):
    step, _ = run_checkout(rlbake, ["--image", tiny_loaded], tmp_path, "b'x' * (1 << 30)", "--memory", 128)
    assert step["status"] == "failed"
    assert "memory" in step["reason"]


def interrupt(place, folder, number):
    marker = uuid.uuid4().hex
    arguments = ["--editable", checkout(folder, HANGING.format(marker=marker)), "--only", "editable"]
    command = [sys.executable, "-m", "rlbake", "smoke", *place, *arguments, "--report-dir", folder / "out"]
    with subprocess.Popen(command, env=os.environ | {"RLBAKE_CACHE": str(folder / "cache")}) as process:
        try:
            wait_for(lambda: alive(marker) or process.poll() is not None)
        finally:
            process.send_signal(number)
    return process.returncode, marker


def test_an_interrupt_leaves_nothing_running_and_a_report_that_is_no_pass(place, tmp_path):
    code, marker = interrupt(place, tmp_path, signal.SIGINT)
    assert code == 130
    assert not alive(marker)
    written = json.loads((tmp_path / "out/report.json").read_text())
    assert (written["status"], written["complete"]) == ("failed", False)
    assert written["steps"][-1]["reason"] == "interrupted"


def test_a_job_run_here_ends_even_if_the_command_is_killed(tmp_path):
    code, marker = interrupt(["--here", "--python", sys.executable], tmp_path, signal.SIGKILL)
    assert code == -signal.SIGKILL
    wait_for(lambda: not alive(marker))
