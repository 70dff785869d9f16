"""Reads Debian and conda packages as streams of files, with nothing unpacked to disk."""

import contextlib
import json
import re
import tarfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Literal, cast

import zstandard
from debian.arfile import ArError, ArFile

from rlbake.base.errors import InputError

_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zstandard.ZstdError, ArError, EOFError)


@dataclass(frozen=True)
class Entry:
    """One thing in a file system. `path` has no leading slash."""

    path: str
    kind: Literal["file", "directory", "symlink", "hardlink"] = "file"
    mode: int = 0o644
    data: bytes = b""
    target: str = ""

    @classmethod
    def text(cls, path: str, text: str, mode: int = 0o644) -> "Entry":
        return cls(path, mode=mode, data=text.encode())

    @classmethod
    def directory(cls, path: str, mode: int = 0o755) -> "Entry":
        return cls(path, "directory", mode)

    @classmethod
    def symlink(cls, path: str, target: str) -> "Entry":
        return cls(path, "symlink", 0o777, target=target)


def inside(name: str, archive: str) -> str:
    """A member's name as a clean relative path ("" for the root). One that would escape is refused."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    # In a layer, a name that starts with .wh. deletes a file of the layers below.
    if (
        name.startswith("/")
        or ".." in parts
        or "\0" in name
        or any(part.startswith(".wh.") for part in parts)
    ):
        raise InputError(
            f"{archive} holds {name!r}, which would land outside its folder.",
            "Do not use this file: pin another version, and tell its publisher.",
        )
    return "/".join(parts)


def _entries(stream: IO[bytes], name: str, archive: str) -> Iterator[Entry]:
    if name.endswith(".zst"):
        stream = zstandard.ZstdDecompressor().stream_reader(stream)
    links: set[str] = set()
    with tarfile.open(fileobj=stream, mode="r|*", bufsize=1 << 16, encoding="utf-8") as tar:
        for member in tar:
            path = inside(member.name, archive)
            if any(path[:end] in links for end, character in enumerate(path) if character == "/"):
                raise InputError(f"{archive} writes {path!r} through a link.", "Do not use this file.")
            if member.isdir() and path:
                yield Entry.directory(path, member.mode & 0o1777)
            elif member.issym():
                links.add(path)
                yield Entry.symlink(path, member.linkname)
            elif member.islnk():
                yield Entry(path, "hardlink", member.mode & 0o777, target=inside(member.linkname, archive))
            elif member.isfile() and (content := tar.extractfile(member)):
                # Without the set-id bits: every file will belong to root.
                yield Entry(path, mode=member.mode & 0o777, data=content.read())


@contextlib.contextmanager
def _reading(archive: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, StopIteration) as error:
        raise InputError(
            f"{archive} is not a sound package: {error or 'a part is missing'}", "Pin another version of it."
        ) from None


def deb_entries(path: Path, part: Literal["control", "data"], archive: str) -> Iterator[Entry]:
    with path.open("rb") as file, _reading(archive):
        member = next(member for member in ArFile(fileobj=file) if member.name.startswith(f"{part}.tar"))
        yield from _entries(cast(IO[bytes], member), member.name, archive)


@contextlib.contextmanager
def _conda_part(path: Path, part: str, archive: str) -> Iterator[Iterator[Entry]]:
    if archive.endswith(".conda"):
        with _reading(archive), zipfile.ZipFile(path) as package:
            name = next(name for name in package.namelist() if name.startswith(f"{part}-"))
            yield _entries(package.open(name), name, archive)
    else:
        with _reading(archive), path.open("rb") as file:
            yield _entries(file, archive, archive)


def _relocated(data: bytes, placeholder: bytes, prefix: bytes, binary: bool) -> bytes:
    if not binary:
        return data.replace(placeholder, prefix)
    # A C string keeps its length, so that nothing after it moves.
    strings = re.compile(re.escape(placeholder) + rb"[^\0]*")
    return strings.sub(lambda found: found[0].replace(placeholder, prefix).ljust(len(found[0]), b"\0"), data)


def conda_paths(path: Path, archive: str) -> dict[str, dict[str, Any]]:
    """What a conda package says of each of its files."""
    with _conda_part(path, "info", archive) as info:
        listing = next(json.loads(entry.data) for entry in info if entry.path == "info/paths.json")
    return {row["_path"]: row for row in listing["paths"]}


def conda_entries(path: Path, prefix: str, archive: str) -> Iterator[Entry]:
    """A conda package's files, relative to and relocated for `prefix`, as conda would install them."""
    facts = conda_paths(path, archive)
    with _conda_part(path, "pkg", archive) as entries:
        for entry in entries:
            if entry.path not in facts or entry.kind == "directory":
                continue
            if entry.path.startswith("site-packages/"):
                raise InputError(
                    f"{archive} is a Python package.", "Ask for it under 'requirements', not 'toolchain'."
                )
            if placeholder := facts[entry.path].get("prefix_placeholder"):
                binary = facts[entry.path].get("file_mode") == "binary"
                entry = replace(
                    entry, data=_relocated(entry.data, placeholder.encode(), prefix.encode(), binary)
                )
            yield (
                entry
                if entry.kind == "symlink"
                else replace(entry, mode=0o755 if entry.mode & 0o111 else 0o644)
            )
