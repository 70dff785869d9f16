"""Which of the user's uv settings take part in locking.

Those that say where files come from do. Those that would change the answer are the variant's to state,
or two people would get different locks from one variant.
"""

import json
import os
import tomllib
from pathlib import Path
from typing import Any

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


def environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_ANSWER_VARIABLES)}
    return kept | {"UV_NO_WRAP": "1"}


def working_directory(empty: Path) -> Path:
    """Where to run uv: in a project, `empty`, with just those of the project's settings that give access."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        settings = _read(folder / "uv.toml")
        if settings is None:
            settings = (_read(folder / "pyproject.toml") or {}).get("tool", {}).get("uv")
        if settings is not None:
            kept = _access(settings) | {"pip": _access(settings.get("pip", {}))}
            lines = (f"{key} = {_toml(value, key, folder)}\n" for key, value in kept.items())
            (empty / "uv.toml").write_text("".join(lines))
            return empty
    return Path.cwd()


def _read(path: Path) -> dict[str, Any] | None:
    try:
        return tomllib.loads(path.read_text())
    except (OSError, ValueError):
        return None


def _access(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key in _ACCESS_KEYS}


def _toml(value: Any, key: str, folder: Path) -> str:
    """`value` as inline TOML. A relative path was relative to `folder`."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {_toml(v, k, folder)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_toml(item, key, folder) for item in value) + "]"
    if key in (*_ADDRESS_KEYS, "cache-dir") and "://" not in str(value):
        value = str(folder / Path(str(value)).expanduser())
    return json.dumps(value, default=str, ensure_ascii=False)
