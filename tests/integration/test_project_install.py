"""Installed outside the checkout, the tool still has its variants, locks and templates."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support.cli import REPOSITORY
from uv import find_uv_bin

from rlbake.workspace import Workspace

pytestmark = pytest.mark.slow

PINS = REPOSITORY / "lockfiles/tool/requirements.txt"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def uv(*arguments):
    run(find_uv_bin(), *arguments, "--system-certs", "--no-python-downloads", "--python", sys.executable)


@pytest.fixture(scope="module")
def repository(tmp_path_factory, program):
    """The files of this checkout that git would take, committed to a repository of their own."""
    git, folder = program("git"), tmp_path_factory.mktemp("repository")
    for name in run(
        git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY
    ).split("\0"):
        if (REPOSITORY / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, folder / name)
    plain = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "--all"], [*author, "commit", "--message", "test"]):
        run(git, *arguments, cwd=folder, env=plain)
    return folder


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_tool_builds_the_same_tiny(route, repository, tiny, tmp_path):
    source = f"git+{repository.as_uri()}"
    if route == "wheel":
        uv(
            "build", repository, "--out-dir", tmp_path / "dist"
        )  # By way of the sdist, which must be whole too.
        [source] = (tmp_path / "dist").glob("*.whl")
    uv("venv", tmp_path / "venv")
    into_venv = ["--system-certs", "--python", tmp_path / "venv/bin/python"]
    run(find_uv_bin(), "pip", "install", *into_venv, "--constraint", PINS, source)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    installed = tmp_path / "venv/bin/rlbake"

    built = json.loads(run(installed, "build", "tiny", "--no-load", "--json", cwd=elsewhere))
    run(installed, "render", "tiny", cwd=elsewhere)

    assert built["digest"] == tiny.digest
    listed = json.loads(run(installed, "list", "--json", cwd=elsewhere))
    assert [variant["name"] for variant in listed["variants"]] == Workspace.open(repository).own_names()
    dockerfile = "docker/tiny/Dockerfile"
    assert (elsewhere / dockerfile).read_text() == (REPOSITORY / dockerfile).read_text()
