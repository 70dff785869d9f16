"""Whether each library has GPU code that the GPU can run, or PTX that the driver can compile for it."""

import fnmatch
import re
from collections.abc import Iterable, Iterator
from typing import Any

from packaging.specifiers import SpecifierSet

from rlbake.check import tables
from rlbake.check.native.binaries import Binaries, Binary
from rlbake.check.native.elf import Library
from rlbake.check.native.host import Host, first_driver, numbers
from rlbake.check.report import Finding, Severity

Loaded = list[tuple[Binary, Library]]
_NO_KERNEL = "no kernel image is available for execution on the device"
_NEWER_PTX = "the provided PTX was compiled with an unsupported toolchain"


def runs_on(architecture: str, capability: int) -> bool:
    """For a target such as sm_80, sm_90a, sm_100f or compute_80, and a GPU such as 90."""
    built = numbers(architecture)[0]
    if architecture.endswith("a"):
        return built == capability
    # Plain PTX is compiled by the driver for any later GPU. All else stays within its major version.
    portable = re.fullmatch(r"compute_\d+", architecture) is not None
    return built <= capability and (portable or built // 10 == capability // 10)


def driver_needed(library: Library, capability: int) -> int | None:
    """The oldest driver with which it runs on this GPU: 0 with machine code, and None with no code at all."""
    usable = [name for name in library.architectures if runs_on(name, capability)]
    return min((first_driver("ptx", library.ptx[n]) if n in library.ptx else 0 for n in usable), default=None)


def of_torch(binaries: Binaries) -> Loaded:
    for name in ("libtorch_python.so", "libtorch_cuda.so"):
        found = binaries.read_all(b for b in binaries.by_name.get(name, ()) if b.owner.name == "torch")
        if any(library.architectures for _, library in found):
            return found
    return []


def _uses(binary: Binary, capability: int, host: Host) -> Iterator[dict[str, Any]] | None:
    """The table's entries that say why this GPU needs the library. None if the table lacks the library."""
    entries = [
        entry
        for entry in tables.table("native")["kernels"]
        if any(fnmatch.fnmatch(binary.path, pattern) for pattern in entry["libraries"])
    ]
    if not entries:
        return None
    return (
        entry
        for entry in entries
        if capability // 10 in entry.get("gpus", [capability // 10])
        and SpecifierSet(entry.get("versions", "")).contains(binary.owner.version, prereleases=True)
        and entry.get("patch") not in host.patches
    )


def faults(binaries: Binaries, loaded: Loaded, host: Host) -> Iterator[Finding]:
    """For the libraries of one package."""
    holders = [(binary, library) for binary, library in loaded if library.architectures]
    for capability in host.capabilities if holders else ():
        driver = host.ptx_driver(capability)
        needs = {binary: driver_needed(library, capability) for binary, library in holders}
        if all(needed is None for needed in needs.values()):
            binary = min(needs, key=lambda binary: binaries.severity(binary) != "error")
            built = (name for _, library in holders for name in library.architectures)
            yield _no_kernels(binary, str(binary.owner), built, capability, binaries.severity(binary), {})
            continue
        failing = {b for b, needed in needs.items() if needed is None or (driver and driver < needed)}
        for binary, library in holders:
            if binary not in failing:
                continue
            uses = _uses(binary, capability, host)
            use = {} if uses is None else next(uses, None)
            if use is None:
                continue
            # A library that the table lacks may be one of several alternatives, each for its own GPUs.
            certain = bool(use) or (failing == set(needs) and binaries.severity(binary) == "error")
            # What a lock merely declares gives a warning, so that an existing lock still builds.
            asked = host.gpus_were_named if needs[binary] is None else host.driver is not None
            severity: Severity = "error" if certain and asked else "warning"
            if needed := needs[binary]:
                yield _newer_ptx(binary, capability, needed, host, severity, use)
            else:
                subject = f"{binary.name} of {binary.owner}"
                yield _no_kernels(binary, subject, library.architectures, capability, severity, use)


def _purpose(use: dict[str, Any]) -> str:
    return f". It is used for {use['used-for']}" if use else ""


def _patch_advice(use: dict[str, Any]) -> str:
    return f' The shipped patch "{use["patch"]}" avoids this library.' if "patch" in use else ""


def _no_kernels(
    binary: Binary,
    subject: str,
    built: Iterable[str],
    capability: int,
    severity: Severity,
    use: dict[str, Any],
) -> Finding:
    listed = ", ".join(sorted(set(built), key=lambda name: (numbers(name), name)))
    return Finding(
        severity=severity,
        kind="native-abi",
        consumer=binary.owner.name,
        provider="gpu",
        symbol=f"sm_{capability}",
        message=f"{subject} has no kernels for sm_{capability}, only for {listed}{_purpose(use)}",
        advice=f"Use a release or a build of {binary.owner.name} that supports this GPU.{_patch_advice(use)}",
        where=binary.path,
        raises=f"RuntimeError: CUDA error: {_NO_KERNEL}",
        symptom=f"{_NO_KERNEL}|sm_{capability} is not compatible with the current PyTorch"
        + (f"|{use['symptom']}" if "symptom" in use else ""),
    )


def _newer_ptx(
    binary: Binary, capability: int, needed: int, host: Host, severity: Severity, use: dict[str, Any]
) -> Finding:
    fix = (
        f"Update the driver to {needed} or later."
        if host.driver
        else f"Set `driver = {needed}` in the variant."
    )
    return Finding(
        severity=severity,
        kind="driver",
        consumer=binary.owner.name,
        provider="nvidia-driver",
        symbol=f"ptx.sm_{capability}",
        message=f"{binary.name} of {binary.owner} has only PTX for sm_{capability}, and compiling that PTX "
        f"needs driver {needed} or later, not {host.driver or host.ptx_driver(capability)}{_purpose(use)}",
        advice=fix + _patch_advice(use),
        where=binary.path,
        raises=f"RuntimeError: CUDA error: {_NEWER_PTX}",
        symptom=f"{_NEWER_PTX}|cudaErrorUnsupportedPtxVersion",
    )
