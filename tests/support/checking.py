"""Small stacks for `rlbake check`: wheels made in a folder, checked as pins or as a lock."""

import datetime
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from support.packages import make_wheel

from rlbake import check
from rlbake.model.lock import DebianFile, Lock, Package, System
from rlbake.net.index import Index
from rlbake.store import Store


class Bench:
    def __init__(self, folder: Path, monkeypatch) -> None:
        self.folder = folder
        self.store = Store(folder / "cache")
        self.wheels: dict[str, tuple[str, Path]] = {}
        index = Index((), ((folder / "wheels").as_uri(),))
        monkeypatch.setattr(Index, "default", staticmethod(lambda: index))

    def add(self, name: str, files, version: str = "1.0", **wheel) -> Path:
        """`files` is the text of `__init__.py`, or maps paths in the package (after /, the wheel) to it."""
        package = name.replace("-", "_")
        given = {"__init__.py": files} if isinstance(files, str) else {"__init__.py": "", **files}
        members = {
            path[1:] if path.startswith("/") else f"{package}/{path}": (
                textwrap.dedent(content).lstrip("\n") if isinstance(content, str) else content
            )
            for path, content in given.items()
        }
        path = make_wheel(self.folder / "wheels", name, version, files=members, **wheel)
        self.wheels[name] = version, path
        return path

    def publish(self, name: str, files, version: str) -> None:
        """A release that is on the index, and is not the one that is checked."""
        chosen = dict(self.wheels)
        self.add(name, files, version)
        self.wheels = chosen

    def pins(self, **options) -> check.Report:
        pins = [f"{name}=={version}" for name, (version, _) in self.wheels.items()]
        return check.check_pins(pins, self.store, check.Options(**options))

    def pair(self, app, lib, version: str = "1.0") -> list[check.Finding]:
        """What `app` gets wrong about `lib`."""
        self.add("app", app)
        self.add("lib", lib, version)
        report = self.pins()
        assert not report.not_analysed
        return list(report.findings)

    def lock(self, *requirements: str, debian: dict[str, str] | None = None, **fields) -> Lock:
        packages = []
        for name, (version, path) in self.wheels.items():
            sha256 = self.store.add(Path(shutil.copy(path, self.folder / "blob")))
            packages.append(Package(name=name, version=version, filename=path.name, sha256=sha256))
        day = datetime.date(2025, 1, 1)
        if debian is not None:
            files = tuple(
                DebianFile(
                    name=name, version=version, filename=f"{name}.deb", sha256="0" * 64, directory="pool"
                )
                for name, version in debian.items()
            )
            fields["system"] = System(suite="bookworm", date=day, packages=files)
        return Lock(
            format=1,
            variant="small",
            inputs="0" * 64,
            as_of=day,
            python="3.12.1",
            requirements=requirements,
            packages=tuple(packages),
            **fields,
        )

    def locked(self, *requirements: str, **fields) -> check.Report:
        return check.check_lock(self.lock(*requirements, **fields), self.store)

    def compile(self, compiler: str, name: str, source: str, *needed: str, flags=()) -> bytes:
        """A real shared library that links to libraries compiled before it."""
        folder = self.folder / "objects"
        folder.mkdir(exist_ok=True)
        links = [f"-l:{library}" for library in needed]
        command = [
            compiler,
            "-shared",
            "-fPIC",
            "-x",
            "c++",
            "-",
            "-x",
            "none",
            "-o",
            name,
            f"-Wl,-soname,{name}",
        ]
        command += ["-L.", "-Wl,--no-as-needed", *links, *flags]
        subprocess.run(command, input=source, text=True, cwd=folder, check=True)
        return (folder / name).read_bytes()


def seen(findings) -> list[tuple[str, str]]:
    return [(finding.kind, finding.symbol) for finding in findings]


def last_error(bench) -> str:
    paths = [str(path) for _, path in bench.wheels.values()]
    code = f"import sys; sys.path[:0] = {paths!r}; import app"
    done = subprocess.run([sys.executable, "-IS", "-Wignore", "-c", code], capture_output=True, text=True)
    return done.stderr.strip().rpartition("\n")[2]
