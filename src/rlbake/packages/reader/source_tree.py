"""Opens source code, as an sdist or a checkout, by finding its packages. No build script is run."""

import ast
import configparser
import hashlib
import os
import re
import tarfile
import tomllib
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from rlbake.base.errors import InputError
from rlbake.packages.reader import neighbours
from rlbake.packages.reader.distribution import Distribution, UnreadableError
from rlbake.packages.reader.wheel import LARGEST_SOURCE

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "PKG-INFO")
_TOP_LEVEL = ".egg-info/top_level.txt"
_BUILD_FILES = ("pyproject.toml", "setup.py", "CMakeLists.txt", "meson.build", "Cargo.toml")
_COMPILED_TO_MODULES = (".pyx", ".proto", ".py.in", ".pyi")
_VERSION_FILES = ("/version/version", "version.txt", "VERSION")
_WANTED = (".py", *_PROJECT_FILES, *_BUILD_FILES, *_COMPILED_TO_MODULES, *_VERSION_FILES, _TOP_LEVEL)
_EXTENSION = re.compile(r"""(?:Extension\(\s*["']|_module\(\s*["']?|\bname *= *["'])(\w+)""")
_INNER_MODULE = re.compile(r"""(?:[/"'](?=\w+\.py["'])|\w\.(?=\w+["']))(\w+)""")
_NOT_SHIPPED = {"test", "tests", "testing", "docs", "doc", "examples", "benchmarks", "build", "dist", "setup"}
_MOST_FILES = 50_000


def unpacked(path: Path) -> dict[str, bytes]:
    """The Python and build files of a source archive, by their paths in the project."""
    try:
        files = dict(_members(path))
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError) as error:
        raise UnreadableError(f"the source archive is damaged: {str(error).splitlines()[0]}") from None
    tops = {path.partition("/")[0] for path in files}
    if len(tops) == 1 and not tops & set(_PROJECT_FILES):
        return under(files, f"{tops.pop()}/")
    return files


def archived(
    name: str,
    version: str,
    path: Path,
    sha256: str,
    subdirectory: str = "",
    locked: Collection[str] | None = None,
) -> Distribution:
    """For a repository, which is also started from its checkout, give the names of the `locked` packages."""
    files = under(unpacked(path), f"{subdirectory.strip('/')}/") if subdirectory else unpacked(path)
    installed, generated = _installed(files, name), _generated(files)
    if not installed and locked is not None:  # Its package may have no `__init__.py`.
        installed = neighbours.among(files)("", name.replace("-", "_"))
    if not installed and name.replace("-", "_") not in generated:
        raise UnreadableError("no Python package can be found in the source archive without building it")
    readable = (
        installed if locked is None else neighbours.added_to(installed, [neighbours.among(files)], locked)
    )
    package = of_files(name, version, readable, files.get("PKG-INFO", b""), generated)
    package.neighbours = neighbours.top_levels(readable) - neighbours.top_levels(installed)
    package.sha256 = sha256
    return package


