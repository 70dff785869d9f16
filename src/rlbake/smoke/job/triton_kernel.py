"""One Triton kernel. It has a file to itself because Triton reads a kernel's source and globals."""

import torch
import triton
import triton.language as tl


def _twice(values: tl.tensor) -> None:
    slots = values + tl.arange(0, 128)
    tl.store(slots, tl.load(slots) * 2)


twice = triton.jit(_twice)


def compile_for(architecture: int) -> None:
    """Down to machine code, which needs no GPU."""
    from triton.backends.compiler import GPUTarget

    source = triton.compiler.ASTSource(twice, signature={"values": "*fp32"})
    triton.compile(source, target=GPUTarget("cuda", architecture, 32))


def build_driver_module() -> None:
    """Triton builds this on first use, with the C compiler, Python's headers and libcuda."""
    from triton.backends.nvidia.driver import CudaUtils

    CudaUtils()


def doubles() -> bool:
    values = torch.arange(128, dtype=torch.float32, device="cuda")
    twice[(1,)](values)
    return bool(values.cpu().eq(2 * torch.arange(128)).all())
