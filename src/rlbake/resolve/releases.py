"""Which releases of a package the image can install, and when they were uploaded."""

import datetime
from dataclasses import dataclass

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from rlbake.net.index import Index, IndexFile
from rlbake.packages.reader.wheel_tags import wheel_rank


@dataclass(frozen=True)
class Release:
    version: Version
    day: datetime.date | None
    wheel: bool
    """It has a wheel that fits the image. Otherwise it has an sdist."""
    compiled: bool
    yanked: bool

    def is_out_by(self, day: datetime.date) -> bool:
        return self.day is None or self.day <= day


def installable(files: list[IndexFile], python: str) -> dict[Version, Release]:
    """The releases among these files that have a wheel or an sdist for this Python, oldest first."""
    found: dict[Version, list[Release]] = {}
    for file in files:
        is_wheel = file.filename.endswith(".whl")
        try:
            version = (parse_wheel_filename if is_wheel else parse_sdist_filename)(file.filename)[1]
        except ValueError:
            continue
        if (is_wheel and wheel_rank(file.filename, python) is None) or not admits(
            file.requires_python, python
        ):
            continue
        day = datetime.date.fromisoformat(file.upload_time[:10]) if file.upload_time else None
        compiled = is_wheel and not file.filename.endswith("-any.whl")
        found.setdefault(version, []).append(Release(version, day, is_wheel, compiled, file.yanked))
    return {
        version: min(
            found[version], key=lambda release: (not release.wheel, release.day or datetime.date.min)
        )
        for version in sorted(found)
    }


def admits(requires_python: str | None, python: str) -> bool:
    """Whether a late bug-fix release of this minor version meets a Requires-Python."""
    try:
        return SpecifierSet(requires_python or "").contains(f"{python}.99")
    except InvalidSpecifier:
        return True


def of(name: str, python: str) -> dict[Version, Release]:
    return installable(Index.default().files(name), python)


def has_compiled_wheels(name: str, python: str, as_of: datetime.date) -> bool:
    """A pure-Python sdist builds in seconds, so only a compiled project is worth an older release."""
    return any(release.compiled and release.is_out_by(as_of) for release in of(name, python).values())


def nearest_wheels(name: str, version: Version, python: str, as_of: datetime.date) -> list[Release]:
    """Other releases with a wheel, the closest in behaviour first: the same minor version, then the next."""
    usable = [
        release
        for release in of(name, python).values()
        if release.wheel
        and release.version != version
        and not release.yanked
        and (version.is_prerelease or not release.version.is_prerelease)
    ]
    later = [release for release in usable if release.version >= Version(version.public)][:1]
    earlier = [release for release in usable if release.version < Version(version.public)][-1:]
    return sorted(
        later + earlier,
        key=lambda release: (
            release.version != Version(version.public),
            release.version.release[:2] != version.release[:2],
            not release.is_out_by(as_of),
        ),
    )
