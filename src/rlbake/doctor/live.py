"""Reads an installed environment from its metadata. None of its packages, nor its .pth files, is run."""

import email.parser
import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rlbake.base import programs
from rlbake.base.errors import InputError
from rlbake.doctor.evidence import Evidence, Mention, Source
from rlbake.doctor.names import canonical, clean_version
from rlbake.doctor.paste import conda
from rlbake.doctor.paste.requirements import from_address

SHAPE = "live environment"
_HINT = "Give the environment's folder or its interpreter, such as ~/miniconda3/envs/rl/bin/python."

# Run with -S, so that `site` executes no .pth file. That leaves a virtual environment for it to find.
_PROBE = """
import json, os, platform, re, site, sys
prefixes, prefix, shared = [sys.base_prefix], sys.base_prefix, True
root = os.path.dirname(os.path.dirname(os.path.abspath(sys.executable)))
if os.path.isfile(os.path.join(root, "pyvenv.cfg")):
    with open(os.path.join(root, "pyvenv.cfg"), "rb") as file:
        shared = bool(re.search(br"(?im)^include-system-site-packages\\s*=\\s*true", file.read()))
    prefix = sys.prefix = root
folders = site.getsitepackages([prefix]) if prefix != sys.base_prefix else []
if shared:
    folders += [site.getusersitepackages()] + site.getsitepackages(prefixes)
print(json.dumps({"python": platform.python_version(), "glibc": platform.libc_ver(), "prefix": prefix,
                  "folders": folders}))
"""


@dataclass(frozen=True)
class Installed:
    name: str
    version: str
    metadata: Path
    """Its .dist-info or .egg-info."""
    source: Source | None = None
    installer: str = ""
    tags: tuple[str, ...] = ()
    build: str = ""

    @property
    def folder(self) -> Path:
        return self.metadata.parent


@dataclass(frozen=True)
class Environment:
    executable: Path
    python: str
    glibc: str
    prefix: Path
    packages: tuple[Installed, ...]
    """In the order of `sys.path`, so the first of a name is the one that is imported."""
    unreadable: int = 0

    def package(self, name: str) -> Installed | None:
        return next((package for package in self.packages if package.name == name), None)


def active_python() -> Path:
    """The interpreter that `python` starts in this shell."""
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if os.environ.get(variable):
            return Path(os.environ[variable])
    if found := shutil.which("python") or shutil.which("python3"):
        return Path(found)
    raise InputError("There is no Python on the PATH.", f"Use --python PATH. {_HINT}")


def inspect(python: Path) -> Environment:
    python = python.expanduser()
    if python.is_dir():
        python = next((p for name in ("python", "python3") if (p := python / "bin" / name).exists()), python)
    elif not python.exists() and (found := shutil.which(python)):
        python = Path(found)
    if not python.is_file() or not os.access(python, os.X_OK):
        raise InputError(f"{python} is not a Python interpreter, nor an environment that has one.", _HINT)
    try:
        command = [str(python.absolute()), "-I", "-S", "-B", "-c", _PROBE]
        answer = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=60)
        found = json.loads(answer.stdout)
        return _environment(python.absolute(), found)
    except (subprocess.TimeoutExpired, ValueError, KeyError, TypeError):
        raise InputError(f"{python} did not answer as a Python 3 interpreter does.", _HINT) from None


def _environment(executable: Path, probed: Any) -> Environment:
    sites = [Path(folder) for folder in probed["folders"]]
    folders = dict.fromkeys(folder.resolve() for site in sites for folder in (site, *_added_paths(site)))
    packages: list[Installed] = []
    unreadable = 0
    for folder in folders:
        for metadata in sorted((*folder.glob("*.dist-info"), *folder.glob("*.egg-info"))):
            package = _installed(metadata)
            if package is None:
                # pip leaves "~orch-2.6.0.dist-info" behind when an upgrade is interrupted.
                unreadable += 1
            elif folder in map(Path.resolve, sites):
                packages.append(package)
            elif not any(other.name == package.name for other in packages):
                root = folder.parent if folder.name == "src" else folder
                packages.append(replace(package, source=Source("path", str(root), editable=True)))
    libc, version = probed["glibc"]
    glibc = version if libc == "glibc" else ""
    return Environment(
        executable, probed["python"], glibc, Path(probed["prefix"]), tuple(packages), unreadable
    )


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _added_paths(site: Path) -> Iterator[Path]:
    """Where `setup.py develop` left checkouts, with their metadata inside them."""
    for listing in sorted(site.glob("*.pth")):
        for line in _text(listing).splitlines():
            if line.strip() and not line.startswith(("#", "import ", "import\t")):
                yield site / line.strip()


def _installed(metadata: Path) -> Installed | None:
    parser = email.parser.HeaderParser()
    fields = parser.parsestr(_text(metadata / "METADATA") or _text(metadata / "PKG-INFO") or _text(metadata))
    version = clean_version(fields.get("Version", ""))
    if not (fields["Name"] and version) or metadata.name.startswith("~"):
        return None
    wheel = parser.parsestr(_text(metadata / "WHEEL"))
    return Installed(
        name=canonical(fields["Name"].strip()),
        version=version,
        metadata=metadata,
        source=_direct_source(_text(metadata / "direct_url.json")),
        installer=_text(metadata / "INSTALLER").strip(),
        tags=tuple(wheel.get_all("Tag", [])),
        build=wheel.get("Build", ""),
    )


def _direct_source(text: str) -> Source | None:
    try:
        record = json.loads(text)
        address, subdirectory = record["url"], record.get("subdirectory", "")
        if vcs := record.get("vcs_info"):
            return Source("git", address, vcs.get("commit_id", ""), subdirectory)
        source = from_address(address).source
        archive = record.get("archive_info", {})
        sha256 = archive.get("hashes", {}).get("sha256") or archive.get("hash", "").partition("sha256=")[2]
        editable = bool(record.get("dir_info", {}).get("editable"))
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    return source and replace(source, subdirectory=subdirectory, sha256=sha256, editable=editable)


def add_to(evidence: Evidence, environment: Environment) -> None:
    """State the environment's packages as a listing would. A copy hidden by an earlier folder is noted."""
    evidence.fact("python", environment.python)
    if environment.glibc:
        evidence.fact("glibc", environment.glibc)
    for package in environment.packages:
        first = environment.package(package.name)
        assert first is not None
        if package.folder != first.folder:
            if package.version != first.version:
                evidence.note(f"{package.name} {first.version} hides a second copy, {package.version}.")
            continue
        # conda records the folder that it built each package in, which says nothing of this machine.
        source = None if package.installer == "conda" else package.source
        evidence.mention(Mention(package.name, SHAPE, package.version, build=package.build, source=source))
    for record in sorted((environment.prefix / "conda-meta").glob("*-*-*.json")):
        name, version, build = record.stem.rsplit("-", 2)
        if not conda.is_python_package(name, build) and name != "python":
            conda.record(evidence, name, version, build)
    if environment.unreadable:
        evidence.note(
            f"{environment.unreadable} package(s) have metadata that cannot be read, and were left out."
        )
    evidence.complete = True


def add_gpu(evidence: Evidence) -> None:
    """This machine's GPU and driver, if nvidia-smi is there to say."""
    gpus = programs.nvidia_smi("compute_cap", "driver_version")
    if gpus is None:
        evidence.note("nvidia-smi failed, so the GPU and its driver are unknown.")
        return
    for capability, driver in gpus:
        if clean_version(capability) and clean_version(driver):
            evidence.fact("capability", capability)
            evidence.fact("driver", driver.strip())
