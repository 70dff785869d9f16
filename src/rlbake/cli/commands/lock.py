"""`rlbake lock`"""

from typing import TYPE_CHECKING, Any

import click

from rlbake.base import progress
from rlbake.base.errors import InputError, VerdictError
from rlbake.cli.commands import Invocation, invoked

if TYPE_CHECKING:
    from rlbake.model.lock import Lock
    from rlbake.model.variant import Variant


@click.command()
@click.argument("names", metavar="[VARIANT]...", nargs=-1)
@click.option(
    "--check-drift", is_flag=True, help="Change nothing, and fail if a lock is stale. Works offline."
)
@click.option("--check", "only_check", is_flag=True, hidden=True)
@click.option("-P", "--upgrade-package", multiple=True, metavar="NAME", help="Upgrade this Python package.")
@click.option("--upgrade-system", is_flag=True, help="Upgrade Debian, conda-forge and the base image.")
@click.option("-U", "--upgrade", is_flag=True, help="Upgrade all packages.")
@click.option("--no-analysis", is_flag=True, help="Do not run `rlbake check` on the result.")
@click.option("--no-check", is_flag=True, hidden=True)
@invoked
def cli(
    invocation: Invocation,
    names: tuple[str, ...],
    check_drift: bool,
    only_check: bool,
    upgrade_package: tuple[str, ...],
    upgrade_system: bool,
    upgrade: bool,
    no_analysis: bool,
    no_check: bool,
) -> int:
    """Resolve variants (default: the workspace's own), keeping the pins that still fit."""
    from rlbake import check
    from rlbake.resolve import lockfile

    # --check and --no-check are the first release's names. They look like opposites, and are not.
    only_check, no_check = only_check or check_drift, no_check or no_analysis
    workspace = invocation.workspace
    load = workspace.variant if only_check else workspace.latest
    variants = [load(name) for name in names or workspace.own_names()]
    if not variants:
        raise InputError(
            f"{workspace.root} has no variants of its own.",
            "Name a variant, name the workspace with -C, or start one with `rlbake init`.",
        )
    moves = lockfile.Upgrade(upgrade_package, all_packages=upgrade, system=upgrade or upgrade_system)
    if only_check:
        if moves != lockfile.Upgrade():
            raise InputError("--check-drift changes nothing, so it cannot upgrade.", "Use one or the other.")
        return _report_drift(invocation, variants)
    lockfile.require_upgradable(workspace, variants, moves)
    rows: list[dict[str, Any]] = []
    lines: list[str] = []
    fresh: list[Lock] = []
    # Parents first: a child starts from their pins.
    for variant in sorted(variants, key=lambda variant: len(variant.files)):
        before = lockfile.starting_point(workspace, variant, moves)
        fresh.append(lock := lockfile.make_lock(workspace, invocation.store, variant, moves, fresh))
        changed = lockfile.write_lock(workspace, lock)
        path = workspace.lock_path(variant.name)
        rows.append(
            {"name": variant.name, "lock": str(path), "changed": changed, "packages": lock.versions()}
        )
        outcome = "written to" if changed else "unchanged in"
        lines.append(f"{variant.name}: {len(lock.packages)} packages, {outcome} {path}")
        lines += _moved(before, lock) if before else []
    invocation.result({"variants": rows}, "\n".join(lines))
    for lock in () if no_check else fresh:
        # Native code is left to `build`, which has to download it anyway.
        accept = workspace.variant(lock.variant).accept
        check.enforce(lock, invocation.store, accept, native=False, workspace=workspace.root, record=True)
    return 0


def lock_if_new(invocation: Invocation, name: str) -> None:
    """Lock a workspace's variant that has never been locked. A stale lock is left for the user to renew."""
    workspace = invocation.workspace
    name = name if name in workspace.names() else workspace.variant(name).name
    if name not in workspace.own_names() or (workspace.lock_folder(name) / "lock.json").exists():
        return
    variant = workspace.latest(name)
    shipped = workspace.stored_lock(name)
    if shipped and not workspace.staleness(variant, shipped):
        return
    from rlbake.resolve import lockfile

    progress.say(f"'{name}' has no lock yet, so it is locked first")
    lockfile.write_lock(
        workspace, lockfile.make_lock(workspace, invocation.store, variant, lockfile.Upgrade(), [])
    )
    progress.say(f"Wrote {workspace.lock_path(name)}")


def _moved(before: "Lock", after: "Lock") -> list[str]:
    old, new = before.versions(), after.versions()
    names = sorted(name for name in old | new if old.get(name) != new.get(name))
    return [f"  {name} {old.get(name, '(new)')} -> {new.get(name, '(removed)')}" for name in names]


def _report_drift(invocation: Invocation, variants: "list[Variant]") -> int:
    from rlbake.resolve import lockfile
    from rlbake.workspace import behind_notice

    found = {variant.name: lockfile.drift(invocation.workspace, variant) for variant in variants}
    stale = [name for name, reasons in found.items() if reasons]
    behind = {variant.name for variant in variants if variant.inherited_from}
    rows = [{"name": name, "drift": reasons, "behind": name in behind} for name, reasons in found.items()]
    lines = [f"{name}: up to date" for name in found if name not in stale]
    lines += [behind_notice(name) for name in sorted(behind)]
    invocation.result({"variants": rows}, "\n".join(lines))
    if stale:
        raise VerdictError(
            "\n".join(f"'{name}' is stale: {'; '.join(found[name])}." for name in stale),
            f"Run `rlbake lock {' '.join(stale)}` and commit the result.",
        )
    return 0
