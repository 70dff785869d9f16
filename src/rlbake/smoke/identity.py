"""Ties a report to an image.

An image cannot hold its own digest, so a job started inside one cannot name it. It records a sum
over the files that it is about to test instead, and the same sum can be taken from an image's layers.
The lock alone would not do: one lock gives several images, and a container's files can be edited.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rlbake.base.files import sha256_of
from rlbake.oci import compare
from rlbake.oci.image import Image
from rlbake.smoke.report import Report
from rlbake.store import Store, key_of

# The Python, its packages, and the lock that fixes all the rest. Runtimes add files elsewhere: the
# driver under /usr, and users and hosts under /etc.
_FOLDERS = ("/opt/python/", "/opt/rlbake/", "/opt/venv/")
_SCHEME = "v1"


def _counts(path: str) -> bool:
    # Python writes bytecode as it runs.
    return path.startswith(_FOLDERS) and "/__pycache__/" not in path


def _sum(files: Mapping[str, str]) -> str:
    return f"{_SCHEME}:{hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()}"


def _walk(folder: Path) -> Iterator[Path]:
    for entry in os.scandir(folder) if folder.is_dir() else ():
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(Path(entry))
        elif entry.is_symlink() or entry.is_file():
            yield Path(entry)


def contents_on_disk(root: Path) -> str:
    def content(path: Path) -> str:
        return f"-> {os.readlink(path)}" if path.is_symlink() else sha256_of(path)

    found = (path for folder in _FOLDERS for path in _walk(root / folder.strip("/")))
    paths = {name: path for path in found if _counts(name := f"/{path.relative_to(root)}")}
    with ThreadPoolExecutor(8) as pool:
        return _sum(dict(zip(paths, pool.map(content, paths.values()), strict=True)))


def contents_of(image: Image, store: Store) -> str:
    """Reads every layer once; the answer is then kept under the image's digest."""
    key = key_of(_SCHEME, image.config_digest)
    if known := store.record("image-contents", key):
        return str(known["contents"])
    tree = compare.file_system(image)
    contents = _sum(
        {
            path: entry.contents.rpartition(" ")[2] if entry.kind == "file" else f"-> {entry.link}"
            for path, entry in tree.items()
            if _counts(path) and entry.kind in ("file", "symbolic link")
        }
    )
    store.remember("image-contents", key, {"contents": contents})
    return contents


def describes(report: Report, image: Image, store: Store) -> bool:
    """Whether the report is of this very image."""
    if report.image.digest:
        return report.image.digest == image.config_digest
    return report.image.contents is not None and report.image.contents == contents_of(image, store)
