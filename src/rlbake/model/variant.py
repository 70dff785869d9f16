"""What a variant file may say. `variant_file.py` reads and merges the files."""

import datetime
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

FORMAT = 1
SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH")
NAME = re.compile(r"[a-z0-9]+(?:[._-][a-z0-9]+)*")


@dataclass(frozen=True)
class _Shaped(AfterValidator):
    pattern: str

    def __get_pydantic_json_schema__(self, schema: Any, describe: Any) -> Any:
        return describe(schema) | {"pattern": f"^(?:{self.pattern})$"}


def prepended(name: str, value: str) -> str | None:
    """The folders that a value such as '/my/bin:$PATH' puts in front of a search path."""
    found = re.fullmatch(rf"(.+):\$(?:{name}|\{{{name}\}})", value) if name in SEARCH_PATHS else None
    return found[1] if found else None


def shaped(pattern: str, expected: str) -> AfterValidator:
    def validate(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{text!r} is not {expected}")
        return text

    return _Shaped(validate, pattern)


def _requirement(text: str) -> str:
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"{text!r} is not a requirement such as 'name==1.0': {cause}") from None
    if requirement.url:
        raise ValueError(f"give the address of '{requirement.name}' under [sources], with its hash or commit")
    return text.strip()


def _public_address(address: str) -> str:
    # The address is copied into the lock and from there into the image.
    if re.match(r"(?!ssh://git@)[a-z+]+://[^/]*@|.*\?", address):
        raise ValueError("an address must hold no user, password or query: keep credentials in ~/.netrc")
    return address


def _extends_only_search_paths(env: dict[str, str]) -> dict[str, str]:
    for name, value in env.items():
        if re.search(rf"\$\{{?{name}\b", prepended(name, value) or value):
            raise ValueError(
                f"{name} names itself, and values are not expanded. Only {', '.join(SEARCH_PATHS)} "
                "can be extended, as in '/my/bin:$PATH'"
            )
    return env


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def requirement_name(requirement: str) -> str:
    """The normalised name of the package that a requirement asks for."""
    return canonicalize_name(Requirement(requirement).name)


Line = Annotated[str, shaped(r"[^\x00-\x1f\x7f]*", "one line of text")]
Reason = Annotated[str, shaped(r"\s*\S[\s\S]*", "a reason")]
Pep508 = Annotated[Line, AfterValidator(_requirement)]
Sha256 = Annotated[str, shaped(r"[0-9a-fA-F]{64}", "a SHA-256 of 64 hex digits"), AfterValidator(str.lower)]
Url = Annotated[str, AfterValidator(_public_address), shaped(r"https?://\S+", "an http or https address")]
GitUrl = Annotated[str, AfterValidator(_public_address), shaped(r"(https?|ssh|file)://\S+", "a git URL")]
PackageName = Annotated[
    str, shaped(r"[A-Za-z0-9][A-Za-z0-9._-]*", "a package name"), AfterValidator(canonicalize_name)
]
EnvName = Annotated[str, shaped(r"[A-Za-z_][A-Za-z0-9_]*", "the name of an environment variable")]
MinorVersion = Annotated[str, shaped(r"\d+\.\d+", 'a major and minor version such as "3.12" or "12.8"')]

Suffix = Annotated[str, shaped(r"[a-z0-9][a-z0-9.]*", "a tag suffix such as 'fa2'")]


class _Table(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=lambda field: field.replace("_", "-"),
        use_attribute_docstrings=True,
    )


class Override(_Table):
    """Replaces what every package declares about one dependency."""

    requirement: Pep508
    reason: Reason


