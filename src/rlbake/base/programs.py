"""The one way in which rlbake runs uv, git and nvidia-smi."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from uv import find_uv_bin

from rlbake.base.errors import MachineError

# Under a git hook these would point every command at the user's own repository.
_GIT_LOCATION = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")


def uv(
    *arguments: str | Path, env: Mapping[str, str], timeout: float | None = None
) -> subprocess.CompletedProcess[str]:
    """Run rlbake's own copy of uv. `net.uv_settings.run` adds the user's index settings."""
    return subprocess.run(
        [find_uv_bin(), *arguments, "--no-python-downloads", "--no-progress", "--color", "never"],
        env={**env, "UV_NO_WRAP": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
    )


def uv_offline(*arguments: str | Path, cache: Path) -> subprocess.CompletedProcess[str]:
    """Run uv on local files, with none of the user's settings."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("UV_", "PYTHON"))}
    return uv(*arguments, "--no-config", "--offline", "--cache-dir", cache, env=env)


def git(folder: Path, *arguments: str, timeout: float | None = None) -> subprocess.CompletedProcess[bytes]:
    """Run git in `folder`. It never asks a question, and it answers in English."""
    if not shutil.which("git"):
        raise MachineError("This needs git, which is not on PATH.", "Install git.")
    env = {name: value for name, value in os.environ.items() if name not in _GIT_LOCATION}
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1", "LC_ALL": "C"}
    if timeout:
        env.setdefault("GIT_SSH_COMMAND", "ssh -o BatchMode=yes")
    command = ["git", "-C", str(folder), *arguments]
    return subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout)


def nvidia_smi(*fields: str) -> list[tuple[str, ...]] | None:
    """These fields of each GPU. Empty on a machine without nvidia-smi, and None if it fails."""
    if not (program := shutil.which("nvidia-smi")):
        return []
    command = [program, f"--query-gpu={','.join(fields)}", "--format=csv,noheader"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    rows = (tuple(cell.strip() for cell in line.split(",")) for line in answer.stdout.splitlines())
    return [row for row in rows if len(row) == len(fields)]
