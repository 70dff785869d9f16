import os
import runpy
import subprocess
import sys

import pytest
import yaml
from support.releases import shipped_lock, stack_of, wheel, with_package

from rlbake.base.errors import InputError
from rlbake.oci.reference import Reference
from rlbake.run import deploy
from rlbake.workspace import SHIPPED, Workspace

IMAGE = "registry.example.com/team/vllm@sha256:" + "ab" * 32
COMMAND = ("python", "-m", "train", "files=['a b', \"$HOME\"]", "prompt=one\n\n two `id` $(id) {{ x }}: #")
COMMAND += ("é a\rb \u2028 \x85 \x1b[0m it's \\n", "")
PREFLIGHT = runpy.run_path(str(SHIPPED / "templates/deploy/preflight.py"))


def rendered(folder, target, variant="vllm", nodes=4):
    lock, job = shipped_lock(variant), deploy.Job(COMMAND, nodes, gpus=8, timeout=60)
    return deploy.render(Workspace(folder), target, Reference.parse(IMAGE), stack_of(lock), lock, job)


def stand_ins(folder, **scripts):
    """Programs of these names, first on PATH."""
    (folder / "bin").mkdir()
    for name, script in scripts.items():
        (folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / "bin" / name).chmod(0o755)
    return {"PATH": f"{folder}/bin:{os.environ['PATH']}", "HOME": str(folder)}


def arguments_from(*command, **options):
    return (
        subprocess.run(command, capture_output=True, check=True, **options).stdout.decode().split("\0")[:-1]
    )


def test_the_rayjob_pins_every_pod_and_hands_the_command_over_whole(tmp_path):
    job, files = yaml.safe_load_all(rendered(tmp_path, "kuberay")["rayjob.yaml"])
    cluster = job["spec"]["rayClusterSpec"]
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    pods = [group["template"]["spec"] for group in groups]
    assert [pod["containers"][0]["image"] for pod in pods] == [IMAGE, IMAGE]
    assert {pod["volumes"][1]["configMap"]["name"] for pod in pods} == {files["metadata"]["name"]}
    assert (groups[1]["replicas"], pods[1]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]) == (
        3,
        8,
    )
    assert files["data"]["preflight.py"] == (SHIPPED / "templates/deploy/preflight.py").read_text()
    env = stand_ins(tmp_path, python='printf "%s\\0" "$@"')
    arguments = arguments_from("bash", "-c", files["data"]["job.sh"], env=env)
    assert arguments[1:3] == ["--nodes", "4"]
    assert tuple(arguments[arguments.index("--") + 1 :]) == COMMAND


@pytest.mark.parametrize(("version", "options"), [("2.51.1", None), ("2.61.0", {"mode": "token"})])
def test_a_rayjob_asks_for_a_token_if_its_ray_knows_them(tmp_path, version, options):
    lock, job = with_package(shipped_lock("tiny"), wheel("ray", version)), deploy.Job((), 1, 0, 60)
    files = deploy.render(Workspace(tmp_path), "kuberay", Reference.parse(IMAGE), stack_of(lock), lock, job)
    assert (
        next(yaml.safe_load_all(files["rayjob.yaml"]))["spec"]["rayClusterSpec"].get("authOptions") == options
    )


def test_a_rayjob_of_one_node_has_no_workers(tmp_path):
    job = next(yaml.safe_load_all(rendered(tmp_path, "kuberay", nodes=1)["rayjob.yaml"]))
    assert "workerGroupSpecs" not in job["spec"]["rayClusterSpec"]


def test_the_slurm_job_starts_a_node_on_each_host_with_the_command_whole(tmp_path):
    deploy.write(rendered(tmp_path, "slurm"), tmp_path / "job", force=False)
    env = stand_ins(
        tmp_path,
        scontrol='printf "gpu1\\ngpu2\\n"',
        srun='while [ "${1#--}" != "$1" ]; do shift; done; exec "$@"',
        apptainer='if [ "$1" = pull ]; then echo "$3" >"$2"; else printf "%s\\0" "$@"; fi',
    )
    env |= {"SLURM_SUBMIT_DIR": str(tmp_path / "job"), "SLURM_JOB_NODELIST": "gpu[1-2]"}
    env |= {"SLURM_JOB_ID": "123456", "RLBAKE_HEAD": "10.0.0.1"}
    arguments = arguments_from(tmp_path / "job/job.sbatch", env=env)
    assert [sif.read_text() for sif in tmp_path.rglob("*.sif")] == [f"docker://{IMAGE}\n"]
    assert " ".join(arguments).count("node.py --hosts gpu1 gpu2 --head 10.0.0.1 --port 23456 --lock ") == 1
    assert tuple(arguments[arguments.index("--") + 1 :]) == COMMAND