class Source(_Table):
    """Where a package comes from, when not from the index."""

    url: Url | None = None
    """A wheel or an sdist. Needs `sha256`."""
    sha256: Sha256 | None = None
    git: GitUrl | None = None
    """A repository. Needs `commit`."""
    commit: Annotated[str, shaped(r"[0-9a-f]{40}", "a full commit id of 40 hex digits")] | None = None
    subdirectory: Line | None = None
    """The project's folder inside the repository or sdist."""
    path: Line | None = None
    """A local folder, relative to the file that names it."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        given = {key for key, value in self if value is not None} - {"subdirectory"}
        if given not in ({"url", "sha256"}, {"git", "commit"}, {"path"}):
            raise ValueError("a source is `url` with `sha256`, or `git` with `commit`, or `path`")
        return self


class Build(_Table):
    """How to build a package that comes as source."""

    requires: tuple[Pep508, ...] = ()
    """Build dependencies that the package does not declare."""
    env: dict[EnvName, Line] = {}
    native: bool = False
    """It compiles code, so it is built in a container with the image's own compilers."""
    before: tuple[Line, ...] = ()
    """Shell commands that run in the unpacked source, before its build. They make the build `native`."""
    arch_variable: EnvName = "TORCH_CUDA_ARCH_LIST"
    """The variable through which the build takes the variant's `gpus`."""


class Prebuilt(_Table):
    url: Url
    sha256: Sha256


class Fallback(_Table):
    """The add-on's Python files over replacements for its compiled modules. It needs no compiler."""

    suffix: Suffix
    local_version: Annotated[str, shaped(r"[a-z0-9]+", "a local version such as 'torchops'")]
    """What follows the '+' in its version."""
    keep: tuple[Annotated[str, shaped(r"\w+", "a top-level Python package")], ...]
    """The directories of the source whose Python files are installed."""
    modules: tuple[Annotated[str, shaped(r"\w[\w.-]*/\w+\.py", "'package/name.py'")], ...] = ()
    """Files under patches/ that are installed as top-level modules."""
    when: tuple[Pep508, ...] = ()
    """The versions that the modules are written for. A lock with others gets no fallback."""
    note: str = ""
    """What to tell a user whose image has it."""


class Addon(_Table):
    """A compiled package that the image can do without. It gets the last layer and a tag suffix."""

    version: Line
    suffix: Suffix
    requires: tuple[Pep508, ...] = ()
    """What it needs at run time. These are in the image with or without it."""
    prebuilt: Prebuilt | None = None
    source: Source | None = None
    """Its source, when that is not the index's sdist."""
    build: Build = Build()
    env: dict[EnvName, Line] = {}
    """Set in the image only when the add-on is in it."""
    without: str = ""
    """What to tell a user whose image lacks it."""
    leave_out: tuple[Annotated[str, shaped(r"\w[\w.-]*(/\w[\w.-]*)*", "a path such as 'pkg/sub'")], ...] = ()
    """Files or directories of its wheel that are not installed, because another package owns them."""
    fallback: Fallback | None = None


class System(_Table):
    packages: tuple[Annotated[str, shaped(r"[a-z0-9][a-z0-9+.-]+", "a Debian package name")], ...] = ()
    security: bool = False
    """Also lock against Debian's security suite."""


class Accept(_Table):
    """A finding of `rlbake check` that is real and that this variant lives with."""

    symbol: Line
    """The finding's `symbol`."""
    consumer: PackageName | None = None
    kind: Line | None = None
    reason: Reason


