"""The layer that turns one Debian system into another, such as the same system with its security fixes."""

import hashlib
import posixpath
from dataclasses import replace

from rlbake.base.progress import Advance
from rlbake.build.system_layer import write_system
from rlbake.build.tar_gzip import LayerWriter
from rlbake.model.lock import System
from rlbake.oci.layer_reader import WHITEOUT
from rlbake.packages.archives import Entry
from rlbake.store import Store


class _Listing:
    """Notes each entry of a system, with a hash in place of its data."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}

    def __contains__(self, path: str) -> bool:
        return path in self.entries

    def add(self, entry: Entry) -> None:
        if entry.path and entry.path not in self.entries:
            self.add(Entry.directory(posixpath.dirname(entry.path)))
            self.entries[entry.path] = replace(entry, data=hashlib.sha256(entry.data).digest())
            self.noted(entry)

    def noted(self, entry: Entry) -> None:
        pass


class _Changes(_Listing):
    """Also writes the entries that differ from those of the system below."""

    def __init__(self, writer: LayerWriter, below: _Listing) -> None:
        super().__init__()
        self.writer, self.below = writer, below

    def noted(self, entry: Entry) -> None:
        has_changed = self.entries[entry.path] != self.below.entries.get(entry.path)
        if entry.kind == "hardlink" and entry.target in self.writer:
            self.write(entry)  # Otherwise it would keep the old contents of its target.
        elif entry.kind == "hardlink" and has_changed:
            # A hard link cannot reach a file in another layer.
            self.write(Entry.symlink(entry.path, f"/{entry.target}"))
        elif has_changed:
            self.write(entry)

    def write(self, entry: Entry) -> None:
        parent = posixpath.dirname(entry.path)
        if parent not in self.writer:
            # The writer would make one up, and its mode would replace the real one.
            self.write(Entry.directory(parent, self.entries[parent].mode))
        self.writer.add(entry)

    def delete_what_has_gone(self) -> None:
        for path in sorted(self.below.entries.keys() - self.entries.keys()):
            parent, name = posixpath.split(path)
            if not parent or (parent in self and self.entries[parent].kind == "directory"):
                self.write(Entry(posixpath.join(parent, WHITEOUT + name)))


def write_changes(writer: LayerWriter, system: System, store: Store, advance: Advance) -> None:
    assert system.below is not None
    write_system(below := _Listing(), system.below, store, lambda size: None)
    write_system(changes := _Changes(writer, below), system, store, advance)
    changes.delete_what_has_gone()
