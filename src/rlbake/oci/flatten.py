"""Streams an image's file system as one tar, in a single pass over its layers and with nothing on disk.

The layers are read from the top down, so the first member with a given path is the one that a container sees.
"""

import copy
import posixpath
import tarfile
from collections.abc import Callable, Iterator, Mapping
from typing import IO

from rlbake.base.errors import MachineError
from rlbake.oci.image import Image, Layer
from rlbake.oci.layer_reader import OPAQUE, UNREADABLE, WHITEOUT, members

_CHUNK = 1 << 20


def _path(name: str) -> str:
    return posixpath.normpath("/" + name.lstrip("/"))[1:]


def _parents(path: str) -> Iterator[str]:
    """Nearest first. The last is the root, whose path is empty."""
    while path:
        path = path.rpartition("/")[0]
        yield path


def _header(member: tarfile.TarInfo, path: str) -> bytes:
    member = copy.copy(member)
    member.name, member.pax_headers, member.uname, member.gname = path, {}, "", ""
    member.mtime = int(member.mtime)
    if member.isreg():
        member.type = tarfile.REGTYPE
    return member.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")


def _copy(member: tarfile.TarInfo, path: str, contents: IO[bytes]) -> Iterator[bytes]:
    yield _header(member, path)
    left = member.size if member.isreg() else 0
    padding = bytes(-left % tarfile.BLOCKSIZE)
    while left:
        if not (chunk := contents.read(min(left, _CHUNK))):
            raise EOFError(f"it ends inside {path}")
        left -= len(chunk)
        yield chunk
    yield padding


class _Tree:
    """What the layers read so far have settled."""

    def __init__(self) -> None:
        self.taken: set[str] = {""}
        """Paths that are written or deleted."""
        self.closed: set[str] = set()
        """Paths below which lower layers add nothing."""
        self.implied: set[str] = set()
        """Directories that hold something, and that no member has described yet."""

    def shows(self, path: str, member: tarfile.TarInfo) -> bool:
        if path in self.taken or (path in self.implied and not member.isdir()):
            return False
        return self.closed.isdisjoint(_parents(path))

    def take(self, path: str) -> None:
        self.taken.add(path)
        self.implied.discard(path)
        self.implied.update(parent for parent in _parents(path) if parent not in self.taken)

    def add_layer(self, layer: Layer) -> Iterator[bytes]:
        deleted, closed = set(), set()  # These hide what lower layers have, and nothing of this one.
        written: dict[str, str] = {}  # For hard links: the path under which each file's contents went out.
        for member, contents in members(layer):
            path = _path(member.name)
            folder, name = posixpath.split(path)
            if name == OPAQUE:
                closed.add(folder)
                continue
            if name.startswith(WHITEOUT):
                deleted.add(posixpath.join(folder, name.removeprefix(WHITEOUT)))
                continue
            if not member.isdir():
                closed.add(path)
            # Only root could unpack a device, and every runtime brings its own /dev.
            if member.ischr() or member.isblk() or not self.shows(path, member):
                continue
            self.take(path)
            if member.islnk() and (target := _path(member.linkname)) not in written:
                yield from _hidden_file(layer, target, path)
                written[target] = path
            elif member.islnk():
                member.linkname = written[target]
                yield _header(member, path)
            else:
                yield from _copy(member, path, contents)
            written[path] = path
        self.taken |= deleted - self.implied
        self.closed |= closed | deleted


def _hidden_file(layer: Layer, hidden: str, path: str) -> Iterator[bytes]:
    """A file that a higher layer replaces, but that lives on through a hard link. It takes a second read."""
    for member, contents in members(layer):
        if _path(member.name) == hidden:
            yield from _copy(member, path, contents)
            return
    raise tarfile.ReadError(f"{path} is a hard link to {hidden}, which is not in the layer")


def flatten(
    image: Image,
    files: Mapping[str, str],
    directories: Mapping[str, int],
    mtime: int,
    advance: Callable[[int], None],
) -> Iterator[bytes]:
    """The tar. `files` go on top of the image. `directories` (path: mode) are added if it lacks them."""

    def made(kind: bytes, mode: int, size: int = 0) -> tarfile.TarInfo:
        member = tarfile.TarInfo()
        member.type, member.mode, member.size, member.mtime = kind, mode, size, mtime
        return member

    tree = _Tree()
    for path, text in files.items():
        data = text.encode()
        tree.take(path)
        tree.closed.add(path)
        yield _header(made(tarfile.REGTYPE, 0o755 if text.startswith("#!") else 0o644, len(data)), path)
        yield data + bytes(-len(data) % tarfile.BLOCKSIZE)
    for layer in reversed(image.layers):
        try:
            yield from tree.add_layer(layer)
        except UNREADABLE as error:
            message = f"The layer {layer.path} cannot be read: {error}"
            raise MachineError(message, "Delete it, and try again.") from error
        advance(layer.size)
    for path, mode in directories.items():
        if tree.shows(path, directory := made(tarfile.DIRTYPE, mode)):
            tree.take(path)
            yield _header(directory, path)
    for path in sorted(tree.implied):
        yield _header(made(tarfile.DIRTYPE, 0o755), path)
    yield bytes(2 * tarfile.BLOCKSIZE)
