"""Where `rlbake run` keeps an image: in a container engine, or as a file in the cache."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from rlbake.build import image_file
from rlbake.build.last_built import LastBuilt
from rlbake.build.pipeline import Built
from rlbake.engine import Engine, Runtime
from rlbake.oci.model import digest_of
from rlbake.publish import pull
from rlbake.publish.labels import Stack
from rlbake.store import Store


@dataclass(frozen=True)
class Held:
    name: str
    """The image's fixed tag."""
    reference: str
    """What to start: that tag, or the path of a file."""
    stack: Stack
    env: Mapping[str, str]


class Holder(Protocol):
    def last_built(self, last: LastBuilt) -> Held | None: ...
    def last_pulled(self, variant: str) -> Held | None: ...
    def take(self, built: Built) -> Held: ...
    def pull(self, summary: pull.Summary) -> Held: ...


@dataclass(frozen=True)
class InEngine:
    engine: Engine
    store: Store

    def _find(self, tag: str) -> Held | None:
        found = self.engine.inspect(tag)
        return Held(tag, tag, Stack.from_labels(found.labels, tag), found.env) if found else None

    def _require(self, tag: str) -> Held:
        held = self._find(tag)
        assert held is not None
        return held

    def last_built(self, last: LastBuilt) -> Held | None:
        return self._find(last.fixed_tag)

    def last_pulled(self, variant: str) -> Held | None:
        tag = pull.last_pulled(variant, self.store)
        return self._find(tag) if tag else None

    def take(self, built: Built) -> Held:
        return self._require(built.fixed_tag)

    def pull(self, summary: pull.Summary) -> Held:
        return self._require(pull.load(summary, self.store, self.engine))


@dataclass(frozen=True)
class AsFile:
    runtime: Runtime
    store: Store

    def _find(self, tag: str, config: str, digest: str) -> Held | None:
        if not (path := image_file.cached(digest, self.runtime.file_kind, self.store)):
            return None
        document = json.loads(config)
        env = dict(entry.partition("=")[::2] for entry in document["config"].get("Env") or ())
        return Held(tag, str(path), Stack.from_config(document, tag), env)

    def last_built(self, last: LastBuilt) -> Held | None:
        return self._find(last.fixed_tag, last.config, digest_of(last.config.encode()))

    def last_pulled(self, variant: str) -> Held | None:
        record = self.store.record("pulled-file", variant)
        return self._find(**record) if record else None

    def take(self, built: Built) -> Held:
        image_file.in_cache(built.image, self.runtime.file_kind, self.store)
        held = self._find(built.fixed_tag, built.image.config.decode(), built.image.config_digest)
        assert held is not None
        return held

    def pull(self, summary: pull.Summary) -> Held:
        published, kind = summary.published, self.runtime.file_kind
        if not image_file.cached(published.config_digest, kind, self.store):
            image_file.in_cache(pull.fetch(published, self.store), kind, self.store)
        config = json.dumps(published.remote.config)
        record = {"tag": summary.tags[1], "config": config, "digest": published.config_digest}
        self.store.remember("pulled-file", published.stack.variant, record)
        held = self._find(**record)
        assert held is not None
        return held
