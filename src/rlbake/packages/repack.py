"""Write a wheel again in one canonical form, with a RECORD that is true."""

import hashlib
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from rlbake.packages import zips
from rlbake.packages.wheel_file import RecordRow, WheelFile, record_row, record_text, site_path


def members_under(wheel: Path, paths: Iterable[str]) -> list[str]:
    """The members that are installed at or below these paths."""
    prefixes = tuple(f"{path}/" for path in paths)
    with WheelFile(wheel) as archive:
        return [name for name in archive.namelist() if f"{site_path(name) or name}/".startswith(prefixes)]


def normalise(source: Path, target: Path) -> None:
    """Take the building host out of a wheel: its order, times, modes and compressor."""
    with WheelFile(source) as wheel, target.open("wb") as out:
        record, infos = _contents(wheel)
        rows: list[RecordRow] = []

        def inflate(info: zipfile.ZipInfo) -> Iterator[bytes]:
            digest = hashlib.sha256()
            with wheel.open(info) as stream:
                while chunk := stream.read(zips.CHUNK):
                    digest.update(chunk)
                    yield chunk
            rows.append(record_row(info.filename, digest.digest(), info.file_size))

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
    with WheelFile(source) as wheel, source.open("rb") as raw, target.open("wb") as out:
        record, infos = _contents(wheel)
        recorded = wheel.record()
        members, rows = [], []
        for name in _in_order({*infos, *changes}):
            if name not in changes:
                members.append(zips.copied(raw, infos[name]))
                rows.append(recorded.get(name) or _measure(wheel, infos[name]))
            elif (data := changes[name]) is not None:
                executable = name in infos and zips.is_executable(infos[name])
                members.append(zips.stored(name, data, executable=executable))
                rows.append(record_row(name, hashlib.sha256(data).digest(), len(data)))
        zips.write(out, [*members, _record(record, rows)])


def _contents(wheel: WheelFile) -> tuple[str, dict[str, zipfile.ZipInfo]]:
    """RECORD's name, and every other file but RECORD's signatures, which a new RECORD would make false."""
    infos = {info.filename: info for info in wheel.infolist() if not info.is_dir()}
    record = f"{wheel.dist_info()}/RECORD"
    if record not in infos:
        raise zipfile.BadZipFile("it has no RECORD file")
    for suffix in ("", ".jws", ".p7s"):
        infos.pop(record + suffix, None)
    return record, infos


def _in_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (name.partition("/")[0].endswith(".dist-info"), name))


def _measure(wheel: WheelFile, info: zipfile.ZipInfo) -> RecordRow:
    digest = hashlib.sha256()
    with wheel.open(info) as stream:
        while chunk := stream.read(zips.CHUNK):
            digest.update(chunk)
    return record_row(info.filename, digest.digest(), info.file_size)


def _record(name: str, rows: list[RecordRow]) -> zips.Member:
    return zips.stored(name, record_text(name, rows).encode())
