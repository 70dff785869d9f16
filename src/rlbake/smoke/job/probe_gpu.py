"""The probes that only a GPU can run: the driver, the architecture and NCCL."""

import ctypes
from pathlib import Path

from . import gpus
from .context import Context
from .steps import Failed, NotRun, Passed


def driver(context: Context) -> Passed:
    if not context.on_gpu:
        raise NotRun("needs a GPU")
    context.require("torch")
    import torch

    if not torch.version.cuda:
        raise Failed(f"torch {torch.__version__} is built without CUDA")
    supported = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(supported))
    if problem := gpus.driver_too_old(supported.value, torch.version.cuda):
        raise Failed(problem)
    torch.cuda.init()
    for index in range(torch.cuda.device_count()):
        # `rlbake check` predicts this from torch's architectures. Here the GPU itself gives the answer.
        try:
            ones = torch.ones(64, 64, device=f"cuda:{index}", dtype=getattr(torch, context.spec.dtype))
            right = bool((ones @ ones).eq(64).all())
        except RuntimeError as error:
            major, minor = torch.cuda.get_device_capability(index)
            gpu = f"GPU {index}, {torch.cuda.get_device_name(index)}, is sm_{major}{minor}"
            built = " ".join(torch.cuda.get_arch_list())
            raise Failed(f"{str(error).splitlines()[0]} ({gpu}; torch is built for {built})") from None
        if not right:
            raise Failed(f"a matrix product is wrong on GPU {index}")
    count = torch.cuda.device_count()
    return Passed(f"the driver suits CUDA {torch.version.cuda}, and torch computes on {count} GPUs")


def sum_ranks(rank: int, size: int, backend: str, meeting: Path) -> None:
    import torch
    import torch.distributed as distributed

    device = torch.device("cuda", rank) if backend == "nccl" else torch.device("cpu")
    if backend == "nccl":
        torch.cuda.set_device(device)
    distributed.init_process_group(backend, init_method=meeting.as_uri(), rank=rank, world_size=size)
    values = torch.full((1 << 20,), rank + 1.0, device=device)
    distributed.all_reduce(values)
    if not values.eq(size * (size + 1) / 2).all():
        raise ArithmeticError(f"rank {rank} got a wrong sum from the all-reduce")
    distributed.destroy_process_group()


def all_reduce(context: Context) -> Passed:
    count = context.require_gpus(2)
    import torch

    torch.multiprocessing.spawn(sum_ranks, (count, "nccl", context.scratch / "meeting"), nprocs=count)
    return Passed(f"an all-reduce over {count} GPUs gives the right sum")
