"""The only package that talks to a container engine: Docker 20.10 or later, or Podman."""

from rlbake.engine.client import About, Engine, ImageInfo, connect, find
from rlbake.engine.container import RunResult
from rlbake.engine.image_stream import Loaded
from rlbake.engine.request import Mount, RunRequest, container_spec

__all__ = [
    "About",
    "Engine",
    "ImageInfo",
    "Loaded",
    "Mount",
    "RunRequest",
    "RunResult",
    "connect",
    "container_spec",
    "find",
]
