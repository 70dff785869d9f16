"""Real virtual environments, installed by uv from the tests' own index."""

import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin


def install(folder: Path, *requirements: str, python: str = sys.executable) -> Path:
    """Install into the environment at `folder`, made if need be. Returns its site-packages."""
    if not folder.exists():
        subprocess.run([find_uv_bin(), "venv", "-q", "--python", python, folder], check=True)
    # Copied, or an edit would reach uv's cache through the link.
    command = [
        find_uv_bin(),
        "pip",
        "install",
        "-q",
        "--link-mode",
        "copy",
        "--python",
        folder / "bin/python",
    ]
    subprocess.run([*command, *requirements], check=True)
    return next(folder.glob("lib/python*/site-packages"))
