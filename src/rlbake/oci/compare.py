"""Compares two images, in one pass over each layer and with nothing unpacked to disk."""

import hashlib
import json
import os
import posixpath
import tarfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from fnmatch import fnmatchcase
from typing import IO, Any, cast

from rlbake.base.errors import MachineError
from rlbake.oci.image import Image, Layer
from rlbake.oci.layer_reader import OPAQUE, UNREADABLE, WHITEOUT, uncompressed

# Each installer's account of its own work: all that the two builders' images may differ in.
INSTALLER_METADATA = tuple(
    f"/opt/venv/lib/python3.*/site-packages/*.dist-info/{name}"
    for name in ("INSTALLER", "RECORD", "REQUESTED", "uv_cache.json")
)
CONFIGURATION = "configuration"
ABSENT = "absent"
_KINDS = {
    tarfile.DIRTYPE: "folder",
    tarfile.SYMTYPE: "symbolic link",
    tarfile.LNKTYPE: "hard link",
    tarfile.CHRTYPE: "character device",
    tarfile.BLKTYPE: "block device",
    tarfile.FIFOTYPE: "pipe",
}


@dataclass(frozen=True)
class Difference:
    path: str
    """An absolute path, or "configuration"."""
    what: str
    """presence, kind, contents, link, mode, owner, attributes or time; or a key of the configuration."""
    left: str
    right: str

    def __str__(self) -> str:
        return f"{self.path}: {self.what} differs: {self.left} against {self.right}"


@dataclass(frozen=True)
class LayerDifference:
    index: int | None
    """Counted from 0. None if all layers agree, and only the configuration differs."""
    difference: Difference


@dataclass(frozen=True, slots=True)
class Entry:
    """What is compared of a path, most telling first."""

    kind: str
    contents: str = ""
    link: str = ""
    mode: str = "0755"
    owner: str = "0:0"
    attributes: str = ""
    time: str = ""


Listing = dict[str, Entry]


def _absolute(name: str) -> str:
    return posixpath.normpath("/" + name.lstrip("/"))


def _entry(archive: tarfile.TarFile, member: tarfile.TarInfo) -> Entry:
    contents = ""
    if member.isfile():
        reader, hasher = cast(IO[bytes], archive.extractfile(member)), hashlib.sha256()
        while chunk := reader.read(1 << 18):
            hasher.update(chunk)
        contents = f"{member.size} bytes with SHA-256 {hasher.hexdigest()}"
    attributes = sorted(item for item in member.pax_headers.items() if item[0].startswith("SCHILY.xattr."))
    return Entry(
        kind=_KINDS.get(member.type, "file"),
        contents=contents,
        link=_absolute(member.linkname) if member.islnk() else member.linkname,
        # The kernel ignores the mode of a symbolic link.
        mode="0777" if member.issym() else f"{member.mode & 0o7777:04o}",
        owner=f"{member.uid}:{member.gid}",
        attributes=str(attributes or ""),
        time=str(member.mtime),
    )


def listing(layer: Layer) -> Listing:
    """Every member of the layer, in order."""
    try:
        with uncompressed(layer) as stream, tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as tar:
            return {_absolute(member.name): _entry(tar, member) for member in tar}
    except UNREADABLE as error:
        message = f"The layer {layer.path} cannot be read: {error}"
        raise MachineError(message, "Delete it, and try again.") from error


def _drop_below(tree: Listing, folder: str) -> None:
    prefix = folder.rstrip("/") + "/"
    for path in [path for path in tree if path.startswith(prefix)]:
        del tree[path]


def _stacked(layers: Iterable[Listing]) -> Listing:
    tree: Listing = {}
    for layer in layers:
        added: Listing = {}
        for path, entry in layer.items():
            folder, name = posixpath.split(path)
            if name == OPAQUE:
                _drop_below(tree, folder)
            elif name.startswith(WHITEOUT):
                gone = posixpath.join(folder, name.removeprefix(WHITEOUT))
                if tree.pop(gone, entry).kind == "folder":
                    _drop_below(tree, gone)
            else:
                added[path] = entry
        for path, entry in added.items():
            if entry.kind != "folder" and tree.get(path, entry).kind == "folder":
                _drop_below(tree, path)
            # Whether two equal files share an inode is not something that a program relies on.
            tree[path] = tree.get(entry.link, entry) if entry.kind == "hard link" else replace(entry, time="")
            while (path := posixpath.dirname(path)) not in tree:
                tree[path] = Entry("folder")
    tree.pop("/", None)
    return tree


