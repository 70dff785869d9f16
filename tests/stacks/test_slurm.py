"""The jobs that `deploy --to slurm` writes, on a real Slurm of two nodes, as a user who is not root.

It needs root on Debian 12. For the pyxis cases, put enroot on PATH and name spank_pyxis.so in PYXIS_PLUGIN.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.layouts import read_layout
from support.registry import running_registry
from support.unprivileged import DROP_ROOT, User, on_a_node

PACKAGES = ("slurmctld", "slurmd", "slurm-client", "slurm-wlm-basic-plugins", "libhwloc15", "liblua5.1-0")
JOB = """
import os, resource, socket, sys, ray
ray.init(logging_level="error")

@ray.remote(num_cpus=0)
def look():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    gpus = ",".join(sorted(os.environ["CUDA_VISIBLE_DEVICES"].split(",")))
    return socket.gethostname(), os.getuid(), soft > 1024, gpus, os.getenv("CC")

places = [{f"node:{node['NodeManagerAddress']}": 0.01} for node in ray.nodes()]
found = sorted(ray.get([look.options(resources=place, num_gpus=2).remote() for place in places]))
open(sys.argv[1], "w").write(repr([found, sys.argv[2]]))
sys.exit(7)
"""
AWKWARD = "a 'b' \"$HOME\"\n\r\u2028"


@pytest.fixture(scope="module")
def workspace(rlbake, tmp_path_factory):
    """A variant with Ray and nothing large, built."""
    folder = tmp_path_factory.mktemp("workspace")
    (folder / "variants").mkdir()
    (folder / "variants/small.toml").write_text('extends = "tiny"\nrequirements = ["ray"]\n')
    rlbake("lock", "small", "--no-analysis", cwd=folder).succeeded()
    rlbake("build", "small", "--no-load", "--oci", folder / "oci", cwd=folder).succeeded()
    return folder


@pytest.fixture(scope="module")
def user(workspace, cache, tmp_path_factory):
    return User.create(tmp_path_factory.mktemp("ada"), cache)


@pytest.fixture(scope="module")
def team(rlbake, workspace, program, tmp_path_factory):
    """The command line, with a registry that holds the image."""
    with running_registry(program("docker-registry"), tmp_path_factory.mktemp("registry")) as registry:
        registry.push(read_layout(workspace / "oci"), "small:py3.12")
        env = registry.env | {"RLBAKE_REGISTRY": registry.host}
        yield lambda *arguments: rlbake(*arguments, cwd=workspace, env=env).succeeded()


@pytest.fixture(scope="module")
def slurm(user, program):
    """Runs a shell command as the user on the login node."""
    program("apptainer")
    packages, state = user.home / "packages", user.home / "slurm"
    for folder in (packages, state):
        folder.mkdir()
    subprocess.run(["apt-get", "-qq", "download", *PACKAGES], cwd=packages, check=True)
    for package in packages.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, packages], check=True)
    script = [Path(__file__).with_name("slurm-cluster"), packages, state, os.environ.get("PYXIS_PLUGIN", "")]
    words, settings = on_a_node(script, user.home)
    isolated = ["unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc", *words]
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(user.home),
        "USER": "ada",
        "SLURM_CONF": f"{state}/slurm.conf",
    }
    env |= {"XDG_RUNTIME_DIR": "/run"}

    def run(command, **variables):
        first = Path(f"/proc/{cluster.pid}/task/{cluster.pid}/children").read_text().strip()
        enter = ["nsenter", f"--target={first}", "--mount", "--net", "--uts", "--pid", *DROP_ROOT]
        shell = ["sh", "-c", f"cd; ulimit -Sn 1024; {command}"]
        return subprocess.run(
            [*enter, *shell], env=env | variables, capture_output=True, text=True, timeout=900
        )

    with (
        (state / "log").open("w") as log,
        subprocess.Popen(isolated, env=env | settings, cwd=user.home, stdout=log, stderr=log) as cluster,
    ):
        try:
            deadline = time.monotonic() + 120
            while time.sleep(1) or run("sinfo --noheader --format '%D %T'").stdout != "2 idle\n":
                assert cluster.poll() is None and time.monotonic() < deadline, (state / "log").read_text()
            yield run
        finally:
            cluster.kill()


@pytest.fixture(scope="module", params=["apptainer", "pyxis"])
def deployed(request, team, user, program):
    """`deployed(NAME, OPTION...)` writes the jobs, and gives the variables to submit them with."""
    pyxis = request.param == "pyxis"
    if pyxis and not (os.environ.get("PYXIS_PLUGIN") and program("enroot")):
        pytest.skip("PYXIS_PLUGIN is not set")
    image = user.home / f"{request.param}.image"
    team("build", "small", "--squashfs" if pyxis else "--sif", image)

    def deploy(name, *options):
        folder = user.home / f"{request.param} {name}"
        team("deploy", "small", "--to", "slurm", *(["--pyxis"] if pyxis else []), "-o", folder, *options)
        return {"RLBAKE_DEPLOY_DIR": str(folder), "RLBAKE_IMAGE": str(image)}

    yield deploy
    image.unlink()


def submit(slurm, user, script, variables, options=""):
    done = slurm(f'sbatch --wait --output job.log {options} "$RLBAKE_DEPLOY_DIR/{script}"', **variables)
    assert "Submitted" in done.stdout, done.stderr
    return done.returncode, (user.home / "job.log").read_text()


def test_a_job_on_half_the_gpus_of_two_nodes_runs_its_command_and_gives_its_status(slurm, deployed, user):
    result = user.home / "result"
    variables = deployed("job", "--nodes=2", "--gpus-per-node=2", "--", "python", "-c", JOB, result, AWKWARD)
    # Ray would ask the driver how many GPUs there are.
    variables |= {"RAY_OVERRIDE_RESOURCES": '{"GPU": 2}', "CC": "/host/cc"}

    status, log = submit(slurm, user, "job.sbatch", variables)

    assert (status, "on n1 (10.77.0.1), n2 (10.77.0.2)" in log) == (7, True), log
    assert result.read_text() == repr(
        [[(node, user.uid, True, "0,1", None) for node in ("n1", "n2")], AWKWARD]
    )
    result.unlink()


def test_a_node_without_its_gpus_stops_the_job(slurm, deployed, user):
    variables = deployed("short", "--gpus-per-node=2", "--", "touch", "started")
    status, log = submit(slurm, user, "job.sbatch", variables)
    assert (status, "has 0 of the 2 GPUs" in log, (user.home / "started").exists()) == (1, True, False), log


def test_the_smoke_job_gives_a_report_that_publish_accepts(slurm, deployed, user, team):
    variables = deployed("smoke") | {"RLBAKE": str(Path(sys.executable).with_name("rlbake"))}

    status, log = submit(slurm, user, "smoke.sbatch", variables, "--cpus-per-task=2 --mem=2G")

    assert status == 0, log
    report = max(user.home.glob("smoke-*"), key=lambda folder: int(folder.name[6:]))
    started = json.loads((report / "report.json").read_text())["started"]
    (run,) = team("publish", "small", "--report", report, "--json").json["release"]["smoke"]
    assert (run["status"], run["started"]) == ("passed", started)
