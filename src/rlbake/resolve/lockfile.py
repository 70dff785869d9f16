"""Makes a variant's lock from its three resolvers, writes it, and tells whether a stored one has drifted."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from rlbake.base.errors import InputError, RlbakeError, did_you_mean
from rlbake.base.files import read_text, write_text
from rlbake.model import digest
from rlbake.model.lock import FORMAT, BaseImage, Lock, with_build_requirements
from rlbake.model.variant import Variant, requirement_name
from rlbake.resolve import requirements
from rlbake.store import Store
from rlbake.workspace import Workspace
from rlbake.workspace.inputs import copied

_NOT_RESOLVED = ("description", "env", "steps", "driver", "models", "trainer", "entry")


@dataclass(frozen=True)
class Upgrade:
    """Which pins to let go of."""

    packages: tuple[str, ...] = ()
    all_packages: bool = False
    system: bool = False
    """Debian, conda-forge and the base image."""
    afresh: bool = False
    """Disregard the variant's own lock, and start from its relatives' as a new variant does."""


def _relatives(workspace: Workspace, variant: Variant) -> Iterator[Lock]:
    """Other variants' locks, those that it extends first. Taking their pins shares their layers."""
    ancestors = [path.stem for path in reversed(variant.files) if not path.stem.startswith("_")]
    for name in dict.fromkeys([*ancestors, *workspace.names()]):
        if name != variant.name:
            with contextlib.suppress(RlbakeError):
                if lock := workspace.stored_lock(name):
                    yield lock


def _base_image(variant: Variant, previous: Lock | None) -> BaseImage | None:
    if variant.base_image is None:
        return None
    if previous and previous.base_image and previous.base_image.reference == variant.base_image:
        return previous.base_image
    from rlbake.oci import registry

    remote = registry.resolve(variant.base_image)
    return BaseImage(
        reference=variant.base_image, digest=remote.digest, layers=len(remote.config["rootfs"]["diff_ids"])
    )


def starting_point(workspace: Workspace, variant: Variant, upgrade: Upgrade) -> Lock | None:
    """The variant's present lock. One that cannot be read is no loss if every pin is to move anyway."""
    if upgrade.afresh:
        return None
    try:
        return workspace.stored_lock(variant.name)
    except InputError:
        if upgrade.all_packages and upgrade.system:
            return None
        raise


def make_lock(
    workspace: Workspace, store: Store, variant: Variant, upgrade: Upgrade, fresh: list[Lock]
) -> Lock:
    """Resolve `variant`. `fresh` are the locks just made in this run, whose system an upgrade may share."""
    from rlbake.resolve import addons, conda, debian, patches, python

    inputs = workspace.inputs(variant)
    trainer_packages = workspace.trainer_packages(variant)
    own = starting_point(workspace, variant, upgrade)
    if own and upgrade == Upgrade():
        # What plays no part in resolving can change with no network.
        earlier = variant.model_copy(update={name: getattr(own, name) for name in _NOT_RESOLVED})
        if not workspace.staleness(earlier, own):
            return own.model_copy(
                update=copied(variant) | {"inputs": inputs, "trainer_packages": trainer_packages}
            )
    relatives = list(_relatives(workspace, variant))
    known = fresh if upgrade.system else [*([own] if own else []), *relatives]
    extended = {path.stem for path in variant.files}
    parent = next((lock for lock in relatives if lock.variant in extended), None)
    previous = own or parent

    base_image = _base_image(variant, None if upgrade.system else previous)
    systems = [lock.system for lock in known if lock.system]
    system = None if base_image else debian.resolve(variant, store, systems)
    if system and not (own and own.system == system):
        system = debian.on_top_of(system, parent.system if parent else None)
    toolchain = conda.resolve(variant, store, known)
    interpreter = conda.interpreter(toolchain, store)
    resolved = python.resolve(variant, store, interpreter, previous, upgrade.packages, upgrade.all_packages)
    return Lock(
        format=FORMAT,
        inputs=inputs,
        python=next(file.version for file in toolchain if (file.prefix, file.name) == ("python", "python")),
        trainer_packages=trainer_packages,
        patches=patches.select(workspace, variant, resolved.packages),
        addons=addons.complete(workspace, variant, resolved.addons, resolved.packages),
        packages=resolved.packages,
        toolchain_requested={str(prefix): specs for prefix, specs in conda.requests(variant).items()},
        toolchain=toolchain,
        system=system,
        base_image=base_image,
        **copied(variant),
    )


def require_upgradable(workspace: Workspace, variants: list[Variant], upgrade: Upgrade) -> None:
    """Refuse to "upgrade" a package that none of these variants has: it is a slip of the hand."""
    known = {requirement_name(line) for variant in variants for line in variant.requirements}
    for variant in variants if upgrade.packages else ():
        if (lock := starting_point(workspace, variant, upgrade)) is None:
            return
        forms = tuple(form for addon in lock.addons for form in (addon.prebuilt, addon.source) if form)
        known |= {package.name for package in with_build_requirements((*lock.packages, *forms))}
    for name in upgrade.packages:
        if canonicalize_name(name) not in known:
            raise InputError(
                f"--upgrade-package: no Python package called '{name}' is locked here.",
                did_you_mean(name, known)
                or "Give a Python package's name alone. Debian and conda-forge move with --upgrade-system.",
            )


def write_lock(workspace: Workspace, lock: Lock) -> bool:
    """Store the lock and its requirements.txt in the workspace. Says whether anything changed."""
    folder = workspace.lock_folder(lock.variant)
    in_use = workspace.lock_path(lock.variant)
    if in_use.parent != folder and in_use.is_file() and Lock.read(in_use) == lock:
        return False  # The shipped lock already says this.
    changed = write_text(folder / "requirements.txt", requirements.render(lock))
    changed |= write_text(folder / "lock.json", lock.dumps())
    workspace.keep_inherited(workspace.latest(lock.variant))
    if digest.expected(folder, lock) is None:
        (folder / digest.FILENAME).unlink(missing_ok=True)
    return changed


def drift(workspace: Workspace, variant: Variant) -> list[str]:
    """Why the stored lock is not what the variant asks for. Empty if it is. Needs no network."""
    path = workspace.lock_path(variant.name)
    lock = workspace.stored_lock(variant.name)
    if lock is None:
        return ["it has no lock"]
    reasons = workspace.staleness(variant, lock)
    rendered = path.with_name("requirements.txt")
    if not rendered.is_file() or read_text(rendered) != requirements.render(lock):
        reasons.append(f"{rendered} does not match the lock")
    return reasons
