"""Asks the NVIDIA driver which GPUs there are, and judges whether they suit a stack."""

import subprocess
from dataclasses import dataclass

_QUERY = ("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader")


@dataclass(frozen=True)
class Gpu:
    name: str
    driver: str


def present() -> list[Gpu]:
    """Empty where there is no driver, or it finds no GPU."""
    try:
        answer = subprocess.run(_QUERY, capture_output=True, text=True, timeout=60, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    rows = (line.rpartition(", ") for line in answer.splitlines())
    return [Gpu(name, driver) for name, _, driver in rows if name]


def driver_too_old(driver_cuda: int, torch_cuda: str) -> str | None:
    """`driver_cuda` is cuDriverGetVersion's number, 12080 for 12.8. Only the major version binds."""
    if driver_cuda // 1000 >= int(torch_cuda.partition(".")[0]):
        return None
    supported = f"{driver_cuda // 1000}.{driver_cuda % 1000 // 10}"
    return f"the driver supports CUDA {supported} and torch is built for {torch_cuda}: update the driver"
