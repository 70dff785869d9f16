"""Makes a variant's lock from its three resolvers, writes it, and tells whether a stored one has drifted."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rlbake.errors import InputError, RlbakeError, did_you_mean
from rlbake.files import read_text, write_text
from rlbake.lock import digest, requirements
from rlbake.lock.model import FORMAT, BaseImage, Lock, Override
from rlbake.store import Store
from rlbake.variant import Variant, requirement_name
from rlbake.workspace import Workspace


@dataclass(frozen=True)
class Upgrade:
    """Which pins to let go of."""

    packages: tuple[str, ...] = ()
    all_packages: bool = False
    system: bool = False
    """Debian, conda-forge and the base image."""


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
    from rlbake.net import registry

    remote = registry.resolve(variant.base_image)
    return BaseImage(
        reference=variant.base_image, digest=remote.digest, layers=len(remote.config["rootfs"]["diff_ids"])
    )


def make_lock(
    workspace: Workspace, store: Store, variant: Variant, upgrade: Upgrade, fresh: list[Lock]
) -> Lock:
    """Resolve `variant`. `fresh` are the locks just made in this run, whose system an upgrade may share."""
    from rlbake.lock import conda, debian, patches, python

    inputs = workspace.inputs(variant)
    own = workspace.stored_lock(variant.name)
    unchanged = own is not None and own.inputs == inputs and not any(_unmet(variant, own))
    if own and unchanged and upgrade == Upgrade():
        return own
    relatives = list(_relatives(workspace, variant))
    known = fresh if upgrade.system else [*([own] if own else []), *relatives]
    extended = {path.stem for path in variant.files}
    previous = own or next((lock for lock in relatives if lock.variant in extended), None)

    base_image = _base_image(variant, None if upgrade.system else previous)
    systems = [lock.system for lock in known if lock.system]
    system = None if base_image else debian.resolve(variant, store, systems)
    toolchain = conda.resolve(variant, store, known)
    interpreter = conda.interpreter(toolchain, store)
    resolved = python.resolve(variant, store, interpreter, previous, upgrade.packages, upgrade.all_packages)
    return Lock(
        format=FORMAT,
        variant=variant.name,
        description=variant.description,
        inputs=inputs,
        as_of=variant.as_of,
        python=next(file.version for file in toolchain if (file.prefix, file.name) == ("python", "python")),
        cuda=variant.cuda,
        models=variant.models,
        gpus=variant.gpus,
        env=dict(sorted(variant.env.items())),
        steps=variant.steps,
        requirements=tuple(sorted(variant.requirements)),
        overrides=tuple(Override(requirement=o.requirement, reason=o.reason) for o in variant.overrides),
        patches=patches.select(workspace, variant, resolved.packages),
        addons=resolved.addons,
        packages=resolved.packages,
        toolchain_requested={str(prefix): specs for prefix, specs in conda.requests(variant).items()},
        toolchain=toolchain,
        system=system,
        base_image=base_image,
    )


def require_upgradable(workspace: Workspace, variants: list[Variant], upgrade: Upgrade) -> None:
    """Refuse to "upgrade" a package that none of these variants has: it is a slip of the hand."""
    known = {requirement_name(line) for variant in variants for line in variant.requirements}
    for variant in variants if upgrade.packages else ():
        if (lock := workspace.stored_lock(variant.name)) is None:
            return
        known |= {file.name for file in lock.files()} | {addon.name for addon in lock.addons}
    for name in upgrade.packages:
        if canonicalize_name(name) not in known:
            raise InputError(
                f"--upgrade-package: no package called '{name}' is locked here.",
                did_you_mean(name, known)
                or "Give a name alone; versions belong in the variant's 'requirements'.",
            )


def write_lock(workspace: Workspace, lock: Lock) -> bool:
    """Store the lock and its requirements.txt in the workspace. Says whether anything changed."""
    folder = workspace.lock_folder(lock.variant)
    in_use = workspace.lock_path(lock.variant)
    if in_use.parent != folder and in_use.is_file() and Lock.read(in_use) == lock:
        return False  # The shipped lock already says this.
    changed = write_text(folder / "requirements.txt", requirements.render(lock))
    changed |= write_text(folder / "lock.json", lock.dumps())
    if digest.expected(folder, lock) is None:
        (folder / digest.FILENAME).unlink(missing_ok=True)
    return changed


def _unmet(variant: Variant, lock: Lock) -> Iterator[str]:
    """Pins that contradict the variant although the inputs match: the lock was edited."""
    stated = {requirement_name(line): line for line in variant.requirements}
    stated |= {requirement_name(override.requirement): override.requirement for override in variant.overrides}
    for name, line in stated.items():
        wanted, package = Requirement(line), lock.package(name)
        if wanted.marker:
            continue
        if package is None and line in variant.requirements:
            yield f"{name} is required but not locked"
        elif package and not wanted.specifier.contains(package.version, prereleases=True):
            yield f"{name} is locked at {package.version}, which does not meet '{line}'"


def drift(workspace: Workspace, variant: Variant) -> list[str]:
    """Why the stored lock is not what the variant asks for. Empty if it is. Needs no network."""
    path = workspace.lock_path(variant.name)
    lock = workspace.stored_lock(variant.name)
    if lock is None:
        return ["it has no lock"]
    reasons = list(_unmet(variant, lock))
    if lock.inputs != workspace.inputs(variant):
        reasons.append("the variant, one of its patches or a local source has changed since it was locked")
    rendered = path.with_name("requirements.txt")
    if not rendered.is_file() or read_text(rendered) != requirements.render(lock):
        reasons.append(f"{rendered} does not match the lock")
    return reasons
