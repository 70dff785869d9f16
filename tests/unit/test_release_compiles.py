"""A pull request never waits for a torch extension to compile."""

import pytest
import yaml
from support.cli import REPOSITORY

from rlbake.ci import matrix
from rlbake.model.lock import Build, Package
from rlbake.workspace import SHIPPED, Workspace


def package(name, build=None):
    return Package(name=name, version="1", filename=f"{name}-1.tar.gz", sha256="0" * 64, build=build)


@pytest.mark.parametrize(("built_with", "compiles"), [("torch", "extension"), ("cython", None)])
def test_the_matrix_names_what_is_compiled_against_torch(built_with, compiles):
    workspace = Workspace(SHIPPED)
    extension = package("extension", Build(requires=(package(built_with),), native=True))
    lock = workspace.lock("tiny").model_copy(update={"packages": (extension,)})
    assert matrix.row(workspace.variant("tiny"), workspace.families(), lock).get("compiles") == compiles


def test_a_pull_request_only_checks_such_a_variant():
    workflow = yaml.safe_load((REPOSITORY / ".github/workflows/pull-request.yml").read_text())
    steps = [step for step in workflow["jobs"]["variant"]["steps"] if "run" in step]
    always = [step["run"] for step in steps if step.get("if") != "${{ !matrix.compiles }}"]
    assert always == ['rlbake check "$VARIANT"']


def test_the_megatron_variant_is_one():
    workspace = Workspace(SHIPPED)
    row = matrix.row(workspace.variant("megatron"), workspace.families(), workspace.lock("megatron"))
    assert (row["compiles"], row["models"]) == ("transformer-engine-torch", "tiny-qwen3-vl-moe")
