"""Builds a published image again from the lock inside it, and compares the two."""

from dataclasses import dataclass, replace
from typing import Literal

from rlbake import engine
from rlbake.base.errors import InputError
from rlbake.build import direct, dockerfile
from rlbake.build.pipeline import compile_image
from rlbake.model.lock import Lock
from rlbake.model.plan import LAYER_FORMAT, Plan, plan_from_labels
from rlbake.oci import compare
from rlbake.oci.compare import LayerDifference
from rlbake.oci.image import Image
from rlbake.oci.registry.blobs import as_image, fetch_layers
from rlbake.publish.locate import Published
from rlbake.publish.pull import fetch
from rlbake.store import Store
from rlbake.workspace import Workspace


@dataclass(frozen=True)
class Verification:
    lock: Lock
    published: Image
    rebuilt: Image
    compared: Literal["layers", "files"]
    """BuildKit's layers hold times, so of its images only the files and the configuration can agree."""
    first: LayerDifference | None
    """The published image is its `left`, the rebuilt one its `right`."""
    layers_written: int
    """How many were made now. The others were in the cache, under the hash of their inputs."""

    @property
    def layer_name(self) -> str | None:
        if self.first is None or self.first.index is None:
            return None
        images = (self.published, self.rebuilt) if self.compared == "layers" else (self.published,)
        names = (layer.name for image in images for layer in image.layers[self.first.index :][:1])
        return next(filter(None, names), None)


def _compare_layers(published: Published, theirs: Image, ours: Image, store: Store) -> LayerDifference | None:
    """Downloads only layers whose digests differ, and none beyond the first that really does."""
    blobs = published.remote.manifest.layers
    for index in range(max(len(theirs.layers), len(ours.layers))):
        left, right = (replace(ours, layers=image.layers[index : index + 1]) for image in (theirs, ours))
        if [layer.digest for layer in left.layers] != [layer.digest for layer in right.layers]:
            fetch_layers(published.repository, published.remote, store, blobs[index : index + 1])
            if found := compare.first_difference(left, right):
                return replace(found, index=index)
    return compare.first_difference(replace(theirs, layers=()), replace(ours, layers=()))


def _compare_files(theirs: Image, ours: Image) -> LayerDifference | None:
    found = compare.differences(theirs, ours, compare.INSTALLER_METADATA)
    if not found:
        return None
    first = min(found, key=lambda difference: difference.path.endswith(".pyc"))
    if first.path != compare.CONFIGURATION:
        for index in reversed(range(len(theirs.layers))):
            if first.path in compare.listing(theirs.layers[index]):
                return LayerDifference(index, first)
    return LayerDifference(None, first)


def _with_steps(workspace: Workspace, store: Store, plan: Plan, image: Image) -> Image:
    connected = engine.connect()
    plan = replace(plan, repository="localhost/rlbake-verify")
    try:
        return dockerfile.add_steps(workspace, store, connected, plan, image)
    finally:
        connected.untag(plan.tag)


def verify(published: Published, workspace: Workspace, store: Store) -> Verification:
    remote = published.remote
    if published.stack.layer_format != str(LAYER_FORMAT):
        raise InputError(
            f"{remote.reference} has layer format {published.stack.layer_format}; "
            f"this rlbake writes {LAYER_FORMAT}, so it cannot make the same bytes.",
            "Verify it with the release of rlbake that its provenance names.",
        )
    lock = published.lock(store)
    plan = plan_from_labels(lock, remote.config["config"]["Labels"])
    builder = compile_image(lock, store, workspace.root)
    assembled = direct.assemble(plan, store, workspace=workspace.root, builder=builder)
    theirs, ours, written = as_image(remote, store), assembled.image, len(assembled.written)
    history = remote.config.get("history") or ()
    if not lock.steps and any(str(step.get("created_by")).startswith("rlbake: ") for step in history):
        return Verification(
            lock, theirs, ours, "layers", _compare_layers(published, theirs, ours, store), written
        )
    if lock.steps:
        ours = _with_steps(workspace, store, plan, ours)
    return Verification(lock, theirs, ours, "files", _compare_files(fetch(published, store), ours), written)
