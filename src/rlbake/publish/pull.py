"""Says what a published image is and what it has passed, and brings it to this machine."""

import dataclasses
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlbake.base.errors import VerdictError
from rlbake.base.progress import human_size
from rlbake.engine import Engine
from rlbake.oci.image import Image, write_layout
from rlbake.oci.registry.blobs import as_image, fetch_layers
from rlbake.publish import evidence
from rlbake.publish.labels import spell_addons, spell_versions
from rlbake.publish.locate import Published
from rlbake.publish.record import Release, combined
from rlbake.publish.signing import Cosign
from rlbake.store import Store


@dataclass(frozen=True)
class Summary:
    published: Published
    release: Release | None
    verified_by: str | None

    @property
    def tags(self) -> tuple[str, str]:
        """The moving and the fixed tag, in full."""
        reference, stack = self.published.remote.reference, self.published.stack
        fixed = stack.fixed_tag(self.published.config_digest)
        return str(reference.tagged(stack.tag)), str(reference.tagged(fixed))

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self.published.remote.manifest.layers)

    def to_json(self) -> dict[str, Any]:
        remote, (tag, fixed_tag) = self.published.remote, self.tags
        return dataclasses.asdict(self.published.stack) | {
            "digest": remote.digest,
            "config_digest": self.published.config_digest,
            "reference": str(remote.reference),
            "tag": tag,
            "fixed_tag": fixed_tag,
            "size": self.size,
            "release": self.release.model_dump(mode="json") if self.release else None,
            "signature_verified": self.verified_by is not None,
        }

    def __str__(self) -> str:
        stack = self.published.stack
        rows = [
            ("Digest", self.published.remote.digest),
            ("Versions", spell_versions(stack.versions)),
            ("Add-ons", spell_addons(stack.addons, stack.fallback)),
            ("Without", ", ".join(stack.without)),
            ("Driver", f"NVIDIA {stack.driver_floor} or later" if stack.driver_floor else "none needed"),
            ("Built for", f"compute capability {', '.join(stack.gpus)}" if stack.gpus else ""),
            ("Size", human_size(self.size)),
            *self._tested(),
            ("Signature", f"verified with {self.verified_by}" if self.verified_by else "not checked (--key)"),
        ]
        lines = (f"  {name:<10} {''.join(filter(str.isprintable, text))}" for name, text in rows if text)
        return "\n".join([self.tags[1], *lines])

    def _tested(self) -> list[tuple[str, str]]:
        if (release := self.release) is None:
            return [("Tested", "NOT KNOWN: it has no release record, so it did not come through the gate")]
        rows = [("Meant for", ", ".join(release.models)), ("Check", release.check)]
        rows += [("Smoke job", str(run)) for run in release.smoke] or [("Smoke job", "never run")]
        if self.published.stack.driver_floor and all(run.device != "cuda" for run in release.smoke):
            rows.append(("GPU", "never run on one"))
        if release.override:
            rows.append(("OVERRIDDEN", release.override.reason))
            rows += [("", f"despite: {objection}") for objection in release.override.objections]
        return rows


def summarise(published: Published, cosign: Cosign | None) -> Summary:
    """With `cosign`, the image must carry that key's signature, and only records that do are believed."""
    reference = published.remote.reference
    records = evidence.releases(published.repository, published.remote.digest)
    if cosign:
        if cause := cosign.objection(reference):
            raise VerdictError(
                f"{reference} has no valid signature by {cosign.key}. cosign says: {cause}",
                "Check that this is the publisher's public key. If it is, do not use the image.",
            )
        records = [record for record in records if not cosign.objection(reference.pinned(record.digest))]
        if not records:
            raise VerdictError(
                f"{reference} is signed, but has no release record that {cosign.key} signed.",
                "If it was copied from another registry, copy it with its referrers (`oras cp -r`).",
            )
    release = combined([record.release for record in records]) if records else None
    return Summary(published, release, cosign.key if cosign else None)


def fetch(published: Published, store: Store) -> Image:
    """The whole image in the store. Layers that any earlier pull or build left there are not downloaded."""
    remote = published.remote
    image = as_image(remote, store)
    fetch_layers(published.repository, remote, store, remote.manifest.layers)
    return image


def lay_out(summary: Summary, store: Store, folder: Path | None) -> Path:
    """Write the image as an OCI layout: by default among the cache's, where the last pull's is replaced."""
    image = fetch(summary.published, store)
    name = f"{summary.published.stack.variant}.pulled"
    with store.exclusive(f"layout-{name}"):
        if folder is None:
            shutil.rmtree(folder := store.directory("images") / name, ignore_errors=True)
        write_layout(image, folder, summary.tags[1])
    return folder


def load(summary: Summary, store: Store, engine: Engine) -> str:
    """Have the image in the engine, and remember it for `rlbake run`. Returns its fixed tag."""
    published, (moving, fixed) = summary.published, summary.tags
    if not (engine.inspect(fixed) and engine.identity(fixed) == published.config_digest):
        engine.load(fetch(published, store), [fixed])
    # A pull of an older digest leaves the moving tag as the registry has it.
    if published.by_moving_tag:
        engine.tag(fixed, moving)
    store.remember("pulled", published.stack.variant, {"image": fixed})
    return fixed


def last_pulled(variant: str, store: Store) -> str | None:
    record = store.record("pulled", variant)
    return str(record["image"]) if record else None
