"""An add-on's wheel: prebuilt where its host answers, or compiled from its locked source."""

from pathlib import Path

from rlbake.base.errors import MachineError
from rlbake.model.lock import Addon, Lock, Route
from rlbake.model.plan import chosen
from rlbake.packages.wheels import Builder, Wheel, prepare, prepared
from rlbake.store import Store

SECONDS_TO_ANSWER = 10.0


class PrebuiltUnreachable(MachineError):
    """The host of an add-on's prebuilt wheel can't be reached. The image can be built without it."""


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
    if package is not addon.prebuilt:
        return prepare(lock, store, [package], builder=builder, workspace=workspace)[0]

    compile_it = f"compile it with `--from-source {addon.name}`, " if addon.source else ""
    if addon.fallback:
        compile_it = f"use `--fallback {addon.name}`, {compile_it}"
    otherwise = f"{compile_it}or build `--without {addon.name}`."
    try:
        if package.url and not (prepared(lock, store, package) or store.has(package.sha256)):
            _knock(package.url)
        return prepare(lock, store, [package])[0]
    except (http.UnreachableError, http.RefusedError) as error:
        cause = error.message.splitlines()[-1].strip()
        raise PrebuiltUnreachable(
            f"The host of the prebuilt {addon.name} cannot be reached. {cause}",
            f"Carry the wheel here with `rlbake cache export` and `import`, {otherwise}",
        ) from None
    except http.NotFoundError as error:
        raise http.NotFoundError(error.message, f"Name another wheel in the variant, {otherwise}") from None


def substitute(lock: Lock, addon: Addon, store: Store) -> Route | None:
    """The best route that takes no compile, for an add-on whose prebuilt wheel is unavailable."""
    if addon.source and prepared(lock, store, addon.source):
        return "source"
    return "fallback" if addon.fallback else None


def _knock(url: str) -> None:
    """A firewall that drops packets would hold every build for minutes, in a download's patient retries."""
    import httpx

    from rlbake.net import http

    try:
        http.client().head(url, timeout=SECONDS_TO_ANSWER)
    except httpx.TimeoutException:
        raise http.UnreachableError(f"{url} gave no answer in {SECONDS_TO_ANSWER:g} s.") from None
    except httpx.HTTPError:
        pass  # These come at once. The download tries again, and explains them.
