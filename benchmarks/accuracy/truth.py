"""Really imports a lock's modules. Each wheel is installed once, in a directory of its own."""

import ast
import contextlib
import functools
import itertools
import json
import platform
import re
import subprocess
from pathlib import Path
from typing import Literal

from benchmarks.accuracy.stacks import MODEL
from rlbake.check import Finding
from rlbake.model.lock import Lock, Package, System
from rlbake.net import uv_settings
from rlbake.packages.interpreter import interpreter
from rlbake.store import Store, key_of

Ruling = Literal["confirmed", "false", "unsettled"]

_START = """
import importlib, json, os, site, sys
directories, given = json.loads(sys.argv[1])
sys.path += directories
for directory in directories:
    # Old namespace packages would each hide the others' directories, which in one site-packages they do not.
    for name in sorted(os.listdir(directory)):
        if name.endswith(".pth") and not name.endswith("-nspkg.pth"):
            site.addpackage(directory, name, None)
"""
_IMPORT = "for name in given:\n    importlib.import_module(name)"
# The one step of a function that a finding is about. It raises as the function would.
_USE = """
import inspect, pkgutil
kind, symbol, raises, module = given
holder, _, name = symbol.rpartition(".")
if kind == "missing-module":
    importlib.import_module(symbol)
elif kind == "missing-name" and "cannot import name" in raises:
    exec(f"from {holder} import {name}")
elif kind == "missing-name":
    getattr(pkgutil.resolve_name(holder), name)
elif "unexpected keyword" in raises:
    if kind == "override":  # It is the replacement that refuses the keyword, and not the original.
        try:
            inspect.signature(pkgutil.resolve_name(holder)).bind_partial(**{name: None})
        except TypeError:
            sys.exit("The original refuses it too.")
        holder = f"{module}:{raises.split()[1].removesuffix('()')}"
    inspect.signature(pkgutil.resolve_name(holder)).bind_partial(**{name: None})
else:
    sys.exit("This use cannot be run alone.")
"""
# Wheels that share a directory may fail so only because they are apart, and are then tried in one place.
_NOT_FOUND = re.compile(r"No module named '\w+\.|cannot open shared object file")
_LONGEST_IMPORT = 90
_OFFLINE = {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1", "OMP_NUM_THREADS": "1"}


@functools.cache
def _python(store: Store) -> Path:
    return interpreter(MODEL.toolchain, store)


@functools.cache
def system() -> System | None:
    """This machine's Debian packages, which give the imports their libraries. None on another system."""
    assert MODEL.system
    if platform.freedesktop_os_release().get("VERSION_CODENAME") != MODEL.system.suite:
        return None
    fields = "${db:Status-Status} ${Package} ${Version}\\n"
    listed = subprocess.check_output(["dpkg-query", "--show", f"--showformat={fields}"], text=True)
    rows = (line.split()[1:] for line in listed.splitlines() if line.startswith("installed "))
    any_file = MODEL.system.packages[0]
    packages = tuple(any_file.model_copy(update={"name": name, "version": version}) for name, version in rows)
    return MODEL.system.model_copy(update={"packages": packages})


def _installed(package: Package, store: Store) -> Path:
    directory = store.directory("installed") / f"{package.name}-{package.version}"
    with store.exclusive(f"install-{package.sha256}"):
        if not directory.is_dir():
            with store.scratch() as draft:
                (draft / package.filename).symlink_to(store.path(package.sha256))
                options = ("--no-deps", "--no-cache", "--python", str(_python(store)))
                target = ("--target", str(draft / "site"), str(draft / package.filename))
                uv_settings.run("pip", "install", *options, *target).check_returncode()
                (draft / "site").rename(directory)
    return directory


def _run(lock: Lock, store: Store, code: str, given: object, together: bool = False) -> str:
    """The end of the traceback, or nothing. It is kept, so that a second run repeats only the checks."""
    hashes = sorted(package.sha256 for package in lock.packages)
    key = key_of(hashes, _START, code, given, *["together"] * together)
    if (saved := store.record("truth", key)) is None:
        directories = [_installed(package, store) for package in lock.packages]
        with store.scratch() as home:
            if together:
                for directory in directories:
                    subprocess.run(["cp", "-alf", f"{directory}/.", home / "site"], check=True)
                directories = [home / "site"]
            done = _python_with(directories, store, home, code, given)
        text = done.stderr.strip().replace(f"{store.directory('installed')}/", "").replace(f"{home}/", "")
        saved = {"failure": (text[-6000:] or f"exit status {done.returncode}") if done.returncode else ""}
        store.remember("truth", key, saved)
    if not together and _NOT_FOUND.search(saved["failure"]):
        return _run(lock, store, code, given, together=True)
    return str(saved["failure"])


def _python_with(
    directories: list[Path], store: Store, home: Path, code: str, given: object
) -> subprocess.CompletedProcess[str]:
    # In one environment, each of these would be found by a path relative to the library that needs it.
    places = itertools.product(directories, ("nvidia/*/lib", "lib"))
    libraries = [str(path) for directory, pattern in places for path in directory.glob(pattern)]
    argument = json.dumps([list(map(str, directories)), given])
    command = [str(_python(store)), "-I", "-Wignore", "-c", f"{_START}{code}\nos._exit(0)", argument]
    command = ["timeout", "--verbose", "--signal=KILL", str(_LONGEST_IMPORT), *command]
    env = _OFFLINE | {"HOME": str(home), "PATH": "/usr/bin", "LD_LIBRARY_PATH": ":".join(libraries)}
    return subprocess.run(command, capture_output=True, text=True, cwd=home, env=env)


def failure(lock: Lock, store: Store) -> str:
    """How importing the entry modules fails. Empty if it does not."""
    return _run(lock, store, _IMPORT, lock.entry)


def _runs_on_import(finding: Finding, lock: Lock, store: Store) -> bool:
    path, _, line = finding.where.partition(":")
    package = lock.package(finding.consumer)
    if not (package and line):
        return True
    if finding.kind == "override":  # It lies on a `def` line, and fails only when that method is called.
        return False
    with contextlib.suppress(SyntaxError):
        for node in ast.walk(ast.parse((_installed(package, store) / path).read_bytes())):
            is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
            if is_function and node.body[0].lineno <= int(line) <= node.end_lineno:
                return False
    return True


def settle(finding: Finding, lock: Lock, store: Store) -> Ruling:
    """Whether Python raises what the error says. It is `unsettled` if something else is raised first."""
    if finding.explains(failure(lock, store)):
        return "confirmed"
    path = finding.where.partition(":")[0]
    module = path.partition(".")[0].partition("-")[0].removesuffix("/__init__").replace("/", ".")
    if _runs_on_import(finding, lock, store):
        raised = _run(lock, store, _IMPORT, [module])
        if not raised or finding.explains(raised):
            return "confirmed" if raised else "false"
    raised = _run(lock, store, _USE, [finding.kind, finding.symbol, finding.raises, module])
    if not raised:
        return "false"
    return "confirmed" if finding.explains(raised) else "unsettled"
