"""The sum over an image's files that ties a report to it: see identity.py.

It imports only the standard library, so that an image's own Python can run it.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# The Python, its packages, and the lock that fixes all the rest. Runtimes add files elsewhere: the
# driver under /usr, and users and hosts under /etc.
_FOLDERS = ("/opt/python/", "/opt/rlbake/", "/opt/venv/")
SCHEME = "v1"


def counts(path: str) -> bool:
    # Python writes bytecode as it runs.
    return path.startswith(_FOLDERS) and "/__pycache__/" not in path


def total(files: Mapping[str, str]) -> str:
    return f"{SCHEME}:{hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()}"


def _walk(folder: Path) -> Iterator[Path]:
    for entry in os.scandir(folder) if folder.is_dir() else ():
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(Path(entry))
        elif entry.is_symlink() or entry.is_file():
            yield Path(entry)


def _content(path: Path) -> str:
    if path.is_symlink():
        return f"-> {os.readlink(path)}"
    hasher = hashlib.sha256()  # An image may have Python 3.10, which has no file_digest.
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            hasher.update(chunk)
    return hasher.hexdigest()


def contents_on_disk(root: Path) -> str:
    found = (path for folder in _FOLDERS for path in _walk(root / folder.strip("/")))
    paths = {name: path for path in found if counts(name := f"/{path.relative_to(root)}")}
    with ThreadPoolExecutor(8) as pool:
        return total(dict(zip(paths, pool.map(_content, paths.values()), strict=True)))


if __name__ == "__main__":
    print(contents_on_disk(Path("/")))