def checkout(folder: Path, versions: Mapping[str, str]) -> Distribution:
    """The user's own code. If it does not state its version, it takes the one in `versions`."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a directory.", "Give --source the root of a checkout.")
    folder = folder.resolve()
    if (folder / "__init__.py").is_file() and not any((folder / file).is_file() for file in _PROJECT_FILES):
        files = {f"{folder.name}/{path}": data for path, data in walk(folder)}
    else:
        files = dict(walk(folder))
    name = _stated(files, "name")
    installed = _installed(files, name or folder.name) or {
        path: data for path, data in files.items() if path.endswith(".py") and path != "setup.py"
    }
    if not installed:
        raise InputError(f"{folder} holds no Python code.", "Give --source the root of a checkout.")
    tops = sorted({path.partition("/")[0] for path in installed if "/" in path})
    name = canonicalize_name(name or next((top for top in tops if top in versions), "") or folder.name)
    version = _version(files, installed) or versions.get(name, "0")
    metadata = "".join(f"Requires-Dist: {line}\n" for line in _dependencies(files))
    readable = neighbours.added_to(installed, [neighbours.among(files)], versions)
    package = of_files(name, version, readable, metadata.encode(), _generated(files))
    package.neighbours = neighbours.top_levels(readable) - neighbours.top_levels(installed)
    return package


def of_files(
    name: str, version: str, files: dict[str, bytes], metadata: bytes = b"", generated: Iterable[str] = ()
) -> Distribution:
    digest = hashlib.sha256(metadata + " ".join(sorted(generated)).encode())
    for path, data in sorted(files.items()):
        digest.update(f"{path}\0{len(data)}\0".encode() + data)
    return Distribution(
        name,
        version,
        {path: len(data) for path, data in files.items()},
        files.__getitem__,
        checksums={path: zlib.crc32(data) for path, data in files.items()},
        metadata=metadata,
        sha256=digest.hexdigest(),
        fingerprint=digest.hexdigest(),
        complete=False,
        generated=frozenset(generated),
    )


def _generated(files: dict[str, bytes]) -> set[str]:
    """The modules that a build may add, as `Distribution.generated` holds them."""
    names: set[str] = set()
    for path, data in files.items():
        stem = path.rpartition("/")[2].partition(".")[0]
        if path.endswith(_TOP_LEVEL):
            names.update(data.decode(errors="replace").split())
        elif path.endswith(_COMPILED_TO_MODULES):
            names.update((stem, f".{stem}", f".{stem}_pb2", f".{stem}_pb2_grpc"))
        elif path.endswith(_BUILD_FILES):
            text = data.decode(errors="replace")
            names.update(_EXTENSION.findall(text))
            names.update(f".{word}" for word in (*_EXTENSION.findall(text), *_INNER_MODULE.findall(text)))
    return names


def _members(path: Path) -> Iterator[tuple[str, bytes]]:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as zipped:
            for entry in zipped.infolist():
                if entry.filename.endswith(_WANTED) and entry.file_size <= LARGEST_SOURCE:
                    yield entry.filename, zipped.read(entry)
        return
    with tarfile.open(path) as archive:
        for member in archive:
            wanted = member.isfile() and member.name.endswith(_WANTED) and member.size <= LARGEST_SOURCE
            if wanted and (file := archive.extractfile(member)):
                yield member.name.removeprefix("./"), file.read()


def walk(folder: Path) -> Iterator[tuple[str, bytes]]:
    seen = 0
    for root, folders, names in os.walk(folder):
        if "pyvenv.cfg" in names or "conda-meta" in folders:
            folders.clear()
            continue
        folders[:] = filter(str.isidentifier, folders)
        for path in (Path(root, name) for name in names):
            if path.as_posix().endswith(_WANTED) and path.is_file():
                if (seen := seen + 1) > _MOST_FILES:
                    raise InputError(
                        f"{folder} holds more than {_MOST_FILES} Python files.",
                        "Give --source the root of one project's checkout.",
                    )
                yield path.relative_to(folder).as_posix(), path.read_bytes()


def under(files: dict[str, bytes], prefix: str) -> dict[str, bytes]:
    return {path.removeprefix(prefix): data for path, data in files.items() if path.startswith(prefix)}


def _installed(files: dict[str, bytes], name: str) -> dict[str, bytes]:
    """The files of the packages that the project lists or is named after, or else of every top-level one."""
    own = canonicalize_name(name).replace("-", "_")
    trees = [under(files, root) for root in neighbours.PACKAGE_ROOTS]
    for tree in trees:
        if f"{own}/__init__.py" in tree or f"{own}.py" in tree:
            listed = b" ".join(data for path, data in tree.items() if path.lower() == own + _TOP_LEVEL)
            tops = {own, *set(listed.decode(errors="replace").split()) - _NOT_SHIPPED}
            return {path: data for path, data in tree.items() if re.split(r"/|\.py$", path)[0] in tops}
    for tree in trees:
        tops = {path.partition("/")[0] for path in tree if re.fullmatch(r"\w+/__init__\.py", path)}
        if tops := tops - _NOT_SHIPPED:
            return {path: data for path, data in tree.items() if path.partition("/")[0] in tops}
    return {}


def _stated(files: dict[str, bytes], key: str) -> str:
    value = _literal(files, key, "metadata", key)
    return value if isinstance(value, str) else ""


def _dependencies(files: dict[str, bytes]) -> list[str]:
    value = _literal(files, "dependencies", "options", "install_requires")
    lines = value.splitlines() if isinstance(value, str) else value if isinstance(value, list | tuple) else ()
    return [" ".join(line.split()) for line in lines if isinstance(line, str) and line.strip()]


def _literal(files: dict[str, bytes], key: str, section: str, setuptools_key: str) -> object:
    """A field of the project's metadata, if it is written as a literal."""
    try:
        project = tomllib.loads(files.get("pyproject.toml", b"").decode("utf-8-sig")).get("project", {})
        if key in project:
            return project[key]
        settings = configparser.RawConfigParser(inline_comment_prefixes="#")
        settings.read_string(files.get("setup.cfg", b"").decode("utf-8-sig"))
        if settings.has_option(section, setuptools_key):
            return settings.get(section, setuptools_key)
        tree = ast.parse(files.get("setup.py", b""))
        assigned = {ast.unparse(s.targets[0]): s.value for s in tree.body if isinstance(s, ast.Assign)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup"):
                for keyword in node.keywords:
                    if keyword.arg == setuptools_key:
                        return ast.literal_eval(assigned.get(ast.unparse(keyword.value), keyword.value))
    except (ValueError, TypeError, SyntaxError, AttributeError, RecursionError, configparser.Error):
        pass  # The directory's name and the lock's version stand in.
    return None


def _version(files: dict[str, bytes], installed: dict[str, bytes]) -> str | None:
    stated = [_stated(files, "version")]
    for path, data in installed.items():
        if path.endswith(_VERSION_FILES):
            stated.append(data.decode(errors="replace").strip())
        elif path.endswith(".py") and path.count("/") <= 1:
            stated += re.findall(r"(?m)^__version__ *= *[\"']([\w.+-]+)", data.decode(errors="replace"))
    for text in stated:
        try:
            return str(Version(text))
        except InvalidVersion:
            continue
    return None
