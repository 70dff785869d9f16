"""Whether the machine suits the stack: its processor, its driver, and the CUDA that torch was built for."""

import re
from collections.abc import Iterator

from packaging.version import Version

from rlbake.check.native.host import Host, numbers
from rlbake.check.report import Finding
from rlbake.check.stack import Stack
from rlbake.model.lock import DRIVER_FLOORS
from rlbake.model.platform import PLATFORM


def cuda_of(stack: Stack) -> str | None:
    """The CUDA that torch was built for: "" for none, and None if that is not known."""
    torch = stack.distributions.get("torch")
    if torch is None:
        return None
    local = Version(torch.version).local or ""
    if build := re.match(r"cu(\d+)(\d)\b", local):
        return f"{build[1]}.{build[2]}"
    if local == "cpu":
        return ""
    text = torch.source("torch/version.py") if "torch/version.py" in torch.sizes else b""
    stated = re.search(rb"(?m)^cuda\b[^=\n]*= *(?:[\"']([\d.]+)|None)", text)
    return (stated[1] or b"").decode() if stated else None


def driver_faults(stack: Stack, host: Host) -> Iterator[Finding]:
    """All that can be told without reading a library."""
    cuda = cuda_of(stack)
    if stack.closed:
        yield from _other_processor(host)
    if cuda is not None and host.cuda and numbers(cuda)[:2] != numbers(host.cuda):
        yield _other_cuda(stack, cuda, host.cuda)
    if cuda := cuda or host.cuda:
        consumer = "torch" if "torch" in stack.versions else "cuda"
        where = "torch/version.py" if consumer == "torch" else ""
        # A floor that follows from a wrong `cuda` has just been reported as that.
        if host.driver or host.stated_floor:
            yield from old_driver(stack, host, cuda, consumer, where)


def old_driver(stack: Stack, host: Host, cuda: str, consumer: str, where: str) -> Iterator[Finding]:
    floor = DRIVER_FLOORS.get(cuda.partition(".")[0], 0)
    branch = host.driver_branch()
    if not branch:
        return
    given = host.driver or f"{branch}, which the variant states"
    if (host.compat or branch) < floor:
        message = f"{stack.label(consumer)} is built for CUDA {cuda}, which needs driver {floor} or later"
    elif host.stated_floor and branch < host.stated_floor:
        floor = host.stated_floor
        message = f"The variant needs driver {floor} or later"
    else:
        return
    yield Finding(
        severity="error",
        kind="driver",
        consumer=consumer,
        provider="nvidia-driver",
        symbol="torch._C._cuda_init",
        message=f"{message}, not {given}",
        advice=f"Update the driver to {floor} or later, or use a stack built for an older CUDA major."
        if host.driver
        else f'Set `driver = {floor}`, or add "_cuda-compat" to `extends`.',
        where=where,
        raises="RuntimeError: The NVIDIA driver on your system is too old",
        symptom="NVIDIA driver on your system is too old|CUDA driver version is insufficient",
    )


def _other_cuda(stack: Stack, built_for: str, stated: str) -> Finding:
    """The variant's `cuda` gives the image its nvcc, its tag and the driver that it asks for."""
    other_major = bool(built_for) and numbers(built_for)[0] != numbers(stated)[0]
    build = f"CUDA {built_for}" if built_for else "the CPU"
    setting = f'Set `cuda = "{built_for}"`' if built_for else "Remove `cuda`"
    return Finding(
        severity="error" if other_major else "warning",
        kind="driver",
        consumer="torch",
        provider="cuda",
        symbol="torch.version.cuda",
        message=f"{stack.label('torch')} is built for {build}, but the variant states CUDA {stated}",
        advice=f"{setting}, or use a torch that is built for CUDA {stated}.",
        where="torch/version.py",
    )


def _other_processor(host: Host) -> Iterator[Finding]:
    for name in host.arm_machines:
        yield Finding(
            severity="error",
            kind="native-abi",
            consumer="image",
            provider="cpu",
            symbol="arm64",
            message=f"A {name} machine has an arm64 CPU, and rlbake builds only {PLATFORM.name} images",
            advice=f"Use a machine with an {PLATFORM.name} CPU, or an image that is made for arm64.",
            raises="exec format error",
            symptom="exec format error",
        )
