"""Bring locked packages' files into the store, whichever kind of source they have."""

from collections.abc import Iterable
from pathlib import Path

from rlbake.base import progress
from rlbake.base.errors import MachineError, VerdictError
from rlbake.model.lock import Package
from rlbake.net.fetch import fetch
from rlbake.packages import sources
from rlbake.store import Store


def gather(store: Store, packages: Iterable[Package], workspace: Path) -> None:
    """Download or archive what the store lacks. Local folders lie relative to `workspace`."""
    packages = list(packages)
    fetch(store, packages)
    for package in packages:
        if (package.git or package.path) and not store.has(package.sha256):
            _archive(store, package, workspace)


def _archive(store: Store, package: Package, workspace: Path) -> None:
    if package.path:
        if sources.add_folder(store, workspace / package.path) != package.sha256:
            raise VerdictError(
                f"The folder {package.path} has changed since {package.name} was locked.",
                "Run `rlbake lock`.",
            )
        return
    assert package.git and package.commit
    progress.say(f"Fetching {package.name} from {package.git}")
    found = sources.add_commit(store, package.git, package.commit)
    if found != package.sha256:
        raise MachineError(
            f"Commit {package.commit} of {package.git} gave other files than were locked: "
            f"expected the hash {package.sha256}, got {found}.",
            "A git filter on one of the two machines may rewrite files. "
            f"If you trust these, run `rlbake lock --upgrade-package {package.name}`.",
        )
