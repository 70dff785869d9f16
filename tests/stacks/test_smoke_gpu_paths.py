"""What can be shown of the smoke job's GPU-only code without a GPU, against the locked engines."""

import json
from pathlib import Path

import pytest

from rlbake.engine import Mount, RunRequest
from rlbake.smoke import job, options
from rlbake.smoke.job import recipes
from rlbake.workspace import Workspace

# vLLM cannot build its parser without a platform, nor SGLang import without kernels: hence the plug-ins.
PARSE = """
import json, os, subprocess, sys
from pathlib import Path
from job import environment

plugins, code, arguments = json.loads(sys.argv[1])
env = os.environ | environment.plugged_in(plugins, Path("/tmp"))
sys.exit(subprocess.call([sys.executable, "-c", code, *arguments], env=env))
"""
PARSERS = {
    "vllm": """
from vllm.entrypoints.cli.serve import FlexibleArgumentParser, make_arg_parser
import sys
parsed = make_arg_parser(FlexibleArgumentParser()).parse_args(sys.argv[2:])
print(parsed.tensor_parallel_size, parsed.gpu_memory_utilization, parsed.dtype, parsed.enforce_eager)
""",
    "sglang": """
from sglang.srt.server_args import ServerArgs
import argparse
ServerArgs.add_cli_args(parser := argparse.ArgumentParser())
parsed = parser.parse_args()
print(parsed.tensor_parallel_size, parsed.mem_fraction_static, parsed.dtype, parsed.disable_cuda_graph)
""",
}


@pytest.fixture
def python_in(rlbake, engine):
    def run(variant, *arguments):
        tag = rlbake("build", variant, "--without", "flash-attn", "--json").succeeded().json["tag"]
        mounts = [Mount(Path(job.__file__).parent, "/mounted/job")]
        env = {"PYTHONPATH": "/mounted", "GLOO_SOCKET_IFNAME": "lo"}
        ran = engine.run(RunRequest(tag, ["python", "-c", *arguments], mounts, env, hostname="localhost"))
        assert ran.exit_code == 0, ran.output
        return ran.stdout.splitlines()[-1]

    return run


@pytest.mark.parametrize("variant", ["vllm", "sglang", "vllm-cu130", "sglang-cu130"])
def test_the_engines_own_parser_takes_the_gpu_flags(python_in, variant):
    versions = Workspace.open(Path()).lock(variant).versions()
    serve = recipes.select(options.recipes(), versions, "cuda").serve
    arguments = recipes.fill(serve[2:], model="/model", port=8000, dtype="bfloat16", gpus=2)
    plugins = recipes.select(options.recipes(), versions, "cpu").engine_plugins
    given = json.dumps([plugins, PARSERS[recipes.engine_of(versions)], arguments])
    assert python_in(variant, PARSE, given) == "2 0.35 bfloat16 False"


def test_the_all_reduce_sums_over_gloo(python_in):
    code = """
import pathlib, torch
from job.probe_gpu import sum_ranks
torch.multiprocessing.spawn(sum_ranks, (2, "gloo", pathlib.Path("/tmp/meeting")), nprocs=2)
print("summed")
"""
    assert python_in("vllm", code) == "summed"
