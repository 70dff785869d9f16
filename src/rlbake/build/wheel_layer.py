"""Installs wheels into a layer, straight from their zip files."""

import contextlib
import functools
import hashlib
import itertools
import zipfile
import zlib
from collections.abc import Iterator, Sequence

from rlbake.base.errors import InputError
from rlbake.base.progress import Advance
from rlbake.build.bytecode import Compiler, Source
from rlbake.build.inside.finish import launchers
from rlbake.build.tar_gzip import LayerWriter
from rlbake.model.plan import VENV
from rlbake.oci.image import Layer
from rlbake.packages import zips
from rlbake.packages.archives import Entry, inside
from rlbake.packages.wheel_file import RecordRow, WheelFile, destination, dist_info, record_row, record_text
from rlbake.packages.wheels import Wheel

_VENV = VENV.lstrip("/")
_PYTHON = f"{VENV}/bin/python"
# For each package, the checksum of each file that it installs.
Owned = dict[str, dict[str, int]]


class DamagedWheelError(InputError):
    """A wheel cannot be read: either it was published so, or the cache's copy has decayed."""


@contextlib.contextmanager
def _reading(wheel: Wheel) -> Iterator[None]:
    try:
        yield
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        NotImplementedError,
        UnicodeError,
    ) as error:
        raise DamagedWheelError(
            f"{wheel.filename} is not a sound wheel: {error}", f"Pin another version of {wheel.name}."
        ) from None


class _Installation:
    """Where each part of one wheel goes, by the rules of the wheel format."""

    def __init__(self, wheel: Wheel, python: str, stack: contextlib.ExitStack) -> None:
        self.wheel = wheel
        self.site = f"{_VENV}/lib/python{python}/site-packages"
        self.archive = stack.enter_context(WheelFile(wheel.path))
        # The compile threads read through a handle of their own: splicing moves this one's position.
        self.second = stack.enter_context(WheelFile(wheel.path))
        members = {inside(member.filename, wheel.filename): member for member in self.archive.infolist()}
        info = dist_info(members)
        self.info = f"{self.site}/{info}"
        self._data = info.removesuffix("dist-info") + "data"
        self._schemes = {
            "purelib": self.site,
            "platlib": self.site,
            "scripts": f"{_VENV}/bin",
            "headers": f"{_VENV}/include/site/python{python}/{wheel.name}",
            "data": _VENV,
        }
        self.directories: list[str] = []
        self.files: dict[str, zipfile.ZipInfo | Entry] = {}
        self.scripts: set[str] = set()
        for name, member in members.items():
            self._place(name, member)
        self.files.pop(f"{self.info}/RECORD", None)
        self.files[f"{self.info}/INSTALLER"] = Entry.text(f"{self.info}/INSTALLER", "rlbake\n")
        if declared := members.get(f"{info}/entry_points.txt"):
            for name, text in launchers(self.archive.read(declared).decode(), _PYTHON).items():
                path = f"{_VENV}/bin/{inside(name, wheel.filename)}"
                self.files[path] = Entry.text(path, text, 0o755)

    def _place(self, name: str, member: zipfile.ZipInfo) -> None:
        top = name.partition("/")[0]
        if not name or "__pycache__" in name.split("/"):
            return
        if member.is_dir():
            self.directories += [f"{self.site}/{name}"] if top != self._data else []
        elif top != self._data:
            self.files[f"{self.site}/{name}"] = member
        else:
            scheme, rest = destination(name)
            if scheme not in self._schemes or not rest:
                raise zipfile.BadZipFile(f"{name} is in no known folder of .data")
            self.files[path := f"{self._schemes[scheme]}/{rest}"] = member
            if scheme == "scripts":
                self.scripts.add(path)

    def checksums(self) -> dict[str, int]:
        return {
            path: zlib.crc32(file.data) if isinstance(file, Entry) else file.CRC
            for path, file in self.files.items()
        }

    def sources(self, lost: set[str]) -> list[Source]:
        return [
            Source(path, file.file_size, functools.partial(self.second.read, file))
            for path, file in sorted(self.files.items())
            if path.endswith(".py") and path.startswith(f"{self.site}/") and path not in lost
            if isinstance(file, zipfile.ZipInfo)
        ]

    def write(self, writer: LayerWriter, lost: set[str], advance: Advance) -> None:
        """Write all but the paths in `lost`, which a later wheel of this layer also has."""
        rows: list[RecordRow] = []
        for path in sorted(self.directories):
            writer.add(Entry.directory(path))
        for path, file in sorted(self.files.items()):
            if path in writer:
                raise zipfile.BadZipFile(f"/{path} is both a file and a folder")
            if isinstance(file, zipfile.ZipInfo):
                advance(file.compress_size)
                file = self._with_shebang(path, file)
            if isinstance(file, Entry):
                digest, size = hashlib.sha256(file.data).digest(), len(file.data)
                if path not in lost:
                    writer.add(file)
            elif path in lost:
                with self.archive.open(file) as reader:
                    digest, size = hashlib.file_digest(reader, "sha256").digest(), file.file_size  # type: ignore[call-overload]
            else:
                executable = path in self.scripts or zips.is_executable(file)
                digest = writer.add_member(path, 0o755 if executable else 0o644, self.archive, file)
                size = file.file_size
            rows.append(record_row(self._relative(path), digest, size))
        record = f"{self.info}/RECORD"
        writer.add(Entry.text(record, record_text(self._relative(record), rows)))

    def _with_shebang(self, path: str, member: zipfile.ZipInfo) -> zipfile.ZipInfo | Entry:
        if path in self.scripts:
            with self.archive.open(member) as reader:
                if reader.read(8) == b"#!python":
                    reader.readline()
                    return Entry(path, mode=0o755, data=f"#!{_PYTHON}\n".encode() + reader.read())
        return member

    def _relative(self, path: str) -> str:
        if path.startswith(f"{self.site}/"):
            return path[len(self.site) + 1 :]
        return "../../.." + path.removeprefix(_VENV)


def owned(wheels: Sequence[Wheel], python: str) -> Owned:
    """What `write_wheels` would return, without writing."""
    found = {}
    for wheel in wheels:
        with contextlib.ExitStack() as stack, _reading(wheel):
            found[wheel.name] = _Installation(wheel, python, stack).checksums()
    return found


def write_wheels(
    writer: LayerWriter,
    wheels: Sequence[Wheel],
    python: str,
    compiler: Compiler,
    advance: Advance,
    earlier: Layer | None = None,
) -> Owned:
    """Install `wheels` for Python `python` ("3.12"). Of two that own one path, the later wins.

    `earlier` is a layer that the same Python made of other releases.
    """
    with contextlib.ExitStack() as stack:
        installations = []
        for wheel in wheels:
            with _reading(wheel):
                installations.append(_Installation(wheel, python, stack))
        owners = {path: each for each in installations for path in each.files}
        lost = [{path for path in each.files if owners[path] is not each} for each in installations]
        sources = [each.sources(paths) for each, paths in zip(installations, lost, strict=True)]
        known = compiler.known_from(earlier, itertools.chain(*sources))
        compiling = [compiler.start(each, known) for each in sources]
        for installation, paths, bytecode in zip(installations, lost, compiling, strict=True):
            with _reading(installation.wheel):
                installation.write(writer, paths, advance)
                for entry in bytecode:
                    writer.add(entry)
        return {each.wheel.name: each.checksums() for each in installations}
