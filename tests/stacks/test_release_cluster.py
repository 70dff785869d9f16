"""The files that `deploy` renders, run for real: a Ray cluster of two containers, and Apptainer."""

import contextlib
import os
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from support.layouts import read_layout
from support.registry import PASSWORD, USER, running_registry
from support.releases import shipped_lock

from rlbake.engine import Mount, RunRequest
from rlbake.model.digest import lock_digest
from rlbake.workspace import SHIPPED

REPORT = """
import jinja2, os
open("left", "w")
print(jinja2.__file__, os.environ.get("CC"), os.environ["NCCL_DEBUG"])
"""
# An engine that makes no firewall rules has no name service, so the head leaves its address in a file.
FIND_HEAD = """
[ "$0" != 0 ] || hostname -i >/shared/head
until [ -s /shared/head ]; do sleep 1; done
RLBAKE_HEAD=$(cat /shared/head) exec "$@"
"""
JOB = """
import socket, ray
ray.init(logging_level="error")
where = ray.remote(num_cpus=0)(lambda: socket.gethostname())
places = [{f"node:{node['NodeManagerAddress']}": 0.01} for node in ray.nodes()]
print("ran on", *sorted(ray.get([where.options(resources=place).remote() for place in places])))
"""


@pytest.fixture(scope="module")
def image(rlbake, engine):
    return lambda variant: (
        rlbake("build", variant, "--without", "flash-attn", "--json").succeeded().json["fixed_tag"]
    )


@contextlib.contextmanager
def internal_network(engine):
    engine._api.create_network(name := f"rlbake-test-{uuid.uuid4().hex[:12]}", driver="bridge", internal=True)
    try:
        yield name
    finally:
        engine._api.remove_network(name)


def cluster(engine, images, hosts, timeout=600):
    """Starts node.py in each image, as Slurm would on each host. The network leads nowhere else."""
    lock = lock_digest(shipped_lock("vllm")).removeprefix("sha256:")

    def node(rank):
        options = ("--hosts", *hosts, f"--rank={rank}", f"--lock={lock}", f"--timeout={timeout}")
        request = RunRequest(
            images[rank],
            (
                "sh",
                "-c",
                FIND_HEAD,
                str(rank),
                "python",
                "/deploy/node.py",
                *options,
                "--",
                "python",
                "-c",
                JOB,
            ),
            mounts=[
                Mount(SHIPPED / "templates/deploy", "/deploy"),
                Mount(Path(shared), "/shared", writable=True),
            ],
            user="12345:12345",
            env={"RAY_AUTH_TOKEN": "0" * 64},
            network=network,
            hostname=hosts[rank],
            shm_bytes=8 << 30,
            time_limit=1200,
        )
        return engine.run(request)

    with (
        internal_network(engine) as network,
        TemporaryDirectory() as shared,
        ThreadPoolExecutor() as pool,
    ):
        os.chmod(shared, 0o777)
        return list(pool.map(node, range(len(images))))


def test_two_containers_form_a_cluster_pass_the_preflight_and_run_the_job(engine, image):
    head, worker = cluster(engine, [image("vllm")] * 2, ["node-a", "node-b"])
    assert (head.exit_code, worker.exit_code) == (0, 0), head.output + worker.output
    assert "Pre-flight passed" in head.stdout
    assert "ran on node-a node-b" in head.stdout


def test_a_node_with_another_lock_is_named_and_the_job_does_not_start(engine, image):
    head, worker = cluster(engine, [image("vllm"), image("sglang")], ["node-a", "node-b"])
    (failure,) = [line for line in head.output.splitlines() if line.startswith("Pre-flight failed")]
    assert failure.startswith("Pre-flight failed: node-b (") and "runs another image" in failure
    assert (head.exit_code, worker.timed_out, "ran on" in head.output) == (1, False, False)


def test_a_node_that_never_comes_is_named(engine, image):
    (head,) = cluster(engine, [image("vllm")], ["node-a", "node-b"], timeout=180)
    assert head.exit_code == 1
    assert "Only 1 of 2 nodes joined; node-b did not" in head.output


def test_apptainer_runs_tiny_from_the_rendered_file(rlbake, tiny, program, tmp_path):
    tools = Path(program("apptainer")).resolve().parent  # conda-forge keeps mksquashfs beside it.
    with running_registry(program("docker-registry"), tmp_path / "registry") as registry:
        registry.push(read_layout(tiny.oci), f"tiny:{tiny.tag.partition(':')[2]}")
        deploy = ("deploy", "tiny", "--to", "apptainer", "--registry", registry.host, "-o", tmp_path)
        rlbake(*deploy, "--", "python", "-c", REPORT, env=registry.env).succeeded()
        env = os.environ | registry.tool_env | {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
        env |= {
            "APPTAINER_CONFIGDIR": str(tmp_path / "config"),
            "APPTAINER_CACHEDIR": str(tmp_path / "cache"),
        }
        # As a cluster's users run it. Root's way needs every capability, which a container's root lacks.
        env |= {"PATH": f"{env['PATH']}:{tools}", "APPTAINER_USERNS": "1"}
        env |= {"CC": "/host/cc", "NCCL_DEBUG": "$(INFO)"}
        login = [
            "apptainer",
            "registry",
            "login",
            f"--username={USER}",
            "--password-stdin",
            f"docker://{registry.host}",
        ]
        subprocess.run(login, input=PASSWORD, env=env, text=True, check=True)
        done = subprocess.run(
            [tmp_path / "apptainer.sh"], cwd=tmp_path, env=env, capture_output=True, text=True
        )
    assert done.stdout == "/opt/venv/lib/python3.12/site-packages/jinja2/__init__.py None $(INFO)\n", (
        done.stderr
    )
    assert (tmp_path / "left").exists()
