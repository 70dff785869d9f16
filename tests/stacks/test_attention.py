"""Attention in the real images: flash-attn's fallback, and the engines' choices for each GPU."""

import json
from pathlib import Path

import pytest

from rlbake.engine import Mount, RunRequest
from rlbake.smoke import job

# vLLM's extensions link to the driver, and load against the toolkit's stub.
WITH_STUB = """
mkdir /tmp/driver && ln -s /usr/local/cuda/lib64/stubs/libcuda.so /tmp/driver/libcuda.so.1
LD_LIBRARY_PATH=/tmp/driver:$LD_LIBRARY_PATH exec python "/inside/$0"
"""


@pytest.fixture
def script_in(rlbake, engine):
    def run(variant, script):
        built = rlbake("build", variant, "--fallback", "flash-attn", "--json").succeeded().json
        assert built["routes"] == {"flash-attn": "fallback"}
        mounts = [
            Mount(Path(job.__file__).parent, "/mounted/job"),
            Mount(Path(__file__).with_name("inside"), "/inside"),
        ]
        env = {"PYTHONPATH": "/mounted", "OMP_NUM_THREADS": "1"}
        ran = engine.run(RunRequest(built["fixed_tag"], ["sh", "-c", WITH_STUB, script], mounts, env))
        assert ran.exit_code == 0, ran.output
        return ran.stdout.splitlines()[-1]

    return run


@pytest.mark.parametrize("variant", ["vllm", "vllm-cu130"])
def test_the_fallback_computes_attention_and_the_probe_refuses_broken_kernels(script_in, variant):
    assert script_in(variant, "flash_attention.py") == "the_cpu_kernels_also_serve_a_compiled_extension"


def column(choices, name):
    assert list(choices) == ["8.0", "8.9", "9.0", "10.0", "12.0"]
    return [choice[name] for choice in choices.values()]


def test_vllm_keeps_hopper_away_from_the_library_that_has_only_ptx_for_it(script_in):
    choices = json.loads(script_in("vllm", "attention_backends.py"))
    assert column(choices, "text") == ["flash_attn"] * 5
    assert column(choices, "flash_attn_version") == [2, 2, 3, 2, 2]
    # The towers replace every answer but FLASH_ATTN, which is vLLM's own FA2, with flash-attn.
    assert column(choices, "vision_64") == [*["FLASH_ATTN"] * 2, "XFORMERS", *["TORCH_SDPA"] * 2]


def test_vllm_for_cuda_13_has_a_kernel_for_each_gpu(script_in):
    choices = json.loads(script_in("vllm-cu130", "attention_backends.py"))
    assert column(choices, "text") == [*["flash_attn"] * 3, "flashinfer", "flash_attn"]
    assert column(choices, "flash_attn_version") == [2, 2, 3, 4, 2]
    assert column(choices, "vision_64") == column(choices, "vision_72") == ["FLASH_ATTN"] * 5


def test_sglang_does_not_take_fa3_on_blackwell_even_when_the_trainer_asks(script_in):
    choices = json.loads(script_in("sglang", "attention_backends.py"))
    assert column(choices, "text") == [*["fa3"] * 3, *["flashinfer"] * 2]
    assert column(choices, "vision") == [*["fa3"] * 3, *["triton_attn"] * 2]
