"""An add-on's wheel: prebuilt where its host answers, or compiled from its locked source."""

from pathlib import Path

from rlbake.errors import InputError, MachineError
from rlbake.lock.model import Addon, Lock, Package
from rlbake.store import Store
from rlbake.wheels.preparing import Builder, Wheel, prepare


class PrebuiltUnreachable(MachineError):
    """The host of an add-on's prebuilt wheel can't be reached. The image can be built without it."""


def chosen(addon: Addon, *, from_source: bool) -> Package:
    """The form of the add-on that `obtain` prepares. One with no prebuilt wheel is always compiled."""
    package = addon.source if from_source else addon.prebuilt or addon.source
    if package is None:
        raise InputError(
            f"{addon.name} {addon.version} has no source to build from.",
            f"Add [addons.{addon.name}.build] for the index's sdist, or [addons.{addon.name}.source].",
        )
    return package


def obtain(
    lock: Lock,
    addon: Addon,
    store: Store,
    *,
    from_source: bool = False,
    builder: Builder | None = None,
    workspace: Path = Path(),
) -> Wheel:
    """The add-on's wheel. A wrong hash or a file that has gone is an error, never a reason to do without."""
    from rlbake.net import http

    package = chosen(addon, from_source=from_source)
    try:
        return prepare(lock, store, [package], builder=builder, workspace=workspace)[0]
    except (http.UnreachableError, http.RefusedError) as error:
        if package is not addon.prebuilt:
            raise
        raise PrebuiltUnreachable(
            f"The host of the prebuilt {addon.name} cannot be reached. "
            + error.message.splitlines()[-1].strip(),
            f"Carry the wheel here with `rlbake cache export` and `import`, compile it with "
            f"`--from-source {addon.name}`, or build `--without {addon.name}`.",
        ) from None
