"""Carry a variant's locked files to a machine with no network, as one tar file.

    rlbake-cache.json   the format, the variant, and each file's name and size under its hash
    blobs/SHA256        one for each file

It holds files named by their hashes and nothing made from them, so an import takes nothing on trust.
"""

import contextlib
import hashlib
import io
import tarfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, BinaryIO, Literal, cast

from pydantic import BaseModel, NonNegativeInt

from rlbake.base import formats, progress
from rlbake.base.errors import InputError, MachineError
from rlbake.base.files import replacing
from rlbake.build import direct, image_file
from rlbake.cache import contents
from rlbake.model.lock import Lock, Sha256, with_build_requirements
from rlbake.model.plan import make_plan
from rlbake.net import http
from rlbake.net.fetch import fetch
from rlbake.packages.inputs import gather
from rlbake.store import Store

LISTING = "rlbake-cache.json"
_CHUNK = 1 << 20
_LARGEST_LISTING = 64 << 20
_AGAIN = "Copy it again, or make a new one with `rlbake cache export`. The files that were sound are kept."


class Listed(BaseModel):
    name: str
    size: NonNegativeInt


class Listing(BaseModel):
    format: Literal[1]
    variant: str
    files: dict[Sha256, Listed]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files.values())


@dataclass(frozen=True)
class Imported:
    listing: Listing
    new: int


class _Metered(io.RawIOBase):
    def __init__(self, file: BinaryIO, advance: progress.Advance) -> None:
        self._file, self._advance = file, advance
        self.digest = hashlib.sha256()

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(size)
        self.digest.update(data)
        self._advance(len(data))
        return data


def export(
    store: Store,
    lock: Lock,
    target: Path,
    *,
    workspace: Path,
    without: Collection[str] = (),
    from_source: Collection[str] = (),
) -> Listing:
    """Fetch all that a build with these choices reads, and write it to `target`, whole or not at all."""
    if target.exists() and not target.is_file():
        raise InputError(f"{target} is not a regular file.", "Name the file to write, such as files.tar.")
    names = _bring_in(store, lock, workspace, without, from_source)
    sized = {key: Listed(name=names[key], size=store.path(key).stat().st_size) for key in sorted(names)}
    listing = Listing(format=1, variant=lock.variant, files=sized)

    def entry(name: str, size: int) -> tarfile.TarInfo:
        info = tarfile.TarInfo(name)
        info.size = size
        return info

    with (
        replacing(target) as out,
        progress.meter("Exporting", listing.size) as advance,
        tarfile.TarFile(fileobj=out, mode="w", copybufsize=_CHUNK) as archive,
    ):
        text = listing.model_dump_json(indent=1).encode()
        archive.addfile(entry(LISTING, len(text)), io.BytesIO(text))
        for sha256, listed in listing.files.items():
            with store.path(sha256).open("rb") as file:
                source = _Metered(file, advance)
                archive.addfile(entry(f"blobs/{sha256}", listed.size), cast(BinaryIO, source))
            # Damage is cheaper to find here than on the far side of the firewall.
            if source.digest.hexdigest() != sha256 and not store.has(sha256, rehash=True):
                raise MachineError(
                    f"The cache's copy of {listed.name} was damaged, and has been removed.",
                    "Export again: that fetches it anew.",
                )
    return listing


def _bring_in(
    store: Store, lock: Lock, workspace: Path, without: Collection[str], from_source: Collection[str]
) -> dict[str, str]:
    """Make sure that the store has the files, and name each hash."""
    plan = make_plan(lock, without, from_source)
    carried = []
    # First, since theirs are the hosts most likely to be out of reach.
    for addon in plan.addons:
        form = addon.forms()[plan.routes[addon.name]]
        try:
            gather(store, with_build_requirements((form,)), workspace)
        except (http.UnreachableError, http.RefusedError) as error:
            if form is not addon.prebuilt or addon.fallback is None:
                choices = f"Or export `--without {addon.name}`, or `--from-source {addon.name}`."
                raise MachineError(error.message, f"{error.hint} {choices}") from None
            progress.say(f"{error.message}\nExporting the fallback of {addon.name}.")
            form = addon.fallback.package
            gather(store, [form], workspace)
        carried.append(form)
        if addon.fallback and form is addon.prebuilt:
            # `build --fallback` and `--record` need it, and it is small.
            gather(store, [addon.fallback.package], workspace)
            carried.append(addon.fallback.package)
    addons = tuple(carried)
    files = (*lock.files(), *image_file.TOOLS)
    fetch(store, files, lock.system.date if lock.system else None)
    gather(store, with_build_requirements(lock.packages), workspace)
    direct.base_image(plan, store)
    names = dict.fromkeys(contents.base_image_blobs(store, lock), "a part of the base image")
    return names | {file.sha256: file.filename for file in (*files, *with_build_requirements(addons))}


def import_(store: Store, source: Path) -> Imported:
    """Add an export's files to the store. Each is judged by its hash, and goes where its hash says."""
    with _reading(source) as archive:
        listing = _listing(archive, source)
        lacking = {sha256 for sha256 in listing.files if not store.has(sha256)}
        new = len(lacking)
        size = sum(listing.files[sha256].size for sha256 in lacking)
        store.require_room(size, f"import {source}")
        with progress.meter("Importing", size) as advance:
            while member := archive.next():
                sha256 = member.name.removeprefix("blobs/")
                listed = listing.files.get(sha256)
                if not (listed and member.isreg() and member.size == listed.size):
                    raise InputError(
                        f"{source} holds {member.name!r}, which is not a file that it lists.", _AGAIN
                    )
                if sha256 in lacking and _add(store, sha256, archive.extractfile(member), advance):
                    lacking.remove(sha256)
    if lacking:
        names = sorted(listing.files[sha256].name for sha256 in lacking)
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        raise InputError(
            f"In {source}, {', '.join(names[:3])}{more}: missing, or with the wrong hash.", _AGAIN
        )
    return Imported(listing, new)


@contextlib.contextmanager
def _reading(source: Path) -> Iterator[tarfile.TarFile]:
    if not source.exists():
        raise InputError(f"{source} does not exist.", "Name a file that `rlbake cache export` wrote.")
    try:
        with tarfile.open(source, "r|*", bufsize=_CHUNK) as archive:
            yield archive
    except tarfile.TarError as error:
        raise InputError(f"{source} is cut short, or is not a tar file: {error}.", _AGAIN) from None


def _listing(archive: tarfile.TarFile, source: Path) -> Listing:
    first = archive.next()
    fits = first and first.name == LISTING and first.isreg() and first.size < _LARGEST_LISTING
    stream = archive.extractfile(first) if first and fits else None
    hint = "Name a file that `rlbake cache export` wrote."
    kind = f"an export, which starts with a valid {LISTING}"
    return formats.load(Listing, stream.read() if stream else b"", str(source), kind=kind, hint=hint)


def _add(store: Store, sha256: str, stream: IO[bytes] | None, advance: progress.Advance) -> bool:
    digest = hashlib.sha256()
    with store.scratch() as folder:
        with (folder / "blob").open("wb") as out:
            while stream and (chunk := stream.read(_CHUNK)):
                digest.update(chunk)
                out.write(chunk)
                advance(len(chunk))
        if digest.hexdigest() == sha256:
            store.add(folder / "blob", sha256)
    return digest.hexdigest() == sha256
