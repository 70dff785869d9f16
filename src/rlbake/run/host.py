"""What this machine can give a training container."""

import getpass
import os
import re
import resource
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Host:
    uid: int
    gid: int
    groups: tuple[int, ...]
    user: str
    memory_bytes: int
    open_files: int
    driver: str | None
    """NVIDIA's, such as 570.86.15."""
    rdma_devices: tuple[str, ...]

    @classmethod
    def inspect(cls) -> "Host":
        try:
            user = getpass.getuser()
        except (KeyError, OSError):
            user = "user"
        return cls(
            uid=os.getuid(),
            gid=os.getgid(),
            groups=tuple(sorted(set(os.getgroups()) - {os.getgid()})),
            user=user,
            memory_bytes=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
            open_files=resource.getrlimit(resource.RLIMIT_NOFILE)[1],
            driver=nvidia_driver(),
            rdma_devices=tuple(
                str(p) for p in sorted(Path("/dev/infiniband").glob("*")) if p.is_char_device()
            ),
        )


def nvidia_driver() -> str | None:
    try:
        text = Path("/proc/driver/nvidia/version").read_text()
    except OSError:
        text = _ask_nvidia_smi()  # WSL has no such file.
    found = re.search(r"\b\d{3,}\.\d+(?:\.\d+)?\b", text)
    return found[0] if found else None


def _ask_nvidia_smi() -> str:
    if not (program := shutil.which("nvidia-smi")):
        return ""
    command = [program, "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return ""
