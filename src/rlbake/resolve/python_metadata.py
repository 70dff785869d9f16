"""What a source says that it is and needs, and a stand-in wheel that tells the resolver so.

The resolver sees only stand-ins, so it never clones, downloads or builds a source behind the lock's back.
"""

import zipfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from email.parser import HeaderParser
from pathlib import Path
from typing import Any, Self

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from rlbake.packages.wheel_file import WheelFile


@dataclass(frozen=True)
class Metadata:
    name: str
    version: str
    requires: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    python: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        """From a METADATA file. Like the other readers, it raises ValueError on what is not valid."""
        fields = HeaderParser().parsestr(text)
        return cls(
            canonicalize_name(fields.get("Name", "")),
            str(Version(fields.get("Version", ""))),
            tuple(str(Requirement(line)) for line in fields.get_all("Requires-Dist", ())),
            tuple(fields.get_all("Provides-Extra", ())),
            fields.get("Requires-Python", ""),
        )

    @classmethod
    def of_wheel(cls, wheel: Path) -> Self:
        try:
            with WheelFile(wheel) as archive:
                return cls.parse(archive.metadata().decode(errors="replace"))
        except zipfile.BadZipFile as error:
            raise ValueError(str(error)) from None

    @classmethod
    def of_pyproject(cls, pyproject: Mapping[str, Any], complete: bool = True) -> Self | None:
        """None if it leaves some of this for the backend to compute.

        Unless `complete`, only the dependencies matter, and a missing name or version is made up.
        """
        project = pyproject.get("project", {})
        computed = {"version", "dependencies", "optional-dependencies"} & set(project.get("dynamic", ()))
        if project and not complete:
            project, computed = {"name": "project", "version": "0"} | project, computed - {"version"}
        if computed or not {"name", "version"} <= set(project):
            return None
        requires = [Requirement(line) for line in project.get("dependencies", ())]
        extras = project.get("optional-dependencies", {})
        for extra, lines in extras.items():
            for requirement in map(Requirement, lines):
                given = f"({requirement.marker}) and " if requirement.marker else ""
                requirement.marker = Marker(f'{given}extra == "{extra}"')
                requires.append(requirement)
        name, version = canonicalize_name(project["name"]), str(Version(project["version"]))
        return cls(
            name, version, tuple(map(str, requires)), tuple(extras), project.get("requires-python", "")
        )

    def stand_in(self, folder: Path, sourced: Collection[str]) -> str:
        """Write the stand-in and return its address. The variant's word on where `sourced` come from wins."""
        lines = ["Metadata-Version: 2.1", f"Name: {self.name}", f"Version: {self.version}"]
        lines += [f"Requires-Python: {self.python}"] if self.python else []
        lines += [f"Provides-Extra: {extra}" for extra in self.extras]
        for requirement in map(Requirement, self.requires):
            if canonicalize_name(requirement.name) in sourced:
                requirement.url = None
            lines.append(f"Requires-Dist: {requirement}")
        stem = f"{self.name.replace('-', '_')}-{self.version}"
        path = folder / f"{stem}-py3-none-any.whl"
        files = {
            "METADATA": "".join(f"{line}\n" for line in lines),
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "".join(f"{stem}.dist-info/{name},,\n" for name in ("METADATA", "WHEEL", "RECORD")),
        }
        with zipfile.ZipFile(path, "w") as wheel:
            for name, text in files.items():
                wheel.writestr(f"{stem}.dist-info/{name}", text)
        return path.as_uri()
