"""Reads a local project: its metadata, through its build back end if need be, and its settings for uv."""

import datetime
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rlbake.adopt.checkout import project_name, read_toml
from rlbake.base.errors import InputError, VerdictError
from rlbake.doctor.evidence import Source
from rlbake.model.platform import PLATFORM
from rlbake.model.variant import Variant
from rlbake.resolve import repair
from rlbake.resolve.python import Resolver
from rlbake.resolve.python_metadata import Metadata
from rlbake.resolve.repair import Change, Stuck


@dataclass(frozen=True)
class Project:
    directory: Path
    metadata: Metadata
    has_code: bool
    pyproject: dict[str, Any]
    build_fixes: Sequence[Change] = field(default_factory=tuple)

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def extras(self) -> list[str]:
        return [canonicalize_name(extra) for extra in self.metadata.extras]

    @property
    def groups(self) -> list[str]:
        return [canonicalize_name(group) for group in self.pyproject.get("dependency-groups", ())]

    @property
    def uv(self) -> dict[str, Any]:
        settings: dict[str, Any] = self.pyproject.get("tool", {}).get("uv", {})
        return settings

    def requires(self, extras: Collection[str], python: str) -> list[Requirement]:
        """What it needs on Linux with these extras, which may name other extras of its own."""
        found = [
            requirement
            for requirement in map(Requirement, self.metadata.requires)
            if any(holds(requirement, python, extra) for extra in ("", *extras))
        ]
        own = [each for each in found if canonicalize_name(each.name) == self.name]
        if more := {canonicalize_name(extra) for each in own for extra in each.extras} - set(extras):
            return self.requires({*extras, *more}, python)
        return [each for each in found if each not in own]

    def group(self, name: str) -> tuple[str, ...]:
        try:
            return resolve_dependency_groups(self.pyproject.get("dependency-groups", {}), name)
        except ExceptionGroup as errors:
            raise InputError(
                f"{self.directory / 'pyproject.toml'}: {errors.exceptions[0]}",
                "Correct its dependency groups.",
            ) from None

    def uv_sources(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for name, stated in self.uv.get("sources", {}).items():
            for table in stated if isinstance(stated, list) else [stated]:
                yield canonicalize_name(name), table

    def source_of(self, name: str, table: dict[str, Any]) -> Source | None:
        """Where a [tool.uv.sources] table points. None for another index."""
        within = table.get("subdirectory", "")
        if "git" in table:
            revision = table.get("rev") or table.get("tag") or table.get("branch") or ""
            return Source("git", table["git"], revision, within)
        if "url" in table:
            return Source("url", table["url"], subdirectory=within)
        if "path" in table:
            return Source("path", str((self.directory / table["path"]).resolve()), editable=True)
        patterns = self.uv.get("workspace", {}).get("members", ()) if table.get("workspace") else ()
        members = (
            member for pattern in patterns for member in self.directory.glob(pattern) if member.is_dir()
        )
        found = next((member for member in members if project_name(member) == name), None)
        return Source("path", str(found), editable=True) if found else None


def holds(requirement: Requirement, python: str, extra: str = "") -> bool:
    environment = PLATFORM.markers(f"{python}.99") | {"extra": extra}
    return requirement.marker is None or requirement.marker.evaluate(environment)


def _way_around(directory: Path) -> str:
    hint = f"Fix the build of {directory}, which `pip install` runs too, and run adopt again."
    if (directory / "requirements.txt").is_file():
        hint += f" Or install only its dependencies, with --from {directory / 'requirements.txt'}"
    return hint


def read(directory: Path, resolver: Resolver) -> Project:
    """Raises VerdictError if the project's build code fails."""
    path = directory / "pyproject.toml"
    pyproject = read_toml(path) if path.is_file() else {}
    name = project_name(directory)
    try:
        declared = Metadata.of_pyproject(pyproject, complete=name is not None)
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: [project] is not valid: {error}", "Correct it.") from None
    if declared:
        return Project(directory, declared, name is not None, pyproject)
    key = name or "project"
    variant = Variant.model_validate(
        {
            "name": "adopted",
            "python": "{}.{}".format(*sys.version_info),
            "as-of": datetime.date.today(),
            "sources": {key: {"path": str(directory)}},
            "files": [directory / "variants/adopted.toml"],
            "origins": {},
        }
    )
    fixes: list[Change] = []
    while True:
        try:
            metadata = resolver.metadata(repair.applied(variant, fixes), key)
        except Stuck as stuck:
            more = [fix for fix in repair.build_fixes(key, stuck.explanation) if fix not in fixes]
            if not more:
                raise VerdictError(stuck.error.message, _way_around(directory)) from None
            fixes += more
        else:
            return Project(directory, metadata, name is not None, pyproject, fixes)
