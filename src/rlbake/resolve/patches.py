"""Choose the patches that go into a lock."""

from collections.abc import Iterable

from packaging.utils import canonicalize_name

from rlbake.base import progress
from rlbake.base.errors import VerdictError, did_you_mean
from rlbake.base.files import read_text
from rlbake.model.lock import Package, Patch
from rlbake.model.variant import Variant
from rlbake.packages import patchfile
from rlbake.workspace import Workspace


def select(workspace: Workspace, variant: Variant, packages: Iterable[Package]) -> tuple[Patch, ...]:
    """The variant's patches that fit the locked versions, in the order in which they are applied.

    A shared part may carry patches for versions that only some of its children pin, so an inherited patch
    that does not fit is skipped, with a note. One that the variant's own file names has to fit.
    """
    versions = {name: addon.version for name, addon in variant.addons.items()}
    versions |= {package.name: package.version for package in packages}
    selected = []
    for named in variant.patches:
        folder, _, name = named.removesuffix(".patch").partition("/")
        package: str = canonicalize_name(folder)
        patch = patchfile.parse(
            read_text(workspace.patch_path(variant, named)), f"patches/{folder}/{name}.patch"
        )
        version = versions.get(package)
        if version and patch.fits(version):
            selected.append(Patch(package=package, name=name, reason=patch.reason, diff=patch.diff))
            continue

        locked = f"the lock has {version}" if version else f"the lock has no {package}"
        misfit = f"{named} is for {package}{patch.versions}, and {locked}"
        if variant.origin("patches", named)[0] == variant.files[-1]:
            raise VerdictError(
                f"{variant.where('patches', named)}: 'patches': {misfit}.",
                (did_you_mean(package, versions) if not version else "")
                or "Remove it from 'patches', pin a version that it is for, or widen its Versions line.",
            )
        progress.say(f"Skipping an inherited patch: {misfit}")
    return tuple(selected)
