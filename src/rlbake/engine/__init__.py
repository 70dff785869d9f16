"""The only package that starts containers: with Docker 20.10 or later, Podman, Apptainer or enroot."""

from rlbake.engine.client import About, Engine, ImageInfo, connect
from rlbake.engine.container import RunResult
from rlbake.engine.image_stream import Loaded
from rlbake.engine.request import Mount, RunRequest, container_spec
from rlbake.engine.runtime import Runtime, choose, choose_for_file

__all__ = [
    "About",
    "Engine",
    "ImageInfo",
    "Loaded",
    "Mount",
    "RunRequest",
    "RunResult",
    "Runtime",
    "choose",
    "choose_for_file",
    "connect",
    "container_spec",
]