class VariantFile(_Table):
    """One file. What it leaves out comes from the files that it extends."""

    format: Literal[1] = 1
    """The version of this file format."""
    extends: Annotated[
        tuple[Line, ...], BeforeValidator(_listed, json_schema_input_type=str | list[str])
    ] = ()
    """The variants or shared parts that this one starts from."""
    description: Line = ""
    aliases: tuple[Line, ...] = ()
    """Other spellings that select this variant."""
    python: MinorVersion = ""
    cuda: MinorVersion | None = None
    as_of: datetime.date | None = None
    """Python packages uploaded after this day (UTC) are ignored."""
    requirements: tuple[Pep508, ...] = ()
    """A requirement replaces an inherited one for the same package."""
    drop: tuple[Line, ...] = ()
    """Inherited packages, add-ons, patches or variables to leave out, by name."""
    overrides: tuple[Override, ...] = ()
    sources: dict[PackageName, Source] = {}
    builds: dict[PackageName, Build] = {}
    patches: tuple[Annotated[str, shaped(r"\w[\w.-]*/\w[\w.+-]*", "'package/name'")], ...] = ()
    """Files under patches/, as 'package/name'."""
    addons: dict[PackageName, Addon] = {}
    system: System = System()
    toolchain: tuple[Annotated[str, shaped(r"[a-z0-9_][\w .*=<>!,|-]*", "a conda-forge spec")], ...] = ()
    """conda-forge packages for the CUDA toolkit under /usr/local/cuda."""
    optional_toolchain: tuple[Line, ...] = ()
    """Those of `toolchain` to leave out if conda-forge has no build for this CUDA."""
    env: Annotated[dict[EnvName, Line], AfterValidator(_extends_only_search_paths)] = {}
    """The image's environment. Values are literal, but a search path may end in ':$PATH' or the like."""
    models: tuple[
        Annotated[str, shaped(r"[a-z0-9][a-z0-9._-]*", "a model family such as 'qwen3-vl'")], ...
    ] = ()
    """The model families that it must serve."""
    trainer: Annotated[str, shaped(NAME.pattern, "the name of a file in trainers/")] | None = None
    """Which of trainers/ it is for, or "none". If left out, it is recognised from the lock."""
    entry: tuple[
        Annotated[str, shaped(r"\w+(\.\w+)*|[^\x00-\x1f]+\.py", "a module, or a script that ends in .py")],
        ...,
    ] = ()
    """The modules and scripts that you start, besides the trainer's own entry modules."""
    gpus: tuple[Annotated[str, shaped(r"\d+\.\d[af]?", 'a compute capability such as "9.0"')], ...] = ()
    """The GPU architectures that it must run on."""
    driver: Annotated[int, Field(ge=400, le=9999)] | None = None
    """The oldest NVIDIA driver that it runs with, such as 570, if that is not the oldest for its CUDA."""
    base_image: Annotated[str, shaped(r"[A-Za-z0-9][\w.:/-]*(@sha256:[0-9a-f]{64})?", "an image")] | None = (
        None
    )
    """Replaces the Debian system. Locked by digest."""
    steps: tuple[str, ...] = ()
    """Dockerfile instructions to run last."""
    accept: tuple[Accept, ...] = ()


class Variant(VariantFile):
    """A file merged with all that it extends."""

    name: str
    as_of: datetime.date
    files: tuple[Path, ...] = Field(exclude=True)
    """From the most basic part to the variant's own file."""
    origins: dict[tuple[str, ...], tuple[Path, int]] = Field(exclude=True)
    inherited_from: Path | None = Field(default=None, exclude=True)
    """Set if the shipped files have changed since the variant was locked: where their earlier copy is."""

    def origin(self, *key: str) -> tuple[Path, int]:
        """The file and line that set `key`, such as ("as-of",) or ("requirements", "torch")."""
        while key and key not in self.origins:
            key = key[:-1]
        return self.origins.get(key, (self.files[-1], 1))

    def where(self, *key: str) -> str:
        """`origin` as 'file:line', for messages."""
        path, line = self.origin(*key)
        return f"{path.parent.name}/{path.name}:{line}"

    def patch_files(self) -> tuple[str, ...]:
        """Everything that it names under patches/."""
        fallbacks = (addon.fallback for addon in self.addons.values() if addon.fallback)
        return (*self.patches, *(name for fallback in fallbacks for name in fallback.modules))

    def folder(self, name: str) -> Path | None:
        """The local folder that a package or an add-on is built from, if it has one."""
        table, source = "sources", self.sources.get(name)
        if name in self.addons:
            table, source = "addons", self.addons[name].source
        if source is None or source.path is None:
            return None
        return (self.origin(table, name)[0].parent / os.path.expanduser(source.path)).resolve()
