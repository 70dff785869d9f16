"""Bring a variant's URL, git and folder sources into the store, and describe them as locked packages."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from rlbake.base import progress
from rlbake.base.errors import InputError, RlbakeError
from rlbake.model.lock import Package
from rlbake.model.platform import PLATFORM
from rlbake.model.variant import Source, Variant
from rlbake.net.fetch import WrongHashError, download
from rlbake.packages import sources
from rlbake.packages.reader.wheel_tags import wheel_rank
from rlbake.store import Store, key_of

_ARCHIVES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip")
UNKNOWN_VERSION = "0"


def _filename(url: str) -> str:
    return unquote(urlsplit(url).path.rpartition("/")[2])


def wheel_at(variant: Variant, where: str, name: str, url: str, sha256: str) -> Package:
    """The wheel at `url`, judged by its file name alone."""
    filename = _filename(url)
    try:
        found, version, _, _ = parse_wheel_filename(filename)
    except InvalidWheelFilename:
        raise InputError(
            f"{where}: '{filename}' is not a wheel's file name.", "Correct the address."
        ) from None
    if found != name:
        raise InputError(
            f"{where}: {filename} is a wheel of '{found}', not of '{name}'.", "Correct one of them."
        )
    if wheel_rank(filename, variant.python) is None:
        raise InputError(
            f"{where}: {filename} does not fit Python {variant.python} on Linux {PLATFORM.name}, glibc 2.36.",
            "Name a wheel that does. An inherited one can be left out with 'drop'.",
        )
    return Package(name=name, version=str(version), filename=filename, sha256=sha256, url=url)


def acquire(
    variant: Variant, store: Store, key: tuple[str, str], source: Source, previous: Package | None
) -> Package:
    """The source at `key`, such as ("sources", "verl"). An archive's version is not yet known."""
    name, where = key[1], f"{variant.where(*key)}: '{key[0]}'"
    if source.url and source.sha256 and _filename(source.url).endswith(".whl"):
        package = wheel_at(variant, where, name, source.url, source.sha256)
        _located(where, lambda: download(store, str(source.url), source.sha256))
        return package.model_copy(update={"size": store.path(package.sha256).stat().st_size})

    filename, path = f"{name}.zip", None
    if source.url:
        filename = re.sub(r"^[^\w]|[^\w.+-]", "_", _filename(source.url), flags=re.ASCII)
        if not filename.endswith(_ARCHIVES):
            raise InputError(
                f"{where}: the address of '{name}' does not end in a wheel's or an archive's name.",
                f"It must end in .whl or one of {', '.join(_ARCHIVES)}.",
            )
        sha256 = _located(where, lambda: download(store, str(source.url), source.sha256))
    elif source.git and source.commit:
        if previous and previous.commit == source.commit and store.has(previous.sha256):
            sha256 = previous.sha256
        else:
            sha256 = _located(
                where, lambda: _commit_archive(store, name, str(source.git), str(source.commit))
            )
    else:
        folder = variant.folder(name)
        assert folder is not None
        sha256 = _located(where, lambda: sources.add_folder(store, folder))
        path = Path(os.path.relpath(folder, variant.files[-1].parent.parent)).as_posix()
    return Package(
        name=name,
        version=UNKNOWN_VERSION,
        filename=filename,
        size=store.path(sha256).stat().st_size,
        sha256=sha256,
        url=source.url,
        git=source.git,
        commit=source.commit,
        path=path,
        subdirectory=source.subdirectory,
    )


def _commit_archive(store: Store, name: str, repository: str, commit: str) -> str:
    """`adopt` resolves several times before there is a lock that remembers the archive's hash."""
    key = key_of(repository, commit)
    known = store.record("commit", key)
    if known and store.has(known["sha256"]):
        return str(known["sha256"])
    progress.say(f"Fetching {name} from {repository}")
    sha256 = sources.add_commit(store, repository, commit)
    store.remember("commit", key, {"sha256": sha256})
    return sha256


def _located(where: str, action: Callable[[], str]) -> str:
    try:
        return action()
    except WrongHashError as error:
        raise WrongHashError(
            f"{where}: {error.message}", "If you trust that file, put its hash in the variant."
        ) from None
    except RlbakeError as error:
        raise type(error)(f"{where}: {error.message}", error.hint) from None
