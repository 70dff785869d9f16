"""Attaches files to an image as OCI referrers, and reads them back."""

from dataclasses import dataclass

from rlbake.base.errors import InputError, MachineError
from rlbake.base.progress import say
from rlbake.oci.model import OCI_CONFIG, OCI_MANIFEST, Descriptor, Manifest
from rlbake.oci.registry import Repository
from rlbake.oci.registry.blobs import upload
from rlbake.publish.record import Release

SBOM = "application/vnd.cyclonedx+json"
PROVENANCE = "application/vnd.in-toto+json"
CHECK = "application/vnd.rlbake.check.v1+json"
SMOKE = "application/vnd.rlbake.smoke.v1+json"
RELEASE = "application/vnd.rlbake.release.v1+json"

_EMPTY = b"{}"
_EMPTY_CONFIG = "application/vnd.oci.empty.v1+json"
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
    blob = Descriptor.of(attachment.artifact_type, attachment.content)
    config = Descriptor.of(_EMPTY_CONFIG, _EMPTY)
    for descriptor, content in ((config, _EMPTY), (blob, attachment.content)):
        if not repository.has(descriptor, repository.push_scope):
            upload(repository, descriptor, content)
    title = {_TITLE: attachment.name}
    manifest = Manifest(
        artifact_type=attachment.artifact_type,
        config=config,
        layers=(blob.model_copy(update={"annotations": title}),),
        subject=subject,
        annotations=title,
    )
    try:
        return repository.put_referrer(manifest)
    except MachineError as error:
        if _EMPTY_CONFIG not in error.message:
            raise
    # Aliyun's registry refuses that type of configuration by name, and takes an image's.
    as_image = Descriptor.of(OCI_CONFIG, _EMPTY)
    return repository.put_referrer(manifest.model_copy(update={"config": as_image}))


def _release_files(repository: Repository, entry: Descriptor) -> list[Descriptor]:
    # Harbor from before 2024 lists the configuration's type in place of the artifact's.
    if entry.artifact_type not in (RELEASE, _EMPTY_CONFIG, OCI_CONFIG, None):
        return []
    stored = repository.manifest(entry.digest)
    if stored is None or stored[0].media_type != OCI_MANIFEST:
        return []
    return [layer for layer in repository.parse(Manifest, stored[1]).layers if layer.media_type == RELEASE]


def releases(repository: Repository, digest: str) -> list[AttachedRelease]:
    """The records of the image's publications, oldest first. There is none if rlbake did not publish it."""
    found = []
    for entry in repository.referrers(digest):
        for layer in _release_files(repository, entry):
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
