"""What this machine can give a training container."""

import getpass
import os
import re
import resource
from dataclasses import dataclass
from pathlib import Path

from rlbake.base import programs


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
        # WSL has no such file.
        text = " ".join(driver for (driver,) in programs.nvidia_smi("driver_version") or ())
    found = re.search(r"\b\d{3,}\.\d+(?:\.\d+)?\b", text)
    return found[0] if found else None
