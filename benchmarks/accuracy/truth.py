"""Really imports a lock's entry modules, from its wheels unpacked side by side."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

from rlbake.check import Finding
from rlbake.model.lock import Lock
from rlbake.store import Store

_START = """
import importlib, inspect, json, site, sys
directories, given = json.loads(sys.argv[1])
sys.path += directories
for directory in directories:
    site.addsitedir(directory)
"""
_IMPORT = "for name in given:\n    importlib.import_module(name)"
# Raises unless the symbol is there: as a module, an attribute or a parameter.
_LOOK_UP = """
import pkgutil
holder, _, name = given.rpartition(".")
try:
    pkgutil.resolve_name(given)
except (ImportError, AttributeError):
    found = pkgutil.resolve_name(holder)
    parameters = inspect.signature(found).parameters if callable(found) else {}
    assert name in parameters and parameters[name].default is not inspect.Parameter.empty
"""


def _unpacked(sha256: str, store: Store) -> Path:
    directory = store.directory("unpacked") / sha256[:16]
    with store.exclusive(f"unpack-{sha256}"):
        if not directory.is_dir():
            with store.scratch() as draft, zipfile.ZipFile(store.path(sha256)) as archive:
                archive.extractall(draft / "wheel")
                (draft / "wheel").rename(directory)
    return directory


def _run(lock: Lock, store: Store, code: str, given: object) -> str:
    directories = [str(_unpacked(package.sha256, store)) for package in lock.packages]
    command = [sys.executable, "-IS", "-Wignore", "-c", _START + code, json.dumps([directories, given])]
    with store.scratch() as home:
        done = subprocess.run(command, capture_output=True, text=True, cwd=home, env={"HOME": str(home)})
    return done.stderr.strip()[-3000:] or f"exit status {done.returncode}" if done.returncode else ""


def failure(lock: Lock, store: Store) -> str:
    """The end of the traceback. Empty if the entry modules import."""
    return _run(lock, store, _IMPORT, lock.entry)


def confirms(finding: Finding, lock: Lock, store: Store) -> bool:
    """For an error in a function, which importing does not run: whether Python agrees about the symbol."""
    settles = finding.kind in ("missing-module", "missing-name", "signature")
    return settles and bool(_run(lock, store, _LOOK_UP, finding.symbol))