def test_a_failed_pull_leaves_no_image_file(tmp_path):
    (script,) = deploy.write(rendered(tmp_path, "apptainer"), tmp_path, force=False)
    env = stand_ins(tmp_path, apptainer='echo half >"$2"; exit 255')
    done = subprocess.run([script], env=env, capture_output=True, text=True)
    assert (done.returncode, list(tmp_path.rglob("*.sif*"))) == (3, [])
    assert "apptainer registry login docker://registry.example.com" in done.stderr


def test_pyxis_gets_the_pinned_image_the_command_whole_and_none_of_the_hosts_python(tmp_path):
    deploy.write(rendered(tmp_path, "pyxis"), tmp_path / "job", force=False)
    env = stand_ins(tmp_path, scontrol="echo gpu1", srun='printf "%s\\0" "$@"', enroot='echo "$4" >"$3"')
    env |= {"SLURM_SUBMIT_DIR": str(tmp_path / "job"), "SLURM_JOB_NODELIST": "gpu1", "SLURM_JOB_ID": "1"}
    arguments = arguments_from(tmp_path / "job/job.sbatch", env=env | {"PYTHONPATH": "/a", "NCCL_DEBUG": "1"})
    (file,) = tmp_path.rglob("*.sqsh")
    assert file.read_text() == f"docker://registry.example.com#team/vllm:sha256:{'ab' * 32}\n"
    assert {f"--container-image={file}", "--export=PATH,HOME,USER,NCCL_DEBUG,RAY_AUTH_TOKEN"} <= set(
        arguments
    )
    assert tuple(arguments[arguments.index("--") + 1 :]) == COMMAND


@pytest.mark.parametrize("target", ["slurm", "pyxis"])
def test_the_scripts_pass_shellcheck(tmp_path, program, target):
    paths = deploy.write(rendered(tmp_path, target), tmp_path, force=False)
    scripts = [path for path in paths if path.suffix != ".py"]
    done = subprocess.run([program("shellcheck"), *scripts], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_cluster_needs_ray_in_the_image(tmp_path):
    with pytest.raises(InputError, match="tiny has no Ray"):
        rendered(tmp_path, "slurm", "tiny")


def test_an_edited_file_is_not_replaced_unasked(tmp_path):
    files = rendered(tmp_path, "slurm")
    (tmp_path / "job.sbatch").write_text("mine")
    with pytest.raises(InputError, match=r"already holds another job\.sbatch"):
        deploy.write(files, tmp_path, force=False)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    deploy.write(files, tmp_path, force=True)
    assert (tmp_path / "job.sbatch").read_text() == files["job.sbatch"]


def test_a_workspaces_own_template_comes_first_and_its_errors_are_named(tmp_path):
    (template := tmp_path / "templates/deploy/rayjob.yaml.j2").parent.mkdir(parents=True)
    template.write_text("{{ image }}")
    assert rendered(tmp_path, "kuberay") == {"rayjob.yaml": IMAGE}
    template.write_text("{{ imgae }}")
    with pytest.raises(InputError, match=r"rayjob\.yaml\.j2: 'imgae' is undefined"):
        rendered(tmp_path, "kuberay")


def test_the_preflight_names_the_node_with_another_lock():
    differences = PREFLIGHT["lock_differences"]
    locks = {"a": "1" * 64, "b": "2" * 64, "c": "2" * 64}
    assert [problem.split()[0] for problem in differences(locks, "1" * 64)] == ["b", "c"]
    assert [problem.split()[0] for problem in differences(locks, None)] == ["a"]
    assert "has no /opt/rlbake/lock.json" in differences({"a": None}, None)[0]
    assert differences({"a": "1" * 64}, "1" * 64) == []


def test_the_preflight_names_the_node_that_did_not_join():
    absences = PREFLIGHT["absences"]
    assert (
        "2 of 3 nodes joined; gpu2 did not" in absences(["gpu1.lab", "gpu3"], 3, ["gpu1", "gpu2", "gpu3"])[0]
    )
    assert absences(["gpu1"], 1, []) == []


def test_the_preflight_gives_up_on_a_ray_that_never_answers(tmp_path):
    (tmp_path / "ray.py").write_text("import ctypes\nctypes.PyDLL(None).pause()  # with the GIL held\n")
    done = subprocess.run(
        [
            sys.executable,
            SHIPPED / "templates/deploy/preflight.py",
            "--nodes=2",
            "--timeout=0.2",
            "--",
            "echo",
            "ran",
        ],
        env={"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert "0.2 s passed while connecting to Ray" in done.stderr
