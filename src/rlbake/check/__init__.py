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

    `workspace` holds the variant's scripts and local sources, and the user's own trainers and known faults.
    """
    accept = list(accept)
    options = dataclasses.replace(options, workspace=workspace, witnesses=True)
    scripts = [name for name in (*lock.entry, *options.entry) if name.endswith(".py")]
    local = None
    if source is not None or scripts:
        from rlbake.check import local_code

        local = local_code.read(lock, store, source, scripts, workspace)
    digest = hashlib.sha256(lock.dumps().encode()).hexdigest()
    subject = [
        digest,
        sorted(without),
        _compiled(lock, store),
        # What was read by ranges was not verified by the lock's hashes, so it is read again once it is here.
        [store.path(package.sha256).exists() for package in lock.packages],
        local and local.fingerprint,
        [(entry.symbol, entry.consumer, entry.kind) for entry in accept],
        result_cache.workspace_files(workspace),
    ]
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

    report, lasting = pipeline.on_lock(lock, store, options, local, without, accept)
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
    record: bool = False,
) -> Report:
    """Check the lock and give the verdict. Raises VerdictError if there is an error.

    With `record`, the witnesses are written beside the workspace's lock.
    """
    from rlbake.check import output

    report = check_lock(
        lock, store, accept, Options(native=native, errors_only=True), without=without, workspace=workspace
    )
    directory = workspace / "lockfiles" / lock.variant
    if record and (directory / "lock.json").is_file():
        from rlbake.check import witnesses

        witnesses.record(directory / witnesses.FILENAME, report)
    if report.errors:
        raise VerdictError(
            f"'{lock.variant}' will break.\n\n{output.errors(report)}\n",
            f"`rlbake check {lock.variant} --suggest` looks for the nearest releases that fit. To live "
            "with a finding, add an [[accept]] entry with its symbol and a reason to the variant.",
        )
    if report.unread:
        lines = [f"Checked {lock.variant}: incomplete, so it cannot be published. This was not analysed:"]
        progress.say("\n".join([*lines, *(f"  {gap}" for gap in report.unread)]))
    else:
        progress.say(f"Checked {lock.variant}: no errors")
    return report
