"""Make small real wheels, sdists and source trees."""

import base64
import hashlib
import io
import tarfile
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

Files = Mapping[str, str | bytes]

# A whole PEP 517 backend, so that a test can build from source with no setuptools to download.
# It packs every file but its own, and reads its settings from [tool.mini].
BACKEND = """\
import os, pathlib, time, tomllib, zipfile

def _project():
    return tomllib.loads(pathlib.Path("pyproject.toml").read_text())

def get_requires_for_build_wheel(config_settings=None):
    return _project()["tool"]["mini"]["asks"]

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    project, mini = _project()["project"], _project()["tool"]["mini"]
    exec(mini["run"])
    stem = f"{project['name'].replace('-', '_')}-{project['version']}"
    metadata = f"Metadata-Version: 2.1\\nName: {project['name']}\\nVersion: {project['version']}\\n"
    metadata += "".join(f"Requires-Dist: {line}\\n" for line in project["dependencies"])
    filename = f"{stem}-{mini['tag']}.whl"
    with zipfile.ZipFile(os.path.join(wheel_directory, filename), "w", zipfile.ZIP_DEFLATED) as wheel:
        for path in pathlib.Path().rglob("*"):
            if path.is_file() and path.name not in ("pyproject.toml", "PKG-INFO", "mini.py"):
                if "__pycache__" not in path.parts:
                    wheel.writestr(zipfile.ZipInfo(str(path), time.localtime()[:6]), path.read_bytes())
        wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
        wheel.writestr(
            f"{stem}.dist-info/WHEEL", f"Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: {mini['tag']}\\n"
        )
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return filename
"""


def _bytes(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content


def _metadata(name: str, version: str, requires: Iterable[str], extras: Iterable[str] = ()) -> str:
    lines = ["Metadata-Version: 2.2", f"Name: {name}", f"Version: {version}"]
    lines += [f"Provides-Extra: {extra}" for extra in extras]
    lines += [f"Requires-Dist: {requirement}" for requirement in requires]
    return "\n".join(lines) + "\n"


def _default_files(name: str, version: str) -> Files:
    return {f"{name.replace('-', '_')}/__init__.py": f'__version__ = "{version}"\n'}


def make_wheel(
    folder: Path,
    name: str,
    version: str = "1.0",
    *,
    files: Files | None = None,
    requires: Iterable[str] = (),
    extras: Iterable[str] = (),
    scripts: Mapping[str, str] | None = None,
    executable: Iterable[str] = (),
    tag: str = "py3-none-any",
    build: str = "",
) -> Path:
    """A wheel with a true RECORD, the same bytes each time. By default it holds one package."""
    stem = f"{name.replace('-', '_')}-{version}"
    members = dict(_default_files(name, version) if files is None else files)
    members[f"{stem}.dist-info/METADATA"] = _metadata(name, version, requires, extras)
    members[f"{stem}.dist-info/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n"
    if scripts:
        lines = (f"{script} = {target}\n" for script, target in scripts.items())
        members[f"{stem}.dist-info/entry_points.txt"] = "[console_scripts]\n" + "".join(lines)
    record = ""
    for path, content in members.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(_bytes(content)).digest()).rstrip(b"=").decode()
        record += f"{path},sha256={digest},{len(_bytes(content))}\n"
    members[f"{stem}.dist-info/RECORD"] = f"{record}{stem}.dist-info/RECORD,,\n"

    folder.mkdir(parents=True, exist_ok=True)
    wheel = folder / f"{'-'.join(filter(None, (stem, build, tag)))}.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        for path, content in members.items():
            info = zipfile.ZipInfo(path, (2024, 1, 1, 0, 0, 0))
            info.external_attr = (0o100755 if path in executable else 0o100644) << 16
            archive.writestr(info, _bytes(content), zipfile.ZIP_DEFLATED)
    return wheel


def project_files(
    name: str,
    version: str = "1.0",
    *,
    files: Files | None = None,
    requires: Iterable[str] = (),
    build_requires: Iterable[str] = (),
    asks: Iterable[str] = (),
    run: str = "",
    tag: str = "py3-none-any",
) -> Files:
    """A project's tree. Its backend asks for `asks` when called, and executes `run` before it packs."""
    pyproject = f"""\
[build-system]
requires = {list(build_requires)}
build-backend = "mini"
backend-path = ["."]

[project]
name = "{name}"
version = "{version}"
dependencies = {list(requires)}

[tool.mini]
asks = {list(asks)}
tag = "{tag}"
run = '''{run}'''
"""
    own = _default_files(name, version) if files is None else files
    return {"pyproject.toml": pyproject, "mini.py": BACKEND, **own}


def write_tree(folder: Path, files: Files) -> Path:
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(_bytes(content))
    return folder


def make_sdist(folder: Path, name: str, version: str = "1.0", *, static: bool = True, **project) -> Path:
    """An sdist of `project_files(...)`. Unless `static`, its backend must be run for its metadata."""
    stem = f"{name.replace('-', '_')}-{version}"
    files = {"PKG-INFO": _metadata(name, version, project.get("requires", ()))}
    files |= project_files(name, version, **project)
    if not static:
        files["PKG-INFO"] = files["PKG-INFO"].replace("Metadata-Version: 2.2", "Metadata-Version: 2.1")
        files["pyproject.toml"] = files["pyproject.toml"].replace(
            "[project]", '[project]\ndynamic = ["optional-dependencies"]'
        )
    folder.mkdir(parents=True, exist_ok=True)
    sdist = folder / f"{stem}.tar.gz"
    with tarfile.open(sdist, "w:gz") as archive:
        for path, content in files.items():
            info = tarfile.TarInfo(f"{stem}/{path}")
            info.size = len(_bytes(content))
            archive.addfile(info, io.BytesIO(_bytes(content)))
    return sdist
