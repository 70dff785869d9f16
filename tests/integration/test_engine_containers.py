"""Running a real image. CI runs this file against every kind of engine."""

import os
import pty
import signal
import subprocess
import sys
import uuid

import docker
import pytest

from rlbake.base.errors import MachineError
from rlbake.engine import Mount, RunRequest

ATTACHED = """
import sys
from rlbake import engine
sys.exit(engine.connect().run_attached(engine.RunRequest(sys.argv[1], ["sh", "-c", sys.argv[2]])))
"""


@pytest.fixture
def shell(engine, small_loaded):
    def run(script, on_output=None, **options):
        return engine.run(RunRequest(small_loaded, ["sh", "-c", script], **options), on_output)

    return run


@pytest.fixture
def marker():
    """A comment for a script. When the test ends, no container whose command has it may be left."""
    word = uuid.uuid4().hex
    yield f"# {word}"
    client = docker.from_env()
    assert not [found for found in client.api.containers(all=True) if word in found["Command"]]
    client.close()


def test_the_images_python_runs(engine, small_loaded):
    result = engine.run(RunRequest(small_loaded, ["python", "-c", "import sys, ssl; print(sys.prefix)"]))
    assert (result.exit_code, result.stdout) == (0, "/opt/venv\n")


def test_output_comes_line_by_line_with_the_exit_code(shell, marker):
    lines = []
    result = shell(f"echo out; echo err >&2; printf 'no end é'; exit 7 {marker}", lines.append)

    assert sorted(lines) == ["err", "no end é", "out"]
    assert (result.exit_code, result.stdout, result.timed_out) == (7, "out\nno end é\n", False)


def test_there_is_room_for_many_threads(shell):
    result = shell("cat /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max 2>/dev/null; echo read")
    *limits, end = result.stdout.split()
    assert end == "read"
    assert all(limit == "max" or int(limit) > 2048 for limit in limits)


@pytest.mark.parametrize("name", ["with: a colon", "with, a comma"])
def test_the_request_reaches_the_container(shell, tmp_path, name):
    folder = tmp_path / name
    folder.mkdir(mode=0o755)
    (folder / "given").write_text("mounted\n")
    result = shell(
        "cat given; touch new 2>/dev/null || echo read-only; echo $A; id -u; id -G; ulimit -n; "
        "df --output=size -B1 /dev/shm | tail -n 1; ls /sys/class/net | grep -c ^eth",
        mounts=[Mount(folder, "/data")],
        env={"A": "$B"},
        user="0:0",
        groups=["54321"],
        workdir="/data",
        ulimits={"nofile": 777},
        shm_bytes=1 << 27,
    )
    assert result.stdout.split() == [
        "mounted",
        "read-only",
        "$B",
        "0",
        "0",
        "54321",
        "777",
        str(1 << 27),
        "0",
    ]


def test_a_container_past_its_time_limit_is_killed_and_removed(shell, marker):
    result = shell(f"sleep 600 {marker}", time_limit=0.5)
    assert result.timed_out
    assert result.exit_code != 0


def test_ctrl_c_leaves_no_container(shell, marker):
    with pytest.raises(KeyboardInterrupt):
        shell(f"echo up; sleep 600 {marker}", lambda _: signal.raise_signal(signal.SIGINT))


def test_a_container_that_cannot_start_is_one_error_and_is_removed(shell, marker):
    with pytest.raises(MachineError, match="The container engine could not"):
        shell(f"true {marker}", user="no-such-user")


def test_an_attached_container_has_the_standard_streams(small_loaded, marker):
    script = f"tr a-z A-Z; echo err >&2; exit 5 {marker}"
    done = subprocess.run(
        [sys.executable, "-c", ATTACHED, small_loaded, script],
        input=b"piped\n",
        capture_output=True,
        timeout=120,
    )
    assert (done.returncode, done.stdout, done.stderr) == (5, b"PIPED\n", b"err\n")


def test_an_attached_job_gets_the_schedulers_signal(small_loaded, marker):
    script = f"trap 'echo saved; exit 9' TERM; echo up; sleep 100 & wait {marker}"
    command = [sys.executable, "-c", ATTACHED, small_loaded, script]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"up\n"
        process.terminate()
        assert (process.stdout.read(), process.wait()) == (b"saved\n", 9)


def test_an_attached_container_has_a_terminal_when_the_user_has(small_loaded, marker):
    ours, theirs = pty.openpty()
    script = f'echo ready; read word; test -t 0 && test "$word" = typed && exit 4 {marker}'
    command = [sys.executable, "-c", ATTACHED, small_loaded, script]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs) as process:
        os.close(theirs)
        seen = b""
        while b"ready" not in seen:
            seen += os.read(ours, 100)
        os.write(ours, b"typed\r")
        assert process.wait(timeout=120) == 4
    os.close(ours)
