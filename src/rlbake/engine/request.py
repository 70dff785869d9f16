"""What to run in a container, and the JSON that asks an engine for it. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlbake.base.errors import InputError

# On every container made here, so that one left by a SIGKILL can be found.
OWNER_LABEL = "dev.rlbake.temporary"
ROOT = "0:0"
# NCCL and RDMA pin memory. Only root can raise these, so a rootless engine refuses a container that asks.
GPU_LIMITS = {"memlock": -1, "stack": 64 << 20}
# Under SELinux a container could use neither its mounts nor the GPUs. The other way, relabelling the user's
# directories, would change them for good.
NO_SELINUX_LABEL = "label=disable"


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    writable: bool = False


@dataclass(frozen=True)
class RunRequest:
    image: str
    command: Sequence[str] = ()
    mounts: Sequence[Mount] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    user: str = ""
    groups: Sequence[str] = ()
    workdir: str = ""
    network: str = "none"
    hostname: str = ""
    gpus: str = ""
    """As `docker run --gpus` spells it: "all", a count, or "device=0,1". Empty for none."""
    shm_bytes: int | None = None
    ulimits: Mapping[str, int] = field(default_factory=dict)
    devices: Sequence[str] = ()
    capabilities: Sequence[str] = ()
    memory_bytes: int | None = None
    time_limit: float | None = None
    """Seconds, after which the container is killed."""


def gpu_choice(gpus: str) -> int | list[str]:
    """A count (-1 for all), or device names."""
    if gpus == "all":
        return -1
    if gpus.isdecimal() and int(gpus) > 0:
        return int(gpus)
    if gpus.startswith("device=") and all(names := gpus.removeprefix("device=").split(",")):
        return names
    raise InputError(f"'{gpus}' does not name GPUs.", "Give 'all', a count such as 2, or device=0,1.")


def _docker_gpus(choice: int | list[str]) -> dict[str, Any]:
    selection = {"Count": choice} if isinstance(choice, int) else {"DeviceIDs": choice}
    return {"Driver": "", "Capabilities": [["gpu"]], **selection}


def _podman_gpus(choice: int | list[str]) -> list[str]:
    """Podman ignores Docker's device requests, and takes GPUs by their CDI names."""
    if isinstance(choice, int):
        choice = ["all"] if choice < 0 else [str(index) for index in range(choice)]
    return [f"nvidia.com/gpu={name}" for name in choice]


def _mount(mount: Mount) -> dict[str, Any]:
    source = str(mount.source.resolve())
    return {"Type": "bind", "Source": source, "Target": mount.target, "ReadOnly": not mount.writable}


def _bind(mount: Mount) -> str:
    bind = f"{mount.source.resolve()}:{mount.target}:{'rw' if mount.writable else 'ro'}"
    if bind.count(":") > 2:
        raise InputError(
            f"Podman cannot mount {mount.source}: the path has both a comma and a colon.",
            "Rename the folder.",
        )
    return bind


def container_spec(request: RunRequest, *, podman: bool = False, selinux: bool = False) -> dict[str, Any]:
    """The body of the engine's "create container" call."""
    devices = [
        {"PathOnHost": path, "PathInContainer": path, "CgroupPermissions": "rwm"} for path in request.devices
    ]
    device_requests = []
    if request.gpus and podman:
        devices += [{"PathOnHost": name} for name in _podman_gpus(gpu_choice(request.gpus))]
    elif request.gpus:
        device_requests = [_docker_gpus(gpu_choice(request.gpus))]
    # Podman splits a mount at every comma, and the older form, a bind, at every colon.
    binds = [mount for mount in request.mounts if podman and "," in f"{mount.source.resolve()}{mount.target}"]
    host = {
        # Servers fork workers; with no init, nothing would reap them or pass signals on.
        "Init": True,
        "NetworkMode": request.network,
        "Mounts": [_mount(mount) for mount in request.mounts if mount not in binds],
        "Binds": [_bind(mount) for mount in binds],
        "GroupAdd": list(request.groups),
        "Devices": devices,
        "DeviceRequests": device_requests,
        "SecurityOpt": [NO_SELINUX_LABEL] if selinux else None,
        "CapAdd": list(request.capabilities),
        "Ulimits": [{"Name": name, "Soft": limit, "Hard": limit} for name, limit in request.ulimits.items()],
        # Podman's default is 2048, and each thread counts: too few for Ray on a large machine.
        "PidsLimit": -1 if podman else None,
        "ShmSize": request.shm_bytes,
        "Memory": request.memory_bytes,
        "MemorySwap": request.memory_bytes,
    }
    spec = {
        "Image": request.image,
        "Cmd": list(request.command),
        "Env": [f"{name}={value}" for name, value in request.env.items()],
        "User": request.user,
        "WorkingDir": request.workdir,
        "Hostname": request.hostname,
        "Labels": {OWNER_LABEL: "true"},
        "AttachStdout": True,
        "AttachStderr": True,
        "HostConfig": {key: value for key, value in host.items() if value},
    }
    return {key: value for key, value in spec.items() if value}
