"""What an image says of itself in its labels, which its digest covers."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from rlbake.base.errors import InputError
from rlbake.model.variant import NAME
from rlbake.oci.reference import DIGEST, TAG


@dataclass(frozen=True)
class Stack:
    variant: str
    tag: str
    """The moving tag."""
    lock: str
    """The digest of the lock inside."""
    layer_format: str
    versions: dict[str, str]
    driver_floor: int | None
    gpus: tuple[str, ...]
    addons: tuple[str, ...]
    without: tuple[str, ...]
    fallback: tuple[str, ...] = ()

    @classmethod
    def from_labels(cls, labels: Mapping[str, str], image: str) -> "Stack":
        def label(name: str) -> str:
            return str(labels.get(f"dev.rlbake.{name}", ""))

        def words(name: str) -> tuple[str, ...]:
            return tuple(re.findall(r"[\w.+!=-]+", label(name), re.ASCII))

        tag, floor = str(labels.get("org.opencontainers.image.version", "")), label("driver-floor")
        # These three become paths and lines of scripts.
        if not (NAME.fullmatch(label("variant")) and TAG.fullmatch(tag) and DIGEST.fullmatch(label("lock"))):
            raise InputError(f"{image} does not have rlbake's labels.", "Name an image that rlbake built.")
        return cls(
            variant=label("variant"),
            tag=tag,
            lock=label("lock"),
            layer_format=label("layer-format"),
            versions=dict(pair.partition("=")[::2] for pair in words("versions")),
            driver_floor=int(floor) if floor.isdecimal() else None,
            gpus=words("gpus"),
            addons=words("addons"),
            without=words("without"),
            fallback=words("fallback"),
        )

    @classmethod
    def from_config(cls, config: Mapping[str, Any], image: str) -> "Stack":
        return cls.from_labels((config.get("config") or {}).get("Labels") or {}, image)

    def fixed_tag(self, config_digest: str) -> str:
        return f"{self.tag}-{config_digest.removeprefix('sha256:')[:12]}"

    @property
    def cache_name(self) -> str:
        """Images with one name can share what their JIT compilers made."""
        names = ("python", "cuda", "torch", "vllm", "sglang")
        return "-".join(f"{name}{self.versions[name]}" for name in names if name in self.versions)


def spell_addons(names: Iterable[str], fallback: Collection[str]) -> str:
    return ", ".join(f"{name} (its fallback)" if name in fallback else name for name in names)


def spell_versions(versions: Mapping[str, str]) -> str:
    names = {"python": "Python", "cuda": "CUDA", "vllm": "vLLM", "sglang": "SGLang"}
    return ", ".join(f"{names.get(name, name)} {version}" for name, version in versions.items())
