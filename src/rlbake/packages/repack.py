"""Write a wheel again in one canonical form, with a RECORD that is true."""

import base64
import csv
import hashlib
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from rlbake.packages import zips

_RECORD = re.compile(r"[^/]+\.dist-info/RECORD")
_LIBRARY_FOLDER = re.compile(r"^[^/]+\.data/(purelib|platlib)/")


def installed_path(member: str) -> str:
    """Where under site-packages a member lands."""
    return _LIBRARY_FOLDER.sub("", member)


def members_under(wheel: Path, paths: Iterable[str]) -> list[str]:
    """The members that are installed at or below these paths."""
    prefixes = tuple(f"{path}/" for path in paths)
    with zipfile.ZipFile(wheel) as archive:
        return [name for name in archive.namelist() if f"{installed_path(name)}/".startswith(prefixes)]


def normalise(source: Path, target: Path) -> None:
    """Take the building host out of a wheel: its order, times, modes and compressor."""
    with zipfile.ZipFile(source) as wheel, target.open("wb") as out:
        record, infos = _contents(wheel)
        rows: list[list[str]] = []

        def inflate(info: zipfile.ZipInfo) -> Iterator[bytes]:
            digest = hashlib.sha256()
            with wheel.open(info) as stream:
                while chunk := stream.read(zips.CHUNK):
                    digest.update(chunk)
                    yield chunk
            rows.append(_row(info.filename, digest.digest(), info.file_size))

        def members() -> Iterator[zips.Member]:
            for name in _in_order(infos):
                info = infos[name]
                sizes = info.file_size, info.file_size
                yield zips.Member(
                    name, zips.is_executable(info), zipfile.ZIP_STORED, info.CRC, *sizes, inflate(info)
                )
            yield _record(record, rows)

        zips.write(out, members())


def replace(source: Path, target: Path, changes: Mapping[str, bytes | None]) -> None:
    """Give members new contents, or remove them (`None`). The others keep their compressed bytes."""
    with zipfile.ZipFile(source) as wheel, source.open("rb") as raw, target.open("wb") as out:
        record, infos = _contents(wheel)
        recorded = {row[0]: row for row in csv.reader(io.StringIO(wheel.read(record).decode())) if row}
        members, rows = [], []
        for name in _in_order({*infos, *changes}):
            if name not in changes:
                members.append(zips.copied(raw, infos[name]))
                rows.append(recorded.get(name) or _measure(wheel, infos[name]))
            elif (data := changes[name]) is not None:
                executable = name in infos and zips.is_executable(infos[name])
                members.append(zips.stored(name, data, executable=executable))
                rows.append(_row(name, hashlib.sha256(data).digest(), len(data)))
        zips.write(out, [*members, _record(record, rows)])


def _contents(wheel: zipfile.ZipFile) -> tuple[str, dict[str, zipfile.ZipInfo]]:
    """RECORD's name, and every other file but RECORD's signatures, which a new RECORD would make false."""
    infos = {info.filename: info for info in wheel.infolist() if not info.is_dir()}
    records = [name for name in infos if _RECORD.fullmatch(name)]
    if len(records) != 1:
        raise zipfile.BadZipFile(f"it holds {len(records)} RECORD files instead of one")
    for suffix in ("", ".jws", ".p7s"):
        infos.pop(records[0] + suffix, None)
    return records[0], infos


def _in_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (name.partition("/")[0].endswith(".dist-info"), name))


def _measure(wheel: zipfile.ZipFile, info: zipfile.ZipInfo) -> list[str]:
    digest = hashlib.sha256()
    with wheel.open(info) as stream:
        while chunk := stream.read(zips.CHUNK):
            digest.update(chunk)
    return _row(info.filename, digest.digest(), info.file_size)


def _row(name: str, digest: bytes, size: int) -> list[str]:
    return [name, "sha256=" + base64.urlsafe_b64encode(digest).rstrip(b"=").decode(), str(size)]


def _record(name: str, rows: list[list[str]]) -> zips.Member:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([*rows, [name, "", ""]])
    return zips.stored(name, text.getvalue().encode())
