"""The real images are ready to train, as far as a machine with no GPU can tell."""

import re
from dataclasses import dataclass

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rlbake.engine import Mount, RunRequest
from rlbake.model.lock import IN_IMAGE, Lock

# GKE mounts the driver here, and runs no ldconfig.
DRIVER = "/usr/local/nvidia/lib64"
MODULES = {
    "vllm": ["vllm", "vllm._C", "verl.workers.rollout.vllm_rollout.vllm_async_server"],
    "sglang": [
        "sgl_kernel",
        "sglang.srt.entrypoints.http_server",
        "verl.workers.rollout.sglang_rollout.async_sglang_server",
    ],
}
as_both_users = pytest.mark.parametrize("user", ["0", "12345"])


@dataclass(frozen=True)
class Stack:
    name: str
    tag: str
    driver: Mount


@pytest.fixture(scope="module", params=MODULES)
def stack(request, engine, rlbake, tmp_path_factory):
    built = rlbake("build", request.param, "--without", "flash-attn", "--no-check", "--json")
    tag = built.succeeded().json["tag"]
    folder = tmp_path_factory.mktemp("driver")
    folder.chmod(0o755)
    copy = ["install", "--mode", "755", "/usr/local/cuda/lib64/stubs/libcuda.so", "/out/libcuda.so.1"]
    copied = engine.run(RunRequest(tag, copy, [Mount(folder, "/out", writable=True)]))
    assert copied.exit_code == 0, copied.output
    (folder / "libcuda.so").symlink_to("libcuda.so.1")
    return Stack(request.param, tag, Mount(folder, DRIVER))


@pytest.fixture
def python(engine, stack):
    def run(code, user, driver=True, **env):
        mounts = [stack.driver] if driver else []
        result = engine.run(RunRequest(stack.tag, ["python", "-c", code], mounts, env, user, time_limit=3000))
        assert result.exit_code == 0, result.output
        return result.stdout.splitlines()[-1]

    return run


@as_both_users
def test_torch_is_built_for_cuda_12_8(python, user):
    assert python("import torch; print(torch.version.cuda)", user, driver=False) == "12.8"


@as_both_users
def test_the_engine_the_trainer_and_verls_server_import(python, stack, user):
    modules = ", ".join([*MODULES[stack.name], "verl.trainer.main_ppo"])
    assert python(f"import {modules}; print('imported')", user) == "imported"


@as_both_users
def test_requirements_are_met_but_for_declared_overrides(engine, stack, user):
    lock = Lock.loads(engine.read_file(stack.tag, IN_IMAGE), IN_IMAGE)
    overridden = {canonicalize_name(Requirement(override.requirement).name) for override in lock.overrides}

    result = engine.run(RunRequest(stack.tag, ["uv", "pip", "check", "--offline"], user=user))

    assert f"Checked {len(lock.packages)} packages" in result.output
    complaints = re.findall(r"(?m)^The package .*", result.output)
    assert bool(complaints) == bool(result.exit_code), result.output
    for complaint in complaints:
        unmet = re.search(r"requires `([\w.-]+)", complaint)
        assert unmet and canonicalize_name(unmet[1]) in overridden, complaint


@as_both_users
def test_triton_finds_the_driver_and_links_against_it(python, user):
    code = "from triton.backends.nvidia import driver; driver.CudaUtils(); print(driver.libcuda_dirs())"
    assert python(code, user) == str([DRIVER])


def test_no_stub_stands_in_for_a_missing_driver(python):
    code = "import ctypes\ntry: print(ctypes.CDLL('libcuda.so.1'))\nexcept OSError: print('no driver')"
    assert python(code, "0", driver=False) == "no driver"


@pytest.mark.parametrize("stack", ["sglang"], indirect=True)
def test_flashinfers_sampling_module_compiles_and_links_for_sm_90(python):
    code = (
        "import subprocess; from flashinfer.sampling import gen_sampling_module\n"
        "module = gen_sampling_module(); module.build(verbose=False)\n"
        "print(subprocess.check_output(['cuobjdump', '--list-elf', module.jit_library_path]))"
    )
    assert "sm_90" in python(code, "12345", FLASHINFER_CUDA_ARCH_LIST="9.0")
