"""Turns `name==version` into the file that would be installed, and opens it."""

import contextlib
import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

from packaging import tags
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import (
    InvalidSdistFilename,
    InvalidWheelFilename,
    canonicalize_name,
    parse_sdist_filename,
    parse_wheel_filename,
)
from packaging.version import InvalidVersion, Version

from rlbake.base.errors import InputError
from rlbake.base.files import sha256_of
from rlbake.model.platform import PLATFORM
from rlbake.net import http
from rlbake.net.fetch import download
from rlbake.net.index import Index, IndexFile, local_path
from rlbake.packages.reader import source_tree, wheel
from rlbake.packages.reader.distribution import Distribution
from rlbake.packages.reader.wheel_tags import wheel_rank
from rlbake.store import Store, key_of

_RECORD = "check-pin-1"
_OTHER_SYSTEMS = ("-macosx_", "-win_", "-win32.", "-musllinux_")


class NotOnIndexError(InputError):
    pass


@dataclass(frozen=True)
class Pin:
    name: str
    version: Version

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"


@dataclass(frozen=True)
class Release:
    pin: Pin
    file: IndexFile
    same_build: bool = True
    """False when the pin names a local build, such as +cu126, and the index has only the plain release."""


def parse(texts: list[str]) -> list[Pin]:
    pins: dict[str, Pin] = {}
    for text in texts:
        try:
            requirement = Requirement(text)
            (clause,) = requirement.specifier
            if clause.operator not in ("==", "==="):
                raise InvalidVersion(text)
            pin = Pin(canonicalize_name(requirement.name), Version(clause.version))
        except (InvalidRequirement, ValueError):
            raise InputError(
                f"'{text}' is not a pin.", "Name one exact version, as in --pin vllm==0.11.0."
            ) from None
        if pins.setdefault(pin.name, pin) != pin:
            raise InputError(f"{pin.name} is pinned twice: {pins[pin.name]} and {pin}.", "Keep one of them.")
    return sorted(pins.values(), key=str)


def releases(name: str, python: str) -> dict[Version, IndexFile]:
    """The best file of each release: a wheel for this Python, else one for another Python, else the sdist."""
    ranked: dict[Version, list[tuple[tuple[object, ...], IndexFile]]] = {}
    for file in Index.default().files(name):
        if any(system in file.filename for system in _OTHER_SYSTEMS):
            continue  # Most files are, and parsing all their names takes seconds.
        try:
            if file.filename.endswith(".whl"):
                _, version, build, offered = parse_wheel_filename(file.filename)
                rank = wheel_rank(file.filename, python)
                if rank is not None or any(map(_is_for_another_python, offered)):
                    fit = (1, 0) if rank is None else (2, -rank)
                    ranked.setdefault(version, []).append(((fit, build, file.filename), file))
            else:
                version = parse_sdist_filename(file.filename)[1]
                ranked.setdefault(version, []).append((((0, 0), (), file.filename), file))
        except (InvalidWheelFilename, InvalidSdistFilename, InvalidVersion):
            continue
    return {version: max(files, key=lambda entry: entry[0])[1] for version, files in ranked.items()}


def _is_for_another_python(tag: tags.Tag) -> bool:
    linux = tag.platform.startswith(("manylinux", "linux")) and tag.platform.endswith(PLATFORM.machine)
    return (linux or tag.platform == "any") and tag.interpreter.startswith(("py3", "cp3"))


def find(pin: Pin, python: str, store: Store) -> Release:
    """With no network, the answer from last time serves."""
    key = key_of(str(pin), python)
    try:
        files = releases(pin.name, python)
    except http.UnreachableError:
        if saved := store.record(_RECORD, key):
            return Release(pin, IndexFile(url="", **saved["file"]), saved["same_build"])
        raise
    file = files.get(pin.version) or files.get(Version(pin.version.public))
    if not files:
        raise NotOnIndexError(
            f"The index has no package called {pin.name}.",
            "Check the spelling. For code that is not on an index, use `rlbake check VARIANT --source DIR`.",
        )
    if file is None:
        earlier = sorted(version for version in files if version < pin.version)[-2:]
        later = sorted(version for version in files if version > pin.version)[:2]
        raise NotOnIndexError(
            f"The index has no {pin.name} {pin.version} for Linux {PLATFORM.name}.",
            f"The nearest releases are {', '.join(map(str, earlier + later))}. "
            "For a checkout, use `rlbake check VARIANT --source DIR`.",
        )
    release = dataclasses.replace(release_of(pin, file, store), same_build=pin.version in files)
    saved = {"filename": file.filename, "sha256": release.file.sha256, "size": file.size}
    with contextlib.suppress(OSError):  # A read-only cache still serves.
        store.remember(_RECORD, key, {"file": saved, "same_build": release.same_build})
    return release


def release_of(pin: Pin, file: IndexFile, store: Store) -> Release:
    """With the file's hash, which some indexes do not state."""
    if path := local_path(file.url):
        file = dataclasses.replace(file, sha256=sha256_of(path))
    elif file.sha256 is None:
        file = dataclasses.replace(file, sha256=download(store, file.url, None, size=file.size))
    return Release(pin, file)


def read(release: Release, store: Store, lazy: bool = False) -> Distribution:
    """If `lazy`, a file of a wheel on the index is fetched only when it is read."""
    name, version, file = release.pin.name, str(release.pin.version), release.file
    assert file.sha256
    path = local_path(file.url) or (store.path(file.sha256) if store.has(file.sha256) else None)

    def locate() -> str:
        return file.url or next(f.url for f in Index.default().files(name) if f.filename == file.filename)

    if not file.filename.endswith(".whl"):
        path = path or store.path(download(store, locate(), file.sha256, size=file.size))
        return source_tree.archived(name, version, path, file.sha256)
    if path:
        distribution = wheel.on_disk(name, version, path, file.sha256, store)
    else:
        distribution = wheel.on_index(name, version, store, file.sha256, file.size, locate, lazy)
    if not release.same_build:
        distribution.stream = None
    return distribution


def names(requirements: Iterable[str]) -> list[str]:
    return sorted({canonicalize_name(Requirement(text).name) for text in requirements})
