"""Attaches files to an image as OCI referrers, and reads them back."""

from dataclasses import dataclass

from rlbake.base.errors import InputError
from rlbake.base.progress import say
from rlbake.oci.model import Descriptor, Manifest
from rlbake.oci.registry import Repository
from rlbake.oci.registry.blobs import upload
from rlbake.publish.record import Release

SBOM = "application/vnd.cyclonedx+json"
PROVENANCE = "application/vnd.in-toto+json"
CHECK = "application/vnd.rlbake.check.v1+json"
SMOKE = "application/vnd.rlbake.smoke.v1+json"
RELEASE = "application/vnd.rlbake.release.v1+json"

_EMPTY = b"{}"
_TITLE = "org.opencontainers.image.title"


@dataclass(frozen=True)
class Attachment:
    name: str
    """A file name."""
    artifact_type: str
    content: bytes


@dataclass(frozen=True)
class AttachedRelease:
    release: Release
    digest: str
    """Of the manifest that carries it, which is what gets signed."""


def attach(repository: Repository, subject: Descriptor, attachment: Attachment) -> Descriptor:
    """The manifest depends on nothing but its arguments, so attaching twice attaches once."""
    config = Descriptor.of("application/vnd.oci.empty.v1+json", _EMPTY)
    blob = Descriptor.of(attachment.artifact_type, attachment.content)
    for descriptor, content in ((config, _EMPTY), (blob, attachment.content)):
        if not repository.has(descriptor, repository.push_scope):
            upload(repository, descriptor, content)
    title = {_TITLE: attachment.name}
    layers = (blob.model_copy(update={"annotations": title}),)
    return repository.put_referrer(
        Manifest(
            artifact_type=attachment.artifact_type,
            config=config,
            layers=layers,
            subject=subject,
            annotations=title,
        )
    )


def releases(repository: Repository, digest: str) -> list[AttachedRelease]:
    """The records of the image's publications, oldest first. There is none if rlbake did not publish it."""
    found = []
    for entry in repository.referrers(digest):
        stored = repository.manifest(entry.digest) if entry.artifact_type == RELEASE else None
        for layer in repository.parse(Manifest, stored[1]).layers if stored else ():
            try:
                release = Release.loads(
                    repository.read(layer.digest), f"{repository.reference.name}@{digest}"
                )
            except InputError as error:
                # It cannot be detached, and so must not stand in the way of every later record.
                say(f"{error.message} {error.hint}")
                continue
            # The list of referrers is not covered by any digest, so a record must name its image itself.
            if release.digest == digest:
                found.append(AttachedRelease(release, entry.digest))
    return sorted(found, key=lambda attached: attached.release.published)


def read_evidence(repository: Repository, release: Release) -> dict[str, bytes]:
    """Every file that the record lists, verified against it."""
    return {name: repository.read(digest) for name, digest in release.evidence.items()}
