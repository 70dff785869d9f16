"""Searches through all the Python files of a wheel. Results are kept, and updated file by file."""

import functools
import os
import re
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from rlbake.check.python.wheel_cache import WheelCache
from rlbake.packages.reader import search_path
from rlbake.packages.reader.distribution import Distribution
from rlbake.store import Store

Query = tuple[str, ...]
"""The name of a method of `Texts`, and its arguments."""
_DEFINITION = re.compile(rb"def (\w+)\(")
# By then, listing the lines of every word in a small package has become cheaper than searching on.
_SEARCHES_BEFORE_LISTING = 300


def _unpacked(wheel: Distribution, paths: Sequence[str]) -> Callable[[str], bytes]:
    """A way to read these files again and again. In memory, those of large packages would take 100 MB."""
    if wheel.is_small:
        return {path: wheel.source(path) for path in paths}.__getitem__
    spans: dict[str, tuple[int, int]] = {}

    def read(path: str) -> bytes:
        return os.pread(file.fileno(), *spans[path])

    try:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(read, file.close)
        for path in paths:
            source = wheel.source(path)
            spans[path] = len(source), file.tell()
            if file.write(source) < len(source):
                return wheel.source
    except OSError:  # With no room for them, they are unpacked anew for each search.
        return wheel.source
    return read


class Texts:
    """Some of a wheel's files. Each search gives those in which it finds something, and asks nothing more."""

    def __init__(self, wheel: Distribution, paths: Sequence[str]) -> None:
        self._wheel, self._paths = wheel, paths
        self._lines: dict[str, list[tuple[str, bytes]]] = {}

    def mentioning(self, text: str) -> Iterable[str]:
        needle = text.encode()
        return (path for path, source in self._sources() if needle in source)

    def naming(self, word: str) -> Iterable[str]:
        whole = re.compile(rf"{re.escape(word)}\b(?<!\w{re.escape(word)})".encode())
        return (path for path in self.mentioning(word) if whole.search(self._source(path)))

    def writing(self, word: str, pattern: str, beside: str) -> Iterable[str]:
        """With a line that matches `pattern`, in which {} stands for `word`, and with `beside` anywhere."""
        lines = self._lines_with(word)
        matches = re.compile(pattern.replace("{}", re.escape(word)).encode() if lines else b"").search
        found = dict.fromkeys(path for path, line in lines if matches(line))
        return (path for path in found if not beside or beside.encode() in self._source(path))

    def extending_path(self, *folders: str) -> Iterable[str]:
        """That add to `sys.path`, and lie in one of these directories or name it from a directory above."""
        for path in self._paths:
            here = path.rpartition("/")[0]
            if below := [f"{each}/" for each in folders if f"{each}/".startswith(f"{here}/")]:
                source = self._wheel.source(path)
                added = {f"{here}/{each}" for each in search_path.added_by(source)}
                if added and (here in folders or (b"__file__" in source and not added.isdisjoint(below))):
                    yield path

    def defining(self, name: str) -> Iterable[str]:
        """Each file as often as it has a function or a method of this name."""
        return self._definitions.get(name.encode(), ())

    def offering(self, text: str) -> Iterable[str]:
        """With `text` after their `__all__`, or anywhere if they have none."""
        needle = text.encode()
        return (path for path, (offer, _) in self._offers.items() if needle in offer)

    def listing(self, name: str) -> Iterable[str]:
        """With `name` as a string after their `__all__`."""
        return (path for path in self.offering(f'"{name}"') if self._offers[path][1])

    @functools.cached_property
    def _source(self) -> Callable[[str], bytes]:
        return _unpacked(self._wheel, self._paths)

    def _sources(self) -> Iterator[tuple[str, bytes]]:
        return ((path, self._source(path)) for path in self._paths)

    @functools.cached_property
    def _offers(self) -> dict[str, tuple[bytes, bool]]:
        places = ((path, text, text.find(b"__all__")) for path, text in self._sources())
        return {path: (text[max(0, at) :], at >= 0) for path, text, at in places}

    @functools.cached_property
    def _definitions(self) -> dict[bytes, list[str]]:
        found = defaultdict(list)
        for path, text in self._sources():
            for name in _DEFINITION.findall(text):
                found[name].append(path)
        return found

    def _lines_with(self, word: str) -> list[tuple[str, bytes]]:
        if self._wheel.is_small and len(self._lines) > _SEARCHES_BEFORE_LISTING and word.isidentifier():
            return self._lines_by_word.get(word.encode(), [])
        if word not in self._lines:
            texts = ((path, self._source(path)) for path in self.mentioning(word))
            self._lines[word] = [(path, line) for path, text in texts for line in _lines(text, word.encode())]
        return self._lines[word]

    @functools.cached_property
    def _lines_by_word(self) -> dict[bytes, list[tuple[str, bytes]]]:
        found = defaultdict(list)
        for path, text in self._sources():
            for row in ((path, line) for line in text.split(b"\n") if not _is_comment(line)):
                for word in set(re.findall(rb"\w+", row[1])):
                    found[word].append(row)
        return found


def _is_comment(line: bytes) -> bool:
    return line.lstrip().startswith(b"#")


def _lines(text: bytes, needle: bytes) -> Iterator[bytes]:
    at = text.find(needle)
    while at >= 0:
        end = text.find(b"\n", at)
        end = len(text) if end < 0 else end
        line = text[text.rfind(b"\n", 0, at) + 1 : end]
        if not _is_comment(line):
            yield line
        at = text.find(needle, end)


class Searches:
    def __init__(self, wheel: Distribution, store: Store) -> None:
        self._wheel, self._cache = wheel, WheelCache(store, wheel, "searches")
        self._stamps = {path: wheel.stamp(path) for path in wheel.python_files}
        stamps, saved = self._load()
        self.changed = [path for path, stamp in self._stamps.items() if stamps.get(path) != stamp]
        """The files that are not as they were when searches were last made in this package."""
        self._same = self._stamps.keys() - self.changed
        self._earlier = saved
        self._results = {} if stamps != self._stamps else saved
        self._all, self._new = Texts(wheel, wheel.python_files), Texts(wheel, self.changed)
        self._unsaved = stamps != self._stamps

    def _load(self) -> tuple[dict[str, object], dict[Query, list[str]]]:
        return self._cache.load() or ({}, {})

    def result(self, query: Query) -> list[str]:
        if query not in self._results:
            texts = self._new if query in self._earlier else self._all
            kept = filter(self._same.__contains__, self._earlier.get(query, ()))
            self._results[query] = sorted([*kept, *getattr(texts, query[0])(*query[1:])])
            self._unsaved = True
        return self._results[query]

    def save(self) -> None:
        if self._unsaved and not self._wheel.unreadable:
            stamps, others = self._load()  # Another process may have added to them.
            self._cache.save(
                (self._stamps, others | self._results if stamps == self._stamps else self._results)
            )
            self._unsaved = False
