"""Makes an add-on of a requirement that the shipped variants have as one, such as flash-attn.

Such a package cannot be an ordinary requirement: its setup.py needs torch, and compiling it takes hours.
"""

import datetime
import functools

from packaging.specifiers import SpecifierSet

from rlbake.model.variant import Addon
from rlbake.resolve import releases
from rlbake.resolve.specifiers import exact
from rlbake.workspace import SHIPPED, Workspace


@functools.cache
def _models() -> dict[str, Addon]:
    shipped = Workspace(SHIPPED)
    return {name: addon for each in shipped.names() for name, addon in shipped.latest(each).addons.items()}


def names() -> list[str]:
    return list(_models())


def model(name: str) -> Addon:
    return _models()[name]


def like_shipped(name: str, wanted: SpecifierSet, python: str, as_of: datetime.date) -> Addon:
    """The shipped add-on, in a version that is `wanted` and of that date if there is one.

    It has no prebuilt wheel, because that fits only one torch and one Python.
    """
    shipped = model(name)
    listed = [release for release in releases.of(name, python).values() if release.version in wanted]
    dated = [str(release.version) for release in listed if release.is_out_by(as_of) and not release.yanked]
    if pinned := exact(wanted):
        version = pinned.public
    elif shipped.version in dated or not listed:
        version = shipped.version
    else:
        version = dated[-1] if dated else str(listed[0].version)
    return shipped.model_copy(update={"version": version, "prebuilt": None})
