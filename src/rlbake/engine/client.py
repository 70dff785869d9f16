"""Finds the engine, and offers what the rest of rlbake needs of it."""

import contextlib
import io
import json
import os
import resource
import shutil
import socket
import tarfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, NotFound
from docker.utils import parse_repository_tag

from rlbake.base import progress
from rlbake.base.errors import InputError, MachineError
from rlbake.engine import buildkit, container, image_stream, saved
from rlbake.engine.failures import FREE_ROOM, refusal, root_cause, trying_to
from rlbake.engine.loading import Loader
from rlbake.engine.request import RunRequest, container_spec
from rlbake.oci.image import Image, Layer
from rlbake.store import Store

_SECONDS_TO_ANSWER = 20
# Podman refuses to list any image in the moment in which one is stored but for its manifest.
_HALF_STORED = "locating item named"
_PAUSES = (0.1, 0.5, 2.0)


def _most_processes() -> int:
    """Podman holds itself to the number of process ids, and may be unable to go above that again."""
    ids = int(Path("/proc/sys/kernel/pid_max").read_text())
    allowed = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    return ids if allowed == resource.RLIM_INFINITY else min(ids, allowed)


@dataclass(frozen=True)
class About:
    name: str
    """Docker or Podman."""
    version: str
    address: str
    containerd_store: bool
    runtimes: tuple[str, ...]
    rootless: bool
    data_folder: Path | None
    """Where it keeps images, if that is on this machine."""
    selinux: bool = False


@dataclass(frozen=True)
class ImageInfo:
    id: str
    """The engine's own name for it, which differs from store to store. See `Engine.identity`."""
    tags: tuple[str, ...]
    repo_digests: tuple[str, ...]
    diff_ids: tuple[str, ...]
    labels: Mapping[str, str]
    env: Mapping[str, str]
    size: int


class Engine:
    def __init__(self, api: docker.APIClient, about: About) -> None:
        self._api = api
        self.about = about

    def close(self) -> None:
        self._api.close()

    def free_bytes(self) -> int | None:
        """The room left for images, or None if the engine's disk cannot be seen from here."""
        try:
            return shutil.disk_usage(self.about.data_folder).free if self.about.data_folder else None
        except OSError:
            return None

    def require_room(self, size: int, purpose: str) -> None:
        free = self.free_bytes()
        if free is not None and size > free:
            raise MachineError(
                f"The engine's disk is too full to {purpose}: that needs {progress.human_size(size)} "
                f"and {self.about.data_folder} has {progress.human_size(free)} free.",
                FREE_ROOM,
            )

    def inspect(self, reference: str) -> ImageInfo | None:
        with trying_to(f"inspect {reference}"):
            try:
                image = self._api.inspect_image(reference)
            except NotFound:
                return None
            except APIError as error:
                if "invalid reference format" not in str(error.explanation):
                    raise
                raise InputError(
                    f"'{reference}' cannot name an image.", "Give NAME:TAG in lower case."
                ) from None
        config = image.get("Config") or {}
        return ImageInfo(
            id=f"sha256:{image['Id'].removeprefix('sha256:')}",
            tags=tuple(image.get("RepoTags") or ()),
            repo_digests=tuple(image.get("RepoDigests") or ()),
            diff_ids=tuple(image["RootFS"].get("Layers") or ()),
            labels=config.get("Labels") or {},
            env=dict(entry.partition("=")[::2] for entry in config.get("Env") or ()),
            size=image.get("Size", 0),
        )

    def _require(self, reference: str) -> ImageInfo:
        if image := self.inspect(reference):
            return image
        raise refusal(f"find {reference}", "no such image")

    def identity(self, reference: str) -> str:
        """The digest of the image's configuration, which is the same in every engine and registry."""
        image_id = self._require(reference).id
        if not self.about.containerd_store:
            return image_id
        # Here the id is the manifest's digest, and only a save shows the manifest.
        manifest = saved.recall_manifest(image_id)
        if manifest is None:
            manifest = saved.read_manifest(self.save(image_id), image_id)
            saved.remember_manifest(image_id, manifest)
        return str(manifest["config"])

    def tag(self, reference: str, tag: str) -> None:
        with trying_to(f"tag {tag}"):
            self._api.tag(reference, *parse_repository_tag(tag))

    def untag(self, reference: str) -> None:
        """Remove a name. The image goes with its last name."""
        with trying_to(f"remove {reference}"), contextlib.suppress(NotFound):
            self._api.remove_image(reference)

    def image_ids(self, label: str | None = None) -> list[str]:
        def listed() -> list[str]:
            found = self._api.images(all=True, filters={"label": label}) if label else self._api.images()
            return [str(image["Id"]) for image in found]

        with trying_to("list its images"):
            for pause in _PAUSES:
                try:
                    return listed()
                except APIError as error:
                    if _HALF_STORED not in str(error.explanation):
                        raise
                time.sleep(pause)
            return listed()

    def receive(self, archive: Iterator[bytes]) -> None:
        """`docker load`. Safe in threads."""
        with trying_to("load the image"):
            for reply in self._api.load_image(archive) or ():
                reason = reply.get("error") or reply.get("message")
                # The containerd store reports a failure to unpack as ordinary output.
                if reason or str(reply.get("stream")).startswith("Error"):
                    raise refusal("load the image", reason or reply["stream"])

    def loader(self) -> Loader:
        return Loader(self)

    def load(self, image: Image, tags: Sequence[str]) -> image_stream.Loaded:
        """Put the image in the engine under these names, sending only the layers that it lacks."""
        with self.loader() as loader:
            return loader.finish(image, tags)

    def save(self, reference: str) -> Iterator[bytes]:
        """The image as `docker save` writes it."""
        with trying_to(f"save {reference}"):
            yield from self._api.get_image(reference, chunk_size=1 << 20)

    def export(self, reference: str, store: Store, known: Sequence[Layer] = ()) -> Image:
        """The image, with its layers in the store. Any that is among `known` is not stored again."""
        info, by_diff_id = self._require(reference), {layer.diff_id: layer for layer in known}
        if image := saved.recall_image(store, info.id, by_diff_id):
            return image
        with progress.meter(f"Reading back from {self.about.name}", info.size) as advance:
            image = saved.read_image(self.save(info.id), store, by_diff_id, advance)
        saved.remember_image(store, info.id, image)
        return image

    def read_file(self, reference: str, path: str) -> bytes:
        """One regular file of an image. Nothing in the image is run."""
        spec = self._spec(RunRequest(reference, command=["true"]))
        with container.container(self._api, spec) as name, trying_to(f"read {path} in {reference}"):
            try:
                chunks, _ = self._api.get_archive(name, path)
            except NotFound:
                raise InputError(f"{reference} has no {path}.", "Name an image that rlbake built.") from None
            with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
                member = archive.getmembers()[0]
                if not member.isfile() or not (file := archive.extractfile(member)):
                    raise InputError(
                        f"{path} in {reference} is not a file.", "Name an image that rlbake built."
                    )
                return file.read()

    def _spec(self, request: RunRequest) -> dict[str, Any]:
        podman = self.about.name == "Podman"
        if podman and request.ulimits:
            # Given any limit, Podman also raises that on processes, which the host may forbid.
            request = replace(request, ulimits={"nproc": _most_processes(), **request.ulimits})
        return container_spec(request, podman=podman, selinux=self.about.selinux)

    def run(self, request: RunRequest, on_output: Callable[[str], None] | None = None) -> container.RunResult:
        """Run a container to its end, passing on each line of output as it comes. Safe in threads."""
        return container.run(self._api, self._spec(request), request.time_limit, on_output)

    def run_attached(self, request: RunRequest) -> int:
        """Run a container on this process's standard streams and terminal. Returns its exit code."""
        return container.run_attached(self._api, self._spec(request), request.time_limit)

    def require_buildkit(self) -> None:
        if self.about.name == "Podman":
            raise MachineError(
                "This build needs BuildKit, which Podman does not have.",
                "Use Docker, or write the context with `rlbake context` and give it to `podman build`.",
            )
        buildkit.buildx()

    def build(self, context: Path, tag: str, arguments: Mapping[str, str] | None = None) -> None:
        """Build the folder's Dockerfile with BuildKit and no network. The image stays in the engine."""
        self.require_buildkit()
        buildkit.build(context, tag, arguments or {}, progress.say)


