"""The hash that ties a lock to the variant, patches and local folders that it came from."""

from collections.abc import Mapping

from rlbake.store import key_of
from rlbake.variant import Variant

# These steer the tool and never reach an image.
_NOT_INPUTS = {"format", "extends", "drop", "aliases", "accept"}


def inputs_hash(variant: Variant, patches: Mapping[str, str]) -> str:
    """Comments, layout and the order of requirements make no difference. `patches` is name to text."""
    stated = variant.model_dump(mode="json", exclude=_NOT_INPUTS, exclude_defaults=True)
    stated["requirements"] = sorted(variant.requirements)
    folders = {}
    for name in (*variant.sources, *variant.addons):
        if folder := variant.folder(name):
            from rlbake.lock.sources import folder_digest

            folders[name] = folder_digest(folder)
    return key_of(stated, dict(patches), folders)
