"""Turns whatever an engine or the way to it can raise into one `MachineError` with a next step."""

import contextlib
import http.client
from collections.abc import Iterator

import requests
import urllib3
from docker.errors import APIError, DockerException

from rlbake.base.errors import MachineError

FREE_ROOM = "Free some room in the engine (`docker builder prune`, `docker image prune`), then try again."
_CHECK_ENGINE = "Check the engine with `docker info`, then try again."

_HINTS = {
    "no space left on device": FREE_ROOM,
    "could not select device driver": "Install the NVIDIA Container Toolkit and restart the engine.",
    "unresolvable cdi devices": "Describe the GPUs to Podman: `nvidia-ctk cdi generate`.",
    "nvidia-container-cli": "Check the GPU driver with `nvidia-smi`.",
    "no such image": "Build it with `rlbake build`, or fetch it with `rlbake pull`.",
    "image not known": "Build it with `rlbake build`, or fetch it with `rlbake pull`.",
}

_TRANSPORT = (
    DockerException,
    requests.RequestException,
    urllib3.exceptions.HTTPError,
    http.client.HTTPException,
)


def refusal(action: str, reason: str) -> MachineError:
    """The error for an engine that answered, and said no."""
    hint = next((hint for sign, hint in _HINTS.items() if sign in reason.lower()), _CHECK_ENGINE)
    return MachineError(f"The container engine could not {action}: {reason.strip()}", hint)


def root_cause(error: BaseException) -> str:
    """The innermost reason. The SDK, requests and urllib3 each wrap it in words of their own."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


@contextlib.contextmanager
def trying_to(action: str) -> Iterator[None]:
    try:
        yield
    except APIError as error:
        raise refusal(action, str(error.explanation or error)) from error
    except _TRANSPORT as error:
        raise MachineError(
            f"The container engine stopped answering when asked to {action}: {root_cause(error)}",
            _CHECK_ENGINE,
        ) from error
