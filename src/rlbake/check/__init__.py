"""Says, with no GPU and no install, that a stack which resolves will break.

Importing this is cheap, and so is a check that was made before: the analysis is loaded only when it must run.
"""

import dataclasses
import hashlib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from rlbake.base import progress
from rlbake.base.errors import VerdictError
from rlbake.check import result_cache
from rlbake.check.options import Options
from rlbake.check.report import Acceptance, Finding, Gap, Report
from rlbake.store import Store

if TYPE_CHECKING:
    from rlbake.model.lock import Lock

__all__ = ["Finding", "Gap", "Options", "Report", "check_lock", "check_pins", "enforce"]
_DEFAULTS = Options()


def check_pins(
    pins: Iterable[str], store: Store, options: Options = _DEFAULTS, *, strict: bool = True
) -> Report:
    """All that exactly these releases use of each other.

    Unless `strict`, a release that the index lacks is listed as not analysed, and is not an error.
    """
    from rlbake.check import pipeline

    return pipeline.on_pins(list(pins), store, options, strict)


def check_lock(
    lock: "Lock",
    store: Store,
    accept: Iterable[Acceptance] = (),
    options: Options = _DEFAULTS,
    *,
    source: Path | None = None,
    without: Collection[str] = (),
    workspace: Path = Path(),
) -> Report:
    """The lock's packages, with the checkout in `source` in place of the package of its name.

    `workspace` is where the lock's local folders are found, if the store does not have them.
    """
    checkout = None
    if source is not None:
        from rlbake.packages.reader import source_tree

        checkout = source_tree.checkout(source, lock.versions())
    digest = hashlib.sha256(lock.dumps().encode()).hexdigest()
    subject = [digest, sorted(without), _compiled(lock, store), checkout and [str(checkout), checkout.sha256]]
    # A report that covers more also answers a question that asks for less.
    for native, errors_only in (
        (True, False),
        (True, options.errors_only),
        (options.native, options.errors_only),
    ):
        key = result_cache.key(subject, dataclasses.replace(options, native=native, errors_only=errors_only))
        if saved := result_cache.recall(store, key):
            return Report.from_json(saved).accepting(accept)
    from rlbake.check import pipeline

    report, lasting = pipeline.on_lock(lock, store, options, checkout, without, workspace)
    report = dataclasses.replace(report, variant=lock.variant, lock=digest)
    if lasting:
        result_cache.keep(store, key, report.to_json())
    return report.accepting(accept)


def _compiled(lock: "Lock", store: Store) -> list[bool]:
    """Whether each binary that no index supplies is at hand yet. Once it is, there is more to read."""
    forms = [form for addon in lock.addons for form in (addon.prebuilt, addon.source) if form]
    packages = [*forms, *(package for package in lock.packages if package.build and package.build.native)]
    if not packages:
        return []
    from rlbake.packages.wheels import prepared

    return [prepared(lock, store, package) is not None for package in packages]


def enforce(
    lock: "Lock",
    store: Store,
    accept: Iterable[Acceptance] = (),
    *,
    native: bool = True,
    without: Collection[str] = (),
    workspace: Path = Path(),
) -> Report:
    """Check the lock and say so in one line. Raises VerdictError if there is an error."""
    from rlbake.check import output

    report = check_lock(
        lock, store, accept, Options(native=native, errors_only=True), without=without, workspace=workspace
    )
    if report.errors:
        raise VerdictError(
            "\n\n".join([f"'{lock.variant}' will break.", *map(output.describe, report.errors)]) + "\n",
            f"`rlbake check {lock.variant} --suggest` looks for releases that fit. To live with a finding, "
            "add an [[accept]] entry with its symbol and a reason to the variant.",
        )
    progress.say(f"Checked {lock.variant}: no errors")
    return report
