"""Whether the GPU has kernels to run, and whether the driver runs this CUDA."""

import re
from collections.abc import Iterator

from packaging.version import Version

from rlbake.check.native.binaries import Binaries, Binary
from rlbake.check.native.elf import Library
from rlbake.check.native.host import Host, numbers
from rlbake.check.report import Finding
from rlbake.check.stack import Stack
from rlbake.model.lock import DRIVER_FLOORS

_NO_KERNEL = "no kernel image is available for execution on the device"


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
    cuda = cuda_of(stack) or host.cuda
    floor = DRIVER_FLOORS.get(cuda.partition(".")[0]) if cuda else None
    if not (cuda and floor and host.driver):
        return
    given = numbers(host.driver)[0]
    # A small number is the CUDA version that nvidia-smi prints beside the driver's own.
    if given < (floor if given > 99 else numbers(cuda)[0]):
        consumer = "torch" if "torch" in stack.versions else "cuda"
        yield Finding(
            severity="error",
            kind="driver",
            consumer=consumer,
            provider="nvidia-driver",
            symbol="torch._C._cuda_init",
            message=f"{stack.label(consumer)} is built for CUDA {cuda}, which needs driver {floor} or later, "
            f"not {host.driver}",
            advice=f"Update the driver to {floor} or later, or use a stack built for an older CUDA major.",
            where="torch/version.py" if consumer == "torch" else "",
            raises="RuntimeError: The NVIDIA driver on your system is too old",
            symptom="NVIDIA driver on your system is too old|CUDA driver version is insufficient",
        )


def serves(architectures: set[str], capability: int) -> bool:
    """Machine code runs on later minors of its major. PTX is compiled by the driver for anything later."""
    for architecture in architectures:
        built = numbers(architecture)[0]
        if built <= capability and (architecture.startswith("compute") or built // 10 == capability // 10):
            return True
    return False


def torch_kernels(binaries: Binaries) -> list[tuple[Binary, Library]]:
    for name in ("libtorch_python.so", "libtorch_cuda.so"):
        found = binaries.read_all(b for b in binaries.by_name.get(name, ()) if b.owner.name == "torch")
        if any(library.architectures for _, library in found):
            return found
    return []


def kernel_faults(binaries: Binaries, loaded: list[tuple[Binary, Library]], host: Host) -> Iterator[Finding]:
    """For one package. Its libraries count together, as it may have one for each architecture."""
    holders = [(binary, library) for binary, library in loaded if library.architectures]
    architectures = {name for _, library in holders for name in library.architectures}
    for capability in host.capabilities if holders else ():
        if serves(architectures, capability):
            continue
        binary = min((binary for binary, _ in holders), key=binaries.severity)
        yield Finding(
            severity=binaries.severity(binary),
            kind="native-abi",
            consumer=binary.owner.name,
            provider="gpu",
            symbol=f"sm_{capability}",
            message=f"{binary.owner} has no kernels for sm_{capability}, only for "
            + ", ".join(sorted(architectures, key=lambda name: (numbers(name), name))),
            advice=f"Use a release or a build of {binary.owner.name} that supports this GPU.",
            where=binary.path,
            raises=f"RuntimeError: CUDA error: {_NO_KERNEL}",
            symptom=f"{_NO_KERNEL}|sm_{capability} is not compatible with the current PyTorch",
        )
