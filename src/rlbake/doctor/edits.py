"""Finds installed files that were edited by hand, from RECORD and from the wheel that was released."""

import base64
import csv
import difflib
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from packaging.version import Version

from rlbake.base.errors import InputError, MachineError
from rlbake.doctor.live import Environment, Installed
from rlbake.doctor.names import CORE
from rlbake.packages.reader import pins
from rlbake.packages.reader.distribution import Distribution, UnreadableError
from rlbake.store import Store

# A larger file is hashed only if its size or its time has changed: gigabytes of kernels are not edited.
ALWAYS_HASHED = 8 << 20

Change = Literal["changed", "added", "removed"]
# For each path, its hash as RECORD writes it, and its size.
_Record = Mapping[str, tuple[str, str]]


@dataclass(frozen=True)
class Edit:
    package: str
    path: str
    change: Change
    diff: str = ""
    """Against the released file, as a unified diff."""
    no_diff: str = ""
    """Why there is no diff."""


def find(environment: Environment, store: Store) -> list[Edit]:
    records = {package: _record(_read(package.metadata / "RECORD")) for package in environment.packages}
    # Two packages can own one path, as OpenCV's builds do. A file that matches either is not edited.
    owners: dict[tuple[Path, str], list[tuple[str, str]]] = defaultdict(list)
    for package, record in records.items():
        for path, entry in record.items():
            owners[package.folder, path].append(entry)

    def examine(package: Installed) -> list[Edit]:
        if package is not environment.package(package.name) or (package.source and package.source.editable):
            return []
        record = records[package]
        edits = [*_against_record(package, record, owners), *_strays(package, record, owners)]
        # A wheel that was patched before it was installed has a RECORD that agrees with the patch.
        if not record or not (edits or package.name in CORE):
            return []
        original, why_not = _original(package, environment.python, store)
        if original is None:
            return [replace(edit, no_diff=why_not) for edit in edits]
        seen = {edit.path for edit in edits}
        edits += [edit for edit in _against_release(package, record, original) if edit.path not in seen]
        compared = (_with_diff(edit, package.folder, original) for edit in edits)
        return sorted((edit for edit in compared if edit.diff or edit.no_diff), key=lambda edit: edit.path)

    with ThreadPoolExecutor(4) as pool:
        return [edit for edits in pool.map(examine, environment.packages) for edit in edits]


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _record(data: bytes) -> _Record:
    try:
        rows = [row for row in csv.reader(data.decode(errors="replace").splitlines()) if len(row) == 3]
    except csv.Error:
        return {}
    # Scripts lie outside site-packages, and installers rewrite their first line.
    return {
        path: (digest, size)
        for path, digest, size in rows
        if not (path.startswith(("../", "/")) or "/../" in path or path.endswith(".pyc"))
        and not path.partition("/")[0].endswith((".dist-info", ".data"))
    }


def _against_record(
    package: Installed, record: _Record, owners: Mapping[tuple[Path, str], list[tuple[str, str]]]
) -> Iterator[Edit]:
    installed_at = (package.metadata / "RECORD").stat().st_mtime if record else 0
    for path, (digest, _) in record.items():
        file = package.folder / path
        if not digest:
            continue
        try:
            if not any(_matches(file, entry, installed_at) for entry in owners[package.folder, path]):
                yield Edit(package.name, path, "changed")
        except (FileNotFoundError, NotADirectoryError):
            yield Edit(package.name, path, "removed")
        except OSError:
            continue


def _matches(file: Path, entry: tuple[str, str], installed_at: float) -> bool:
    algorithm, _, expected = entry[0].partition("=")
    status = file.stat()
    if entry[1].isdigit() and int(entry[1]) != status.st_size:
        return False
    untouched = status.st_size > ALWAYS_HASHED and status.st_mtime <= installed_at
    if untouched or algorithm not in hashlib.algorithms_guaranteed or not file.is_file():
        return True
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, algorithm).digest()
    return expected.rstrip("=") in (base64.urlsafe_b64encode(digest).rstrip(b"=").decode(), digest.hex())


def _strays(package: Installed, record: _Record, owners: Mapping[tuple[Path, str], object]) -> Iterator[Edit]:
    """Python files inside the package's own folders that no package lists."""
    inits = [path.removesuffix("/__init__.py") for path in record if path.endswith("/__init__.py")]
    own = set(inits)
    for root in (folder for folder in inits if folder.rpartition("/")[0] not in own):
        for parent, folders, names in os.walk(package.folder / root):
            folders[:] = [name for name in folders if name.isidentifier() and name != "__pycache__"]
            for name in names:
                if name.endswith(".py"):
                    path = os.path.relpath(os.path.join(parent, name), package.folder)
                    if (package.folder, path) not in owners:
                        yield Edit(package.name, path, "added")


def _original(package: Installed, python: str, store: Store) -> tuple[Distribution | None, str]:
    if package.source and package.source.kind == "git":
        return None, "it was installed from git, so the index has no original"
    try:
        release = pins.find(pins.Pin(package.name, Version(package.version)), python, store)
        return pins.read(release, store), ""
    except InputError:
        return None, "the index does not have this version"
    except (MachineError, UnreadableError):
        return None, "the original could not be fetched"


def _against_release(package: Installed, record: _Record, original: Distribution) -> Iterator[Edit]:
    """Only an installation of the index's own wheel can be held to that wheel."""
    if package.installer == "conda" or package.source or "+" in package.version or not original.complete:
        return
    listing = next((path for path in original.sizes if path.endswith(".dist-info/RECORD")), None)
    try:
        released = _record(original.read(listing)) if listing else {}
    except (MachineError, UnreadableError):
        return
    for path in (path for path in original.python_files if path in released):
        if path not in record:
            yield Edit(package.name, path, "removed")
        elif record[path][0] != released[path][0]:
            yield Edit(package.name, path, "changed")
    yield from (
        Edit(package.name, path, "added")
        for path in record
        if path.endswith(".py") and path not in original.sizes
    )


def _with_diff(edit: Edit, folder: Path, original: Distribution) -> Edit:
    released, installed = edit.path in original.sizes, (folder / edit.path).is_file()
    if not released and edit.change != "added":
        return replace(edit, no_diff="the released package has no such file")
    try:
        old = original.read(edit.path).decode() if released else ""
        new = (folder / edit.path).read_bytes().decode() if installed else ""
    except (UnicodeDecodeError, UnreadableError):
        return replace(edit, no_diff="it is not a text file")
    except (MachineError, OSError):
        return replace(edit, no_diff="one of its two versions could not be read")
    if "\0" in old + new:
        return replace(edit, no_diff="it is not a text file")
    return replace(edit, diff=unified(edit.path, old if released else None, new if installed else None))


def unified(path: str, old: str | None, new: str | None) -> str:
    """A diff as git writes it. `None` is a file that is not there. Line ends are not a difference."""
    before, after = (
        re.findall(r"[^\n]*\n|[^\n]+", (text or "").replace("\r\n", "\n")) for text in (old, new)
    )
    names = "/dev/null" if old is None else f"a/{path}", "/dev/null" if new is None else f"b/{path}"
    rows = difflib.unified_diff(before, after, *names)
    body = "".join(row if row.endswith("\n") else f"{row}\n\\ No newline at end of file\n" for row in rows)
    header = f"diff --git a/{path} b/{path}\n"
    if old is None or new is None:
        return f"{header}{'new' if old is None else 'deleted'} file mode 100644\n{body}"
    return body and header + body
