"""Which of the user's uv settings take part in locking and fetching.

Those that say where files come from do. Those that would change the answer are the variant's to state,
or two people would get different locks from one variant.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomlkit

from rlbake.base import formats, programs
from rlbake.base.errors import InputError
from rlbake.base.files import read_text

_ANSWER_VARIABLES = (
    "UV_BUILD_CONSTRAINT",
    "UV_CONSTRAINT",
    "UV_EXCLUDE",
    "UV_FORK_STRATEGY",
    "UV_MANAGED_PYTHON",
    "UV_NO_BINARY",
    "UV_NO_BUILD",
    "UV_ONLY_BINARY",
    "UV_OVERRIDE",
    "UV_PRERELEASE",
    "UV_RESOLUTION",
    "UV_TORCH_BACKEND",
)
_ADDRESS_KEYS = {"index-url", "extra-index-url", "find-links", "url"}
_ACCESS_KEYS = {
    *_ADDRESS_KEYS,
    "allow-insecure-host",
    "cache-dir",
    "http-proxy",
    "https-proxy",
    "index",
    "index-strategy",
    "keyring-provider",
    "no-cache",
    "no-index",
    "no-proxy",
    "offline",
}


_project = Path()


def use_project(folder: Path) -> None:
    """Look for a project's settings from `folder`, the workspace, and not from the current folder."""
    global _project
    _project = folder


def run(
    *arguments: str | Path, own: Mapping[str, Any] | None = None, timeout: float | None = None
) -> subprocess.CompletedProcess[str]:
    """Run uv with the user's settings for reaching an index, and with none of their other settings.

    `own` are settings of rlbake's that uv has no option for.
    """
    dropped = (*_ANSWER_VARIABLES, "UV_CONFIG_FILE", "UV_NO_CONFIG")
    env = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    # The file may hold credentials, so it lives in a private directory.
    with tempfile.TemporaryDirectory(prefix="rlbake-") as folder:
        settings = Path(folder, "uv.toml")
        settings.write_text(tomlkit.dumps({**access(), **(own or {})}), encoding="utf-8")
        return programs.uv(*arguments, "--config-file", settings, "--system-certs", env=env, timeout=timeout)


def access() -> dict[str, Any]:
    """The settings that give access, from all of uv's files, merged as uv merges them."""
    merged: dict[str, Any] = {}
    for path, settings in _files():
        kept = _access(settings) | {"pip": _access(settings.get("pip", {}))}
        merged = _under(merged, _anchored(kept, "", path.parent))
    return merged


def _files() -> Iterator[tuple[Path, dict[str, Any]]]:
    """The project's, the user's and the system's, in that order of priority."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        if (settings := _read(path := Path(named).absolute())) is None:
            raise InputError(f"UV_CONFIG_FILE names {path}, which does not exist.", "Correct or unset it.")
        yield path, settings
        return
    if os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true", "yes", "on"):
        return
    start = _project.resolve()
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    for candidates in (
        [folder / name for folder in (start, *start.parents) for name in ("uv.toml", "pyproject.toml")],
        [Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "uv/uv.toml"],
        [Path(folder) / "uv/uv.toml" for folder in (*system, "/etc")],
    ):
        for path in candidates:
            if (settings := _read(path)) is not None:
                yield path, settings
                break


def _read(path: Path) -> dict[str, Any] | None:
    try:
        settings = formats.toml(read_text(path), str(path), "Correct uv's settings there.")
    except OSError:
        return None
    except InputError:
        if path.name == "pyproject.toml":  # uv passes over a broken one too.
            return None
        raise
    return settings.get("tool", {}).get("uv") if path.name == "pyproject.toml" else settings


def _access(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key in _ACCESS_KEYS}


def _under(first: Any, second: Any) -> Any:
    if isinstance(first, dict) and isinstance(second, dict):
        return second | {key: _under(value, second.get(key)) for key, value in first.items()}
    return first + second if isinstance(first, list) and isinstance(second, list) else first


def _anchored(value: Any, key: str, folder: Path) -> Any:
    """`value` with each relative path made absolute."""
    if isinstance(value, dict):
        return {name: _anchored(item, name, folder) for name, item in value.items()}
    if isinstance(value, list):
        return [_anchored(item, key, folder) for item in value]
    if key in (*_ADDRESS_KEYS, "cache-dir") and "://" not in str(value):
        return str(folder / os.path.expanduser(str(value)))
    return value
