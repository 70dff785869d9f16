"""Reads one side of `rlbake diff`: its lock, and what the check finds in it."""

from pathlib import Path

from rlbake import check
from rlbake.base.errors import InputError
from rlbake.check.report import Finding
from rlbake.ci.git import Checkout
from rlbake.model.lock import Lock
from rlbake.publish.locate import locate, split_name
from rlbake.store import Store
from rlbake.workspace import Workspace


def read_lock(workspace: Workspace, store: Store, text: str, registry: str | None) -> Lock:
    """A variant, VARIANT@REVISION, a lock file, or a published VARIANT:TAG or VARIANT@DIGEST."""
    name, rest = split_name(workspace, text)
    if name not in workspace.names() and (Path(text).exists() or "/" in name or text.endswith(".json")):
        path = Path(text) / "lock.json" if Path(text).is_dir() else Path(text)
        if not path.is_file():
            raise InputError(f"There is no lock at {path}.", "Name a variant, or a lock.json.")
        return Lock.read(path)
    if not rest:
        return workspace.lock(name)
    if rest.startswith((":", "@sha256:")):
        if not registry:
            raise InputError(f"'{text}' names a published image.", "Give --registry, or set RLBAKE_REGISTRY.")
        with locate(workspace, registry, text) as published:
            return published.lock(store)
    path = workspace.lock_folder(name) / "lock.json"
    content = Checkout.holding(workspace.root).read(rest[1:], path)
    if content is None:
        raise InputError(f"{path} did not exist at {rest[1:]}.", "Name a revision at which it was committed.")
    return Lock.loads(content, f"{path} at {rest[1:]}")


def findings(workspace: Workspace, store: Store, lock: Lock, *, native: bool) -> tuple[Finding, ...]:
    accept = workspace.variant(lock.variant).accept if lock.variant in workspace.names() else ()
    # An add-on is native code from a host of its own.
    without = () if native else tuple(addon.name for addon in lock.addons)
    return check.check_lock(
        lock,
        store,
        accept,
        check.Options(native=native),
        without=without,
        workspace=workspace.root,
    ).findings
