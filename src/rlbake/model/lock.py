"""The lock format. A lock is all that an image is made from, and it names no index or mirror."""

import datetime
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Final, Literal

from packaging.utils import canonicalize_name
from pydantic import BaseModel, ConfigDict, Field

from rlbake.base import formats
from rlbake.base.files import read_text
from rlbake.model import released
from rlbake.model.platform import PLATFORM

FORMAT: Final = 1
IN_IMAGE = "/opt/rlbake/lock.json"
# The oldest NVIDIA driver that runs each CUDA major, by minor version compatibility.
DRIVER_FLOORS = {"11": 450, "12": 525, "13": 580}

# A lock may come out of a pulled image, and these become paths.
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Word = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.+~!:%-]*$")]

Route = Literal["prebuilt", "source", "fallback"]


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class File(_Entry):
    name: Word
    version: Word
    filename: Word
    size: int | None = None
    sha256: Sha256


class DebianFile(File):
    directory: str
    """Its folder in the archive, such as pool/main/b/bash."""
    archive: Literal["debian", "debian-security"] = "debian"


class CondaFile(File):
    subdir: Annotated[str, Field(pattern=f"^({PLATFORM.conda_subdir}|noarch)$")]
    prefix: Literal["python", "cuda"]
    """The folder under /opt that it is installed in."""


class Module(_Entry):
    filename: Word
    text: str


class Assembly(_Entry):
    """How a wheel is made from an sdist with no build. The lock holds the added modules whole."""

    keep: tuple[Word, ...]
    """The top-level directories whose Python files are copied."""
    modules: tuple[Module, ...] = ()


class Package(File):
    """A Python package: a wheel, an sdist, or the normalised archive of a commit or folder."""

    url: str | None = None
    git: str | None = None
    commit: str | None = None
    path: str | None = None
    """A local folder, relative to the workspace."""
    subdirectory: str | None = None
    build: "Build | None" = None
    assembly: Assembly | None = None
    """A file that is not a wheel has either this or `build`."""


class Build(_Entry):
    requires: tuple[Package, ...] = ()
    env: dict[str, str] = {}
    native: bool = False
    before: tuple[str, ...] = ()

    def __hash__(self) -> int:
        return hash(self.requires)


class Fallback(_Entry):
    suffix: Word
    package: Package
    note: str = ""


class Addon(_Entry):
    name: Word
    version: Word
    suffix: Word
    prebuilt: Package | None = None
    source: Package | None = None
    env: dict[str, str] = {}
    without: str = ""
    leave_out: tuple[str, ...] = ()
    fallback: Fallback | None = None

    def forms(self) -> dict[Route, Package]:
        """The ways in which it can be installed, best first."""
        forms: dict[Route, Package | None] = {
            "prebuilt": self.prebuilt,
            "source": self.source,
            "fallback": self.fallback.package if self.fallback else None,
        }
        return {route: package for route, package in forms.items() if package}


class Override(_Entry):
    requirement: str
    reason: str


class Patch(_Entry):
    package: Word
    name: Word
    reason: str
    diff: str


class System(_Entry):
    suite: Word
    date: datetime.date
    """A day on which Debian's snapshot service holds all these files."""
    security: bool = False
    requested: tuple[str, ...] = ()
    packages: tuple[DebianFile, ...]
    below: "System | None" = None
    """The system of the variant that this one extends.

    That stays the bottom layer, and a layer near the top holds what differs. A container engine shares
    a layer between two images only if all the layers below it are the same too.
    """

    def files(self) -> tuple[DebianFile, ...]:
        return tuple(dict.fromkeys((*self.packages, *(self.below.packages if self.below else ()))))


class BaseImage(_Entry):
    reference: str
    digest: Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]
    layers: int = 0


class Lock(_Entry):
    format: Literal[1]
    variant: Word
    description: str = ""
    inputs: Sha256
    """The hash of what the variant asked for. When it no longer matches, the lock is stale."""
    as_of: datetime.date
    python: Word
    cuda: Word | None = None
    models: tuple[str, ...] = ()
    trainer: Word | None = None
    """Only if the variant names it."""
    trainer_packages: tuple[Word, ...] = ()
    """That trainer's packages. They get the top layers, and their versions are in the labels."""
    entry: tuple[str, ...] = ()
    gpus: tuple[str, ...] = ()
    driver: int | None = None
    env: dict[str, str] = {}
    steps: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    overrides: tuple[Override, ...] = ()
    patches: tuple[Patch, ...] = ()
    addons: tuple[Addon, ...] = ()
    packages: tuple[Package, ...] = ()
    toolchain_requested: dict[str, tuple[str, ...]] = {}
    """The conda specs that were solved, for each prefix."""
    toolchain: tuple[CondaFile, ...] = ()
    system: System | None = None
    base_image: BaseImage | None = None

    def package(self, name: str) -> Package | None:
        wanted = canonicalize_name(name)
        return next((package for package in self.packages if package.name == wanted), None)

    def versions(self) -> dict[str, str]:
        return {package.name: package.version for package in self.packages}

    def main_versions(self) -> dict[str, str]:
        """The few versions by which people tell stacks apart."""
        versions = self.versions()
        stack = {"python": self.python} | ({"cuda": self.cuda} if self.cuda else {})
        names = ("torch", "vllm", "sglang", *(self.trainer_packages or [released.TRAINER]), "transformers")
        return stack | {name: versions[name] for name in names if name in versions}

    def driver_floor(self) -> int | None:
        return self.driver or (DRIVER_FLOORS.get(self.cuda.partition(".")[0]) if self.cuda else None)

    def files(self) -> Iterator[File]:
        """Every file that a build without add-ons reads, build dependencies included."""
        yield from self.system.files() if self.system else ()
        yield from self.toolchain
        yield from with_build_requirements(self.packages)

    def dumps(self) -> str:
        """The file's text. Defaults are left out, so a field added later changes no existing image."""
        return _layout(self.model_dump(mode="json", exclude_defaults=True), "") + "\n"

    @classmethod
    def loads(cls, text: str | bytes, origin: str) -> "Lock":
        hint = "Restore it from version control, or delete it and run `rlbake lock`."
        return formats.load(cls, text, origin, kind="a valid lock", hint=hint, newest=FORMAT)

    @classmethod
    def read(cls, path: Path) -> "Lock":
        return cls.loads(read_text(path), str(path))


def with_build_requirements(packages: "tuple[Package, ...]") -> Iterator[Package]:
    for package in packages:
        yield package
        yield from with_build_requirements(package.build.requires if package.build else ())


def _layout(value: Any, indent: str) -> str:
    """JSON with one line for each locked file, so that a diff shows what moved."""
    inner = indent + "  "
    if isinstance(value, list) and value:
        return "[\n" + ",\n".join(inner + _layout(item, inner) for item in value) + f"\n{indent}]"
    if isinstance(value, dict) and value and ("sha256" not in value or "build" in value):
        rows = (f"{inner}{json.dumps(key)}: {_layout(item, inner)}" for key, item in value.items())
        return "{\n" + ",\n".join(rows) + f"\n{indent}}}"
    return json.dumps(value)
