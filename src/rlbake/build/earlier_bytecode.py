"""Takes bytecode from the layer that a new one replaces. Most files of a package outlive a release."""

import hashlib

from rlbake.build.inside.finish import cache_path
from rlbake.oci.image import Layer
from rlbake.oci.layer_reader import UNREADABLE, members

# With these, a file's bytecode is the same whatever else is in its batch. With 3.10 it is not, so an
# image's digest would depend on what the cache held.
_TAGS = ("cpython-312",)
# A layer is read some fifty times faster than source is compiled.
_WORTH_READING = 20

Known = dict[tuple[str, bytes], bytes]
"""Bytecode, by the `identity` of its source."""


def identity(path: str, source: bytes) -> tuple[str, bytes]:
    return path, hashlib.sha256(source).digest()


def read(layer: Layer | None, tag: str, source_size: int) -> Known:
    """Empty if the layer is damaged, or is mostly other files than the `source_size` bytes to compile."""
    if not (layer and tag in _TAGS and (layer.unpacked_size or 0) < source_size * _WORTH_READING):
        return {}
    sources, compiled = {}, {}
    try:
        for member, contents in members(layer):
            if member.name.endswith(".py"):
                sources[cache_path(member.name, tag)] = identity(member.name, contents.read(member.size))
            elif member.name.endswith(".pyc"):
                compiled[member.name] = contents.read(member.size)
    except (OSError, *UNREADABLE):
        return {}
    return {source: compiled[path] for path, source in sources.items() if path in compiled}
