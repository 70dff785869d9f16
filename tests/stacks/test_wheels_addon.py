"""Both routes to an add-on, on a small real torch CUDA extension. Its kernel is compiled, and not run."""

import re
import shutil
import uuid
import zipfile
from pathlib import Path

import pytest
from support.index import refusing, serving
from support.torch_stack import write_variant

from rlbake.base.files import sha256_of
from rlbake.engine import RunRequest
from rlbake.packages.wheels import prepared
from rlbake.store import Store
from rlbake.workspace import Workspace

ADDON = """
gpus = ["8.0", "9.0"]

[addons.scale]
version = "1.0"
suffix = "scale"
requires = ["torch"]
without = "Multiply by hand."
"""
FROM_SOURCE = """
source = { path = "../extension" }
build = { requires = ["torch", "ninja", "setuptools"] }
"""
USE = """
import scale, subprocess, torch
subprocess.run(["cuobjdump", "--list-elf", scale._ops.__file__], check=True)
on_gpu = torch._C._dispatch_has_kernel_for_dispatch_key("scale::scale", "CUDA")
print(scale.scale(torch.tensor([1.0, 2.0]), 3).tolist(), on_gpu)
"""


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workspace")
    shutil.copytree(Path(__file__).with_name("extension"), folder / "extension")
    # No earlier run's cached wheel may stand in for this run's compile.
    (folder / "extension/run").write_text(uuid.uuid4().hex)
    return folder


@pytest.fixture(scope="module")
def build(engine, rlbake, workspace):
    built = []

    def run(name, addon, *options):
        write_variant(workspace, name, [], ADDON + addon)
        # The check would read the prebuilt wheel first, and leave the build nothing to fetch.
        rlbake("lock", name, "--no-check", cwd=workspace).succeeded()
        done = rlbake("build", name, "--no-check", "--json", *options, cwd=workspace)
        built.extend([done.json] if done.returncode == 0 else [])
        return done

    yield run
    for image in built:
        engine.untag(image["tag"])
        engine.untag(image["fixed_tag"])


@pytest.fixture(scope="module")
def compiled(build):
    return build("compiled", FROM_SOURCE).succeeded()


def assert_it_works(engine, tag):
    result = engine.run(RunRequest(tag, ["python", "-c", USE], time_limit=600))
    assert result.exit_code == 0, result.output
    assert result.stdout.splitlines()[-1] == "[3.0, 6.0] True"
    assert set(re.findall(r"sm_\d+", result.stdout)) == {"sm_80", "sm_90"}


def test_it_is_compiled_for_the_variants_gpus_and_is_the_last_layer(engine, compiled):
    assert "Compiling scale 1.0 in a container" in compiled.stderr
    assert compiled.json["tag"].endswith("-scale")
    assert compiled.json["layers"][-1]["name"] == "scale"
    assert_it_works(engine, compiled.json["tag"])


def test_another_variant_on_the_same_stack_does_not_compile_it_again(build, compiled):
    again = build("sibling", FROM_SOURCE, "--builder", "direct", "--no-load").succeeded()
    assert "Compiling" not in again.stderr
    assert again.json["layers"][-1]["digest"] == compiled.json["layers"][-1]["digest"]


def test_a_prebuilt_wheel_is_fetched_by_url_and_hash(engine, build, compiled, workspace, cache, tmp_path):
    lock = Workspace.open(workspace).lock("compiled")
    wheel = prepared(lock, Store(cache), lock.addons[0].source)
    with serving(tmp_path) as host:
        published = Path(shutil.copyfile(wheel.path, tmp_path / wheel.filename))
        with zipfile.ZipFile(published, "a") as archive:
            archive.comment = b"Other bytes than the cache holds, so that it has to be fetched."
        prebuilt = f'prebuilt = {{ url = "{host.file_url(published)}", sha256 = "{sha256_of(published)}" }}'
        done = build("prebuilt", prebuilt).succeeded()
    assert len(host.downloads(published)) == 1
    assert "Compiling" not in done.stderr
    assert_it_works(engine, done.json["tag"])


def test_with_its_host_out_of_reach_the_image_is_built_without_it_and_says_so(build):
    with refusing() as address:
        url = f"{address}/scale-1.0-cp312-cp312-linux_x86_64.whl"
        prebuilt = f'prebuilt = {{ url = "{url}", sha256 = "{"a" * 64}" }}'
        done = build("unreachable", prebuilt, "--no-load").succeeded()
        strict = build("unreachable", prebuilt, "--no-load", "--strict")
    assert (done.json["without"], done.json["tag"].endswith("-scale")) == (["scale"], False)
    assert "cannot be reached" in done.stderr
    assert strict.returncode == 3
