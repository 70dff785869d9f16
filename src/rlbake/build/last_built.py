"""Remembers the image that a lock last gave, so that `rlbake run` can start it without a build.

One lock can give several images, and choosing among them means asking an add-on's host. `rlbake build` asks
every time. `run` takes the last answer.
"""

from collections.abc import Collection
from dataclasses import asdict, dataclass

from rlbake.model.digest import lock_digest
from rlbake.model.lock import Lock
from rlbake.model.plan import LAYER_FORMAT
from rlbake.store import Store, key_of

_KIND = "last-built"


@dataclass(frozen=True)
class LastBuilt:
    fixed_tag: str
    config: str
    """The image's configuration."""
    checked: bool
    """Whether the static check let it through."""


def _key(lock: Lock, without: Collection[str]) -> str:
    return key_of(LAYER_FORMAT, lock_digest(lock), sorted(set(without)))


def recall(store: Store, lock: Lock, without: Collection[str]) -> LastBuilt | None:
    record = store.record(_KIND, _key(lock, without))
    return LastBuilt(**record) if record else None


def remember(store: Store, lock: Lock, without: Collection[str], built: LastBuilt) -> None:
    earlier = recall(store, lock, without)
    if not (earlier and earlier.checked and earlier.config == built.config):
        store.remember(_KIND, _key(lock, without), asdict(built))
