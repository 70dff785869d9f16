"""The real variants through a real registry. Needs root, for an empty engine, and 25 GB."""

import os
import shlex
import shutil
import subprocess

import pytest
from support.cli import REPOSITORY
from support.registry import running_registry

WITHOUT = ("--without", "flash-attn")


@pytest.fixture(scope="module")
def registry(program, tmp_path_factory):
    with running_registry(program("docker-registry"), tmp_path_factory.mktemp("registry")) as running:
        yield running
    shutil.rmtree(running.folder)


@pytest.fixture(scope="module")
def team(rlbake, registry):
    settings = registry.env | {"RLBAKE_REGISTRY": f"{registry.host}/team"}
    return lambda *arguments, env=None, **options: rlbake(*arguments, env=settings | (env or {}), **options)


def publish(team, variant):
    """The smoke job takes minutes, so it runs only if the gate has no pass for this digest."""
    done = team("publish", variant, *WITHOUT, "--json")
    if "never been run on this image" in done.stderr:
        team("smoke", variant, *WITHOUT).succeeded()
        done = team("publish", variant, *WITHOUT, "--json")
    result = done.succeeded().json
    print(f"{variant}: {result['uploaded']} of {result['size']} bytes uploaded")
    return result


@pytest.fixture(scope="module")
def vllm(team):
    return publish(team, "vllm")


@pytest.fixture
def empty_engine():
    command = [REPOSITORY / "scripts/engine", "start", "--name", f"empty-{os.getpid()}"]
    try:
        exports = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        yield dict([shlex.split(exports)[1].split("=", 1)])
    finally:
        subprocess.run([command[0], "remove", *command[2:]], check=True)


def test_sglang_after_vllm_uploads_under_a_quarter_and_a_repeat_uploads_nothing(team, vllm):
    sglang = publish(team, "sglang")
    assert 0 < sglang["uploaded"] < sglang["size"] / 4
    assert {layer["action"] for layer in publish(team, "sglang")["layers"]} == {"present"}


def test_vllm_pulled_by_docker_into_an_empty_engine_passes_the_smoke_job(
    team, vllm, registry, empty_engine, program
):
    def docker(*arguments):
        env = os.environ | registry.env | empty_engine
        return subprocess.run(
            [program("docker"), *arguments], env=env, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    assert docker("images", "--quiet") == ""
    assert vllm["digest"] in docker("pull", vllm["tag"])
    report = team("smoke", "--image", vllm["tag"], "--json", env=empty_engine).succeeded().json
    assert (report["image"]["digest"], report["complete"]) == (vllm["config_digest"], True)


def test_vllm_verifies(team, vllm):
    assert team("verify", "vllm", *WITHOUT, "--json").succeeded().json["rebuilt_digest"] == vllm["digest"]


@pytest.mark.parametrize(
    ("steps", "options"),
    [("[]", ("--builder", "dockerfile")), ('["RUN echo made > /made"]', ())],
    ids=["dockerfile", "steps"],
)
def test_an_image_that_buildkit_made_is_verified_file_by_file(team, buildkit, tmp_path, steps, options):
    (tmp_path / "variants").mkdir()
    (tmp_path / "variants/stepped.toml").write_text(f'extends = "tiny"\nsteps = {steps}\n')
    team("lock", "stepped", cwd=tmp_path).succeeded()
    built = team("build", "stepped", *options, "--json", cwd=tmp_path).succeeded().json
    try:
        team("smoke", "--image", built["fixed_tag"]).succeeded()
        published = team("publish", "stepped", *options, "--json", cwd=tmp_path).succeeded().json
        result = team("verify", f"stepped@{published['digest']}", "--json").succeeded().json
        assert (result["verified"], result["compared"]) == (True, "files")
    finally:
        buildkit.untag(built["tag"])
        buildkit.untag(built["fixed_tag"])