def _describe(api: docker.APIClient, address: str) -> About:
    version, info = api.version(), api.info()
    podman = any("Podman" in part.get("Name", "") for part in version.get("Components") or ())
    # Docker Desktop answers on a local socket, from a virtual machine with a disk of its own.
    local = address.startswith("unix://") and info.get("Name") == socket.gethostname()
    return About(
        name="Podman" if podman else "Docker",
        version=version["Version"],
        address=address,
        containerd_store="io.containerd.snapshotter" in json.dumps(info.get("DriverStatus")),
        runtimes=tuple(info.get("Runtimes") or ()),
        rootless=any("rootless" in option for option in info.get("SecurityOptions") or ()),
        data_folder=Path(info["DockerRootDir"]) if local and info.get("DockerRootDir") else None,
        selinux=any("name=selinux" in option for option in info.get("SecurityOptions") or ()),
    )


def _unreachable(address: str, cause: str) -> MachineError:
    if "permission denied" in cause.lower():
        hint = "Join the `docker` group, or point DOCKER_HOST at a rootless Docker or Podman."
    else:
        hint = "Start Docker, or Podman's service (`podman system service`), and point DOCKER_HOST at it."
    return MachineError(f"No container engine answers at {address}: {cause}", hint)


def connect() -> Engine:
    """The engine that the `docker` command would use: DOCKER_HOST's, else the current context's."""
    address = os.environ.get("DOCKER_HOST", "")
    try:
        if not address:
            address = f"the Docker context '{buildkit.own_builder()}'"
            context = docker.ContextAPI.get_context(buildkit.own_builder())
            if context is None:
                raise LookupError("there is no such context")
            address = str(context.Host)
        api = docker.from_env(timeout=_SECONDS_TO_ANSWER, use_ssh_client=True).api
        about = _describe(api, address)
    except Exception as error:  # The SDK raises a bare Exception for a damaged context file.
        raise _unreachable(address, root_cause(error)) from error
    # Unpacking a large layer is silent for minutes, and a container may be for days.
    api.timeout = None  # type: ignore[assignment]
    return Engine(api, about)
