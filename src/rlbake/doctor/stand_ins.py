"""Finds releases to stand in for a checkout, and tests stated versions against a traceback's source lines."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from packaging.version import Version

from rlbake.base.errors import InputError
from rlbake.doctor.evidence import Frame
from rlbake.packages.reader import pins
from rlbake.packages.reader.distribution import Distribution, UnreadableError
from rlbake.store import Store

# Trying many releases is quick only for a small package, such as a trainer.
_SMALL = 4_000_000
_TRIED = 10
_MOST_FILES = 12


@dataclass(frozen=True)
class StandIn:
    version: str
    has_the_lines: bool
    """The traceback's lines of this package are all in this release."""


def stand_ins(
    name: str, stated: str | None, frames: Sequence[Frame], python: str, store: Store
) -> list[StandIn]:
    """The releases that a checkout with these frames most resembles. `stated` is what it calls itself."""
    files = {
        version: file for version, file in pins.releases(name, python).items() if not version.is_prerelease
    }
    versions = sorted(files, reverse=True)
    small = all((files[version].size or 0) <= _SMALL for version in versions[:_TRIED])
    quoted = [frame for frame in frames if frame.text]
    if stated:
        # A development version is named for the release that it comes before, but forks are slow to rename.
        below = [version for version in versions if version < Version(stated)]
        above = [version for version in reversed(versions) if version >= Version(stated)]
        near = [*below[:1], *above[:1]]
        tried = [*near, *below[1:4], *above[1:2]] if small and quoted else near
    else:
        near, tried = [], versions[:_TRIED] if small and quoted else []
    if not quoted:
        return [StandIn(str(version), False) for version in near]
    with ThreadPoolExecutor(4) as pool:
        distances = list(pool.map(lambda version: distance(name, str(version), quoted, python, store), tried))
    fitting = sorted((far, order) for order, far in enumerate(distances) if far is not None)
    return [StandIn(str(tried[order]), True) for _, order in fitting[:2]] or [
        StandIn(str(version), False) for version in near
    ]


def distance(name: str, version: str, frames: Sequence[Frame], python: str, store: Store) -> int | None:
    """How far, in lines, the frames are from where this release has their text. None if it lacks one."""
    release = _opened(name, version, python, store)
    if release is None:
        return None
    paths = {path.lower(): path for path in release.python_files}
    total = 0
    for frame in frames:
        source = release.source(paths[frame.path]).decode(errors="replace") if frame.path in paths else ""
        wanted = "".join(frame.text.lower().split())
        lines = enumerate(source.lower().splitlines(), 1)
        places = [number for number, line in lines if "".join(line.split()).startswith(wanted)]
        if not places:
            return None
        total += min(abs(number - frame.line) for number in places)
    return total


def files_naming(name: str, version: str, words: Sequence[str], python: str, store: Store) -> list[str]:
    """The release's files that hold one of `words`. A word that is all over the release tells nothing."""
    release = _opened(name, version, python, store)
    holders = [list(release.mentioning(word)) for word in words] if release else []
    return [path for paths in holders if len(paths) <= _MOST_FILES for path in paths]


def source_of(name: str, version: str, path: str, python: str, store: Store) -> str:
    """One of the release's Python files, or nothing if it has no such file."""
    release = _opened(name, version, python, store)
    return release.source(path).decode(errors="replace") if release and path in release.python_files else ""


def _opened(name: str, version: str, python: str, store: Store) -> Distribution | None:
    try:
        return pins.read(pins.find(pins.Pin(name, Version(version)), python, store), store)
    except (InputError, UnreadableError):
        return None
