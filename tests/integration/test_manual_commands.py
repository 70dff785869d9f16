"""The README's and the tutorial's commands, run as they are written, in a folder with nothing in it."""

import os
import re
import subprocess
import sys

from support.cli import REPOSITORY
from support.manual import blocks
from support.registry import running_registry


def follow(page, folder, env):
    """Run each block that the page does not exempt, and hold it to the status and output shown there."""
    env = {**os.environ, "PATH": f"{sys.prefix}/bin:{os.environ['PATH']}", "TMPDIR": str(folder), **env}
    # uv, unlike rlbake, needs telling to trust the machine's own certificates.
    env.setdefault("UV_NATIVE_TLS", "1")
    steps = [block for block in blocks(page) if block.status is not None]
    assert steps
    for step in steps:
        done = subprocess.run(
            ["bash", "-e", "-c", step.code], cwd=folder, env=env, input="", capture_output=True, text=True
        )
        assert done.returncode == step.status, f"{step.code}\n{done.stdout}\n{done.stderr}"
        shown = ".*".join(re.escape(" ".join(part.split())) for part in step.shown.split("..."))
        assert re.search(shown, " ".join(done.stdout.split())), f"{step.shown}\nis not in:\n{done.stdout}"


def test_the_readme(tiny_loaded, tmp_path):
    follow(REPOSITORY / "README.md", tmp_path, {})


def test_the_tutorial(engine, program, tmp_path):
    (tmp_path / "paper").mkdir()
    (tmp_path / "registry").mkdir()
    with running_registry(program("docker-registry"), tmp_path / "registry") as registry:
        env = registry.env | {"RLBAKE_REGISTRY": f"{registry.host}/team"}
        try:
            follow(REPOSITORY / "docs/tutorial.md", tmp_path / "paper", env)
        finally:
            image = engine.inspect("rlbake/paper:py3.12")
            for name in (*image.tags, *image.repo_digests) if image else ():
                engine.untag(name)
