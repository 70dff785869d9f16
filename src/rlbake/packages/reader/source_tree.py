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
from collections.abc import Iterator, Mapping
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from rlbake.base.errors import InputError
from rlbake.packages.reader.distribution import Distribution, UnreadableError
from rlbake.packages.reader.wheel import LARGEST_SOURCE

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "PKG-INFO")
_TOP_LEVEL = ".egg-info/top_level.txt"
_WANTED = (".py", *_PROJECT_FILES, "/version/version", "version.txt", "VERSION", _TOP_LEVEL)
_PACKAGE_ROOTS = ("", "src/", "python/", "lib/")
_NOT_SHIPPED = {"test", "tests", "testing", "docs", "doc", "examples", "benchmarks", "build", "dist", "setup"}
_MOST_FILES = 50_000


def archived(name: str, version: str, path: Path, sha256: str, subdirectory: str = "") -> Distribution:
    try:
        files = dict(_members(path))
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError) as error:
        raise UnreadableError(f"the source archive is damaged: {str(error).splitlines()[0]}") from None
    tops = {path.partition("/")[0] for path in files}
    if len(tops) == 1 and not tops & set(_PROJECT_FILES):
        files = _under(files, f"{tops.pop()}/")
    files = _under(files, f"{subdirectory.strip('/')}/") if subdirectory else files
    installed = _installed(files, name)
    if not installed:
        raise UnreadableError("no Python package can be found in the source archive without building it")
    return _distribution(name, version, installed, files.get("PKG-INFO", b""), sha256)


def checkout(folder: Path, versions: Mapping[str, str]) -> Distribution:
    """The user's own code. If it does not state its version, it takes the one in `versions`."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.", "Give --source the root of a checkout.")
    folder = folder.resolve()
    if (folder / "__init__.py").is_file() and not any((folder / file).is_file() for file in _PROJECT_FILES):
        files = {f"{folder.name}/{path}": data for path, data in _walk(folder)}
    else:
        files = dict(_walk(folder))
    name = _stated(files, "name")
    installed = _installed(files, name or folder.name) or {
        path: data for path, data in files.items() if path.endswith(".py") and path != "setup.py"
    }
    if not installed:
        raise InputError(f"{folder} holds no Python code.", "Give --source the root of a checkout.")
    tops = sorted({path.partition("/")[0] for path in installed if "/" in path})
    name = canonicalize_name(name or next((top for top in tops if top in versions), "") or folder.name)
    digest = hashlib.sha256()
    for path, data in sorted(installed.items()):
        digest.update(f"{path}\0{len(data)}\0".encode() + data)
    version = _version(files, installed) or versions.get(name, "0")
    return _distribution(name, version, installed, b"", digest.hexdigest())


def _distribution(
    name: str, version: str, files: dict[str, bytes], metadata: bytes, sha256: str
) -> Distribution:
    sizes = {path: len(data) for path, data in files.items()}
    return Distribution(name, version, sizes, files.__getitem__, None, metadata, sha256, complete=False)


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


def _walk(folder: Path) -> Iterator[tuple[str, bytes]]:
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


def _under(files: dict[str, bytes], prefix: str) -> dict[str, bytes]:
    return {path.removeprefix(prefix): data for path, data in files.items() if path.startswith(prefix)}


def _installed(files: dict[str, bytes], name: str) -> dict[str, bytes]:
    """The files of the packages that the project lists or is named after, or else of every top-level one."""
    own = canonicalize_name(name).replace("-", "_")
    trees = [_under(files, root) for root in _PACKAGE_ROOTS]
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
    """A field of the project's metadata, if it is written as a literal."""
    try:
        project = tomllib.loads(files.get("pyproject.toml", b"").decode("utf-8-sig")).get("project", {})
        if isinstance(project.get(key), str):
            return str(project[key])
        settings = configparser.RawConfigParser()
        settings.read_string(files.get("setup.cfg", b"").decode("utf-8-sig"))
        if settings.has_option("metadata", key):
            return settings.get("metadata", key)
        for node in ast.walk(ast.parse(files.get("setup.py", b""))):
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup"):
                for keyword in node.keywords:
                    if keyword.arg == key and isinstance(keyword.value, ast.Constant):
                        return str(keyword.value.value)
    except (ValueError, SyntaxError, AttributeError, configparser.Error):
        pass  # The folder's name and the lock's version stand in.
    return ""


def _version(files: dict[str, bytes], installed: dict[str, bytes]) -> str | None:
    stated = [_stated(files, "version")]
    for path, data in installed.items():
        if not path.endswith(".py"):
            stated.append(data.decode(errors="replace").strip())
        elif path.count("/") <= 1:
            stated += re.findall(r"(?m)^__version__ *= *[\"']([\w.+-]+)", data.decode(errors="replace"))
    for text in stated:
        try:
            return str(Version(text))
        except InvalidVersion:
            continue
    return None
