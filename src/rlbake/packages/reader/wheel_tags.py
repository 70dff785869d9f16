"""Which wheels an image can install, and which of them it prefers."""

import functools

from packaging import tags
from packaging.utils import parse_wheel_filename

from rlbake.model.platform import PLATFORM

GLIBC_MINOR = 36  # Debian 12
_LEGACY_PLATFORMS = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


@functools.cache
def supported_tags(python_version: str) -> dict[tags.Tag, int]:
    """The wheel tags that the image can install, each with its rank: 0 is the best."""
    version = tuple(map(int, python_version.split(".")[:2]))
    platforms = []
    for minor in range(GLIBC_MINOR, 4, -1):
        platforms.append(f"manylinux_2_{minor}_{PLATFORM.machine}")
        if minor in _LEGACY_PLATFORMS:
            platforms.append(f"{_LEGACY_PLATFORMS[minor]}_{PLATFORM.machine}")
    platforms.append(f"linux_{PLATFORM.machine}")
    abi = f"cp{version[0]}{version[1]}"
    ordered = (*tags.cpython_tags(version, [abi], platforms), *tags.compatible_tags(version, abi, platforms))
    return {tag: rank for rank, tag in enumerate(dict.fromkeys(ordered))}


def wheel_rank(filename: str, python_version: str) -> int | None:
    """How well a wheel fits the image, or None if it does not."""
    ranks = supported_tags(python_version)
    return min((ranks[tag] for tag in parse_wheel_filename(filename)[3] if tag in ranks), default=None)