def file_system(image: Image) -> Listing:
    """What a container of the image sees, less the times."""
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        return _stacked(pool.map(listing, image.layers))


def _path_difference(path: str, left: Entry | None, right: Entry | None) -> Difference | None:
    if left is None or right is None:
        return Difference(path, "presence", left.kind if left else ABSENT, right.kind if right else ABSENT)
    for field in fields(Entry):
        if (ours := getattr(left, field.name)) != (theirs := getattr(right, field.name)):
            return Difference(path, field.name, ours, theirs)
    return None


def _tree_differences(left: Listing, right: Listing) -> Iterator[Difference]:
    for path in sorted(left.keys() | right.keys()):
        if difference := _path_difference(path, left.get(path), right.get(path)):
            yield difference


def _settings(image: Image) -> dict[str, Any]:
    """What the configuration makes an engine do. Engines write an unset key as absent, null or empty."""
    document = json.loads(image.config)
    settings = {key: document.get(key) for key in ("architecture", "os")} | (document.get("config") or {})
    settings.pop("ArgsEscaped", None)  # BuildKit sets it with any CMD, and only Windows reads it.
    variables = dict(entry.partition("=")[::2] for entry in settings.pop("Env", None) or ())
    labels = settings.pop("Labels", None) or {}
    return (
        {key: value for key, value in settings.items() if value}
        | {f"Env {name}": value for name, value in variables.items()}
        | {f"Label {name}": value for name, value in labels.items()}
    )


def _setting_differences(left: Mapping[str, Any], right: Mapping[str, Any]) -> Iterator[Difference]:
    for key in sorted(left.keys() | right.keys()):
        if left.get(key) != right.get(key):
            ours, theirs = (json.dumps(side[key]) if key in side else ABSENT for side in (left, right))
            yield Difference(CONFIGURATION, key, ours, theirs)


def differences(left: Image, right: Image, exempt: Sequence[str] = ()) -> list[Difference]:
    """All that a container could tell apart, however the layers are cut: times and history aside.

    Paths that match a glob in `exempt` are passed over.
    """
    ours, theirs = file_system(left), file_system(right)
    found = [
        difference
        for difference in _tree_differences(ours, theirs)
        if not any(fnmatchcase(difference.path, pattern) for pattern in exempt)
    ]
    return [*found, *_setting_differences(_settings(left), _settings(right))]


def _layer_difference(left: Layer | None, right: Layer | None) -> Difference:
    found = list(_tree_differences(listing(left) if left else {}, listing(right) if right else {}))
    # A changed file drags along the RECORD that lists it and the bytecode made from it.
    derived = ("/RECORD", ".pyc")
    found.sort(key=lambda it: (it.what == "time", "folder" in (it.left, it.right), it.path.endswith(derived)))
    if found:
        return found[0]
    return Difference("/", "archive", left.digest if left else ABSENT, right.digest if right else ABSENT)


def first_difference(left: Image, right: Image) -> LayerDifference | None:
    """Where two images that should be one first part, or None if they are the same image.

    A layer with the same digest on both sides is not read, so its file need not be there.
    """
    for index in range(max(len(left.layers), len(right.layers))):
        ours, theirs = (image.layers[index] if index < len(image.layers) else None for image in (left, right))
        if ours is None or theirs is None:
            return LayerDifference(index, _layer_difference(ours, theirs))
        # The diff id is only the configuration's claim, so other bytes are read even if it agrees.
        if ours.digest != theirs.digest:
            difference = _layer_difference(ours, theirs)
            if difference.what != "archive" or ours.diff_id != theirs.diff_id:
                return LayerDifference(index, difference)
    if left.config == right.config:
        return None
    whole = Difference(CONFIGURATION, "digest", left.config_digest, right.config_digest)
    return LayerDifference(None, next(_setting_differences(_settings(left), _settings(right)), whole))
