"""Opens a lock's packages as they will be installed: patched, and from the store if they are there."""

from collections.abc import Collection
from pathlib import Path

from rlbake.model.lock import Addon, Lock, Package
from rlbake.net import http
from rlbake.net.fetch import locate
from rlbake.packages import wheels
from rlbake.packages.inputs import gather
from rlbake.packages.reader import source_tree, wheel
from rlbake.packages.reader.distribution import Distribution
from rlbake.packages.wheels import prepared
from rlbake.store import Store


def read(lock: Lock, package: Package, store: Store, workspace: Path) -> Distribution:
    name, version = package.name, package.version
    compiled = package.build is not None and package.build.native
    ready = prepared(lock, store, package) if compiled or package.build is None else None
    edited = package.assembly or any(patch.package == name for patch in lock.patches)
    # Once an add-on's wheel is here, it is read without the files that it leaves to other packages.
    edited = edited or (package.build is None and store.has(package.sha256))
    if ready is None and not compiled and edited:
        (ready,) = wheels.prepare(lock, store, [package], workspace=workspace)
    if ready:
        return wheel.on_disk(name, version, ready.path, ready.sha256, store)
    if package.build or package.path:
        gather(store, [package], workspace)
        path = store.path(package.sha256)
        if package.build is None:
            return wheel.on_disk(name, version, path, package.sha256, store)
        locked = lock.versions() if package.git or package.path else None
        return source_tree.archived(name, version, path, package.sha256, package.subdirectory or "", locked)

    def address() -> str:
        for url in locate(package):
            return url
        raise http.NotFoundError(
            f"{package.filename} is locked, but is no longer to be found.",
            f"Use a mirror that has it, or move the pin with `rlbake lock --upgrade-package {name}`.",
        )

    return wheel.on_index(name, version, store, package.sha256, package.size, address)


def addon_package(addon: Addon, store: Store) -> Package:
    """The prebuilt wheel once it is fetched. Until then another form stands in: its Python is the same."""
    fetched = addon.prebuilt is not None and store.has(addon.prebuilt.sha256)
    forms = addon.forms()
    package = addon.prebuilt if fetched else forms.get("fallback") or addon.source or addon.prebuilt
    assert package
    return package


def addons(lock: Lock, without: Collection[str]) -> list[Addon]:
    return [addon for addon in lock.addons if addon.name not in without]
