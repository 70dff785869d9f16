"""The JSON documents of the OCI distribution protocol, validated as they arrive."""

import hashlib
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
OCI_INDEX = "application/vnd.oci.image.index.v1+json"
OCI_CONFIG = "application/vnd.oci.image.config.v1+json"
DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
DOCKER_INDEX = "application/vnd.docker.distribution.manifest.list.v2+json"


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


class _Document(BaseModel):
    # Unknown fields are kept, since a referrers index is shared with other tools.
    model_config = ConfigDict(frozen=True, alias_generator=to_camel, populate_by_name=True, extra="allow")

    def encode(self) -> bytes:
        return self.model_dump_json(by_alias=True, exclude_none=True).encode()


class Platform(_Document):
    os: str = ""
    architecture: str = ""
    variant: str | None = None


class Descriptor(_Document):
    media_type: str
    # The pattern also keeps a digest safe to use in a path or an address.
    digest: Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
    size: Annotated[int, Field(ge=0)]
    artifact_type: str | None = None
    annotations: dict[str, str] | None = None
    platform: Platform | None = None

    @classmethod
    def of(cls, media_type: str, content: bytes) -> Self:
        return cls(media_type=media_type, digest=digest_of(content), size=len(content))

    @property
    def sha256(self) -> str:
        return self.digest.removeprefix("sha256:")


class Manifest(_Document):
    schema_version: int = 2
    media_type: str = OCI_MANIFEST
    artifact_type: str | None = None
    config: Descriptor
    layers: tuple[Descriptor, ...]
    subject: Descriptor | None = None
    annotations: dict[str, str] | None = None


class Index(_Document):
    schema_version: int = 2
    media_type: str = OCI_INDEX
    # Some registries write null for an empty list.
    manifests: tuple[Descriptor, ...] | None
