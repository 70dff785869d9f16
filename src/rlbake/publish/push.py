"""Sends a registry the layers of an image that it lacks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rlbake.base.cancellation import in_parallel
from rlbake.base.errors import MachineError
from rlbake.base.progress import meter
from rlbake.oci.image import Image
from rlbake.oci.model import Descriptor, Manifest
from rlbake.oci.registry import Repository
from rlbake.oci.registry.blobs import PARALLEL_TRANSFERS, upload

Action = Literal["present", "mounted", "uploaded"]


@dataclass(frozen=True)
class Transfer:
    digest: str
    size: int
    action: Action


def _readable(repository: Repository) -> bool:
    try:
        return bool(repository.tags())
    except MachineError:
        return False  # Some registries answer "denied" for a repository that does not exist.


def push(repository: Repository, image: Image, siblings: Sequence[Repository]) -> list[Transfer]:
    """Store the image under its digest, with no tag. A layer that a sibling has is linked, not sent."""
    manifest = Manifest.model_validate_json(image.manifest)
    paths: dict[str, Path] = {layer.digest: layer.path for layer in image.layers}
    blobs = list({blob.digest: blob for blob in manifest.layers}.values())

    # First and alone, so that a refused login costs one attempt and not one for each thread.
    if not repository.has(manifest.config, repository.push_scope):
        upload(repository, manifest.config, image.config)
    held = in_parallel(lambda blob: repository.has(blob, repository.push_scope), blobs, PARALLEL_TRANSFERS)
    # The largest first, so that the last to finish is a small one.
    missing = sorted(
        (blob for blob, there in zip(blobs, held, strict=True) if not there), key=lambda b: -b.size
    )

    actions: dict[str, Action] = {}
    if missing:
        readable = in_parallel(_readable, siblings, PARALLEL_TRANSFERS)
        sources = [sibling for sibling, usable in zip(siblings, readable, strict=True) if usable]
        total = sum(blob.size for blob in missing)
        with meter(f"Pushing {len(missing)} of {len(blobs)} layers", total) as advance:

            def send(blob: Descriptor) -> None:
                source = next((sibling for sibling in sources if sibling.has(blob)), None)
                actions[blob.digest] = upload(repository, blob, paths[blob.digest], source, advance)

            in_parallel(send, missing, PARALLEL_TRANSFERS)
    repository.put_manifest(image.digest, manifest.media_type, image.manifest)
    return [Transfer(blob.digest, blob.size, actions.get(blob.digest, "present")) for blob in blobs]
