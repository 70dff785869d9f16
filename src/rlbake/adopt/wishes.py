"""Plays a recipe through. What is left at the end, with later commands winning, becomes the requirements."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rlbake.adopt import knowledge, projects
from rlbake.adopt.checkout import Checkout, is_project
from rlbake.adopt.draft import Draft
from rlbake.adopt.projects import Project
from rlbake.adopt.readers import requirements
from rlbake.adopt.recipe import Dropped, Place, Want
from rlbake.base.errors import InputError, did_you_mean
from rlbake.doctor.evidence import Mention, Source
from rlbake.doctor.inventory import applies
from rlbake.resolve.python import Resolver
from rlbake.resolve.specifiers import exact, requirement_line

INSTALLERS = ("pip", "uv")
_UV_KEYS_READ = {"sources", "workspace", "override-dependencies", "constraint-dependencies", "package"}


def line(want: Want) -> str:
    return requirement_line(want.name, want.extras, want.specifier)


def _can_both_hold(one: str, other: str) -> bool:
    """Judged by the versions at and just above each bound."""
    both = SpecifierSet(one) & SpecifierSet(other)
    bounds = [Version(clause.version.removesuffix(".*")) for clause in both if clause.operator != "==="]
    probes = [Version("0"), *bounds, *(Version(f"{bound.base_version}.0.0.1") for bound in bounds)]
    return any(both.contains(probe, prereleases=True) for probe in probes)


@dataclass
class Wishes:
    checkout: Checkout
    resolver: Resolver
    draft: Draft
    """Takes the reasons."""
    python: str
    direct: dict[str, Want] = field(default_factory=dict)
    declared: dict[str, Want] = field(default_factory=dict)
    """What the repository's own projects depend on."""
    declared_by_url: dict[str, Place] = field(default_factory=dict)
    constraints: dict[str, str] = field(default_factory=dict)
    overrides: dict[str, Want] = field(default_factory=dict)
    projects: dict[Path, Project] = field(default_factory=dict)

    @property
    def everything(self) -> dict[str, Want]:
        """By package, the want that says most about its version."""
        limited = {
            name: want for name, want in self.direct.items() if want.specifier or name not in self.declared
        }
        return self.declared | limited

    def project(self, directory: Path) -> Project:
        if directory not in self.projects:
            self.projects[directory] = projects.read(directory, self.resolver)
        return self.projects[directory]

    def play(self, wants: Sequence[Want], extras: Collection[str], engines: Sequence[str]) -> None:
        """`extras` are the user's choice. `engines` are those that the run scripts name."""
        named = [named for want in wants if (named := self._named(want))]
        for want in self._with_extras(named, extras, engines):
            self.take(want)

    def refuse_double_pins(self, wants: Sequence[Want], settled: Collection[str]) -> None:
        """The lines of one file are installed at once, so the later pin is no likelier to be meant."""
        pins: dict[tuple[str, str, int], dict[str, Want]] = defaultdict(dict)
        for want in wants:
            if want.role == "install" and (version := exact(want.specifier)) and self._applies(want):
                pins[want.name, want.place.file, want.step][version.public] = want
        clashes = {
            name: found
            for (name, _, step), found in pins.items()
            if len(set(map(Version, found))) > 1 and name not in settled
            if (last := self.direct.get(name)) and last.step == step and not last.source
        }
        if clashes:
            rows = (
                f"\n  {name}: " + " and ".join(found) + f" ({next(iter(found.values())).place.file})"
                for name, found in clashes.items()
            )
            choices = (f"--pin {name}=={max(found, key=Version)}" for name, found in clashes.items())
            raise InputError(
                f"The input disagrees with itself:{''.join(rows)}",
                f"Choose for each, as in {' '.join(choices)}.",
            )

    def _drop(self, want: Want, why: str) -> None:
        dropped = Dropped.at(want.place, why)
        self.draft.not_carried.append(replace(dropped, what=want.name) if want.name else dropped)

    def _directory(self, want: Want) -> Path | None:
        source = want.source
        directory = Path(source.location) if source and source.kind == "path" else None
        return directory if directory and directory.is_absolute() and is_project(directory) else None

    def _named(self, want: Want) -> Want | None:
        """The want with its project's real name. A package that the repository holds is taken from there."""
        if want.role == "install" and want.name and not self._directory(want):
            own = self.checkout.project_called(want.name)
            if own and (own == self.checkout.root or want.source or self._is_no_release(want)):
                where = self.checkout.relative(own)
                self.draft.changed[want.name] = (
                    f"the repository holds it in '{where}', so it comes from there"
                )
                want = replace(want, source=Source("path", str(own), editable=True), specifier="")
        if directory := self._directory(want):
            project = self.project(directory)
            return replace(want, name=project.name, specifier="")
        if not want.name:
            self._drop(want, "it names no package, and no project on this machine")
            return None
        return want

    @staticmethod
    def _is_no_release(want: Want) -> bool:
        version = exact(want.specifier)
        return want.name not in knowledge.well_known() or version is None or version.is_devrelease

    def _brings(self, want: Want, extras: Collection[str]) -> set[str]:
        directory = self._directory(want)
        needed = self.project(directory).requires(extras, self.python) if directory else []
        return {want.name, *(each.name.lower() for each in needed)}

    def _with_extras(self, wants: list[Want], chosen: Collection[str], engines: Sequence[str]) -> list[Want]:
        local = {want.name: self.project(path) for want in wants if (path := self._directory(want))}
        offered = {extra for project in local.values() for extra in (*project.extras, *project.groups)}
        for extra in set(chosen) - offered:
            raise InputError(
                f"--extra {extra}: no project here has such an extra or dependency group.",
                did_you_mean(extra, offered)
                or (f"There are: {', '.join(sorted(offered))}." if offered else ""),
            )
        for name, project in local.items():
            own = [want for want in wants if want.name == name and want.role == "install"]
            others = {each for want in wants if want.name != name for each in self._brings(want, want.extras)}
            groups = {group for want in own for group in want.groups}
            if set(chosen) & {*project.extras, *project.groups}:
                extras = [extra for extra in chosen if extra in project.extras]
                groups = {group for group in chosen if group in project.groups}
            else:
                extras = self._default_extras(project, own, () if others & {*knowledge.ENGINES} else engines)
            settled: dict[str, Any] = {"extras": tuple(sorted(extras)), "groups": tuple(sorted(groups))}
            wants = [replace(want, **settled) if want in own else want for want in wants]
            if rest := [
                extra for extra in (*project.extras, *project.groups) if extra not in {*extras, *groups}
            ]:
                taken = f"as {requirement_line(name, extras, '')}" if extras else "with no extra"
                self.draft.notes.append(
                    f"{name} is installed {taken}. --extra NAME chooses from: {', '.join(rest)}."
                )
        return wants

    def _default_extras(self, project: Project, own: list[Want], engines: Sequence[str]) -> list[str]:
        def brings(extras: Collection[str], names: Collection[str]) -> bool:
            return bool(self._brings(own[0], extras) & set(names))

        asked = [project.extras if "*" in want.extras else list(want.extras) for want in own]
        if all(want.place.file.lower().endswith(".md") for want in own):
            # A README that installs its project several times is listing alternatives.
            extras = next((each for each in asked if brings(each, engines or knowledge.ENGINES)), asked[0])
        else:
            extras = [extra for each in asked for extra in each]
        extras = [extra for extra in dict.fromkeys(extras) if extra in project.extras]
        if engines and not brings(extras, knowledge.ENGINES):
            fitting = [extra for extra in project.extras if brings([extra], engines[:1])]
            if extra := min(fitting, key=lambda extra: len(self._brings(own[0], [extra])), default=None):
                extras.append(extra)
                self.draft.explain(
                    project.name, f"training uses {engines[0]}, so it is installed with the extra '{extra}'"
                )
        return extras

    def take(self, want: Want) -> None:
        name = want.name
        if name in knowledge.well_known():
            want = replace(want, guessed=False)
        if not self._applies(want):
            self._drop(want, f"its marker excludes Linux with Python {self.python}")
        elif want.role == "constraint":
            self.constraints[name] = str(SpecifierSet(self.constraints.get(name, "")) & want.specifier)
        elif want.role == "uninstall":
            if self.direct.pop(name, None):
                self._drop(want, "a later command uninstalls it")
        elif name in INSTALLERS:
            if want.specifier:
                self.draft.changed[name] = "every image has it, in the newest version at the as-of date"
        else:
            self.direct[name] = self._after(self.direct[name], want) if name in self.direct else want
            if directory := self._directory(want):
                self._install(self.project(directory), self.direct[name])

    def _applies(self, want: Want) -> bool:
        return applies(Mention(want.name, "", marker=want.marker), f"{self.python}.99")

    def _after(self, earlier: Want, later: Want) -> Want:
        """What pip leaves installed when it is asked for `later`, and already has `earlier`."""
        extras = tuple(sorted({*earlier.extras, *later.extras}))
        guessed = earlier.guessed and later.guessed
        if later.source:
            return replace(later, extras=extras, guessed=guessed)
        if earlier.source and not (later.step > earlier.step and exact(later.specifier)):
            return replace(earlier, extras=extras)
        upgrades = later.upgrade and later.step > earlier.step
        if not earlier.source and not upgrades and _can_both_hold(earlier.specifier, later.specifier):
            both = SpecifierSet(earlier.specifier) & later.specifier
            version = exact(str(both))
            newest = later if later.specifier else earlier
            return replace(
                newest, specifier=f"=={version}" if version else str(both), extras=extras, guessed=guessed
            )
        if earlier.specifier or earlier.source:
            was = "its source" if earlier.source else f"{line(earlier)} ({earlier.place})"
            self.draft.changed[later.name] = (
                f"{line(later)} ({later.place}) comes later, so it replaces {was}"
            )
        return replace(later, extras=extras, guessed=guessed)

    def _install(self, project: Project, want: Want) -> None:
        file = "pyproject.toml" if project.pyproject.get("project") else "setup.py"
        place = Place(self.checkout.relative(project.directory / file))
        # With --no-deps, every other command overrules what the project declares.
        step = 0 if want.no_deps else want.step
        lines = [re.sub(r"\s*;.*", "", str(each)) for each in project.requires(want.extras, self.python)]
        needs = list(self._parsed(lines, place, step))
        grouped = list(
            self._parsed([each for group in want.groups for each in project.group(group)], place, step)
        )
        redirected = self._uv_settings(project, place, step, {need.name for need in (*needs, *grouped)})
        if not project.has_code:
            del self.direct[want.name]
        for need in (*needs, *grouped):
            if need.source and need in needs and project.has_code:
                self.declared_by_url[need.name] = place
            if need.name in redirected:
                need = replace(need, source=redirected[need.name], specifier="")
            elif self.checkout.project_called(need.name) and need.name not in knowledge.well_known():
                need = replace(need, source=Source("path", str(self.checkout.project_called(need.name))))
            if need.source or need not in needs or not project.has_code:
                is_new = need.name not in self.direct or not self.direct[need.name].source
                if is_new and (named := self._named(need)):
                    self.take(named)
            elif need.specifier or need.name not in self.declared:
                self.declared[need.name] = need

    def _parsed(self, lines: Sequence[str], place: Place, step: int) -> Iterator[Want]:
        for text in lines:
            if want := requirements.parse(text, replace(place, text=text)):
                yield replace(want, step=step)
            else:
                self.draft.not_carried.append(
                    Dropped.at(replace(place, text=text), "it is not a requirement")
                )

    def _uv_settings(
        self, project: Project, place: Place, step: int, needed: set[str]
    ) -> Mapping[str, Source]:
        """Takes [tool.uv]'s overrides and constraints, and returns where its sources point."""
        for want in self._parsed(project.uv.get("override-dependencies", ()), place, step):
            if want.source:
                self._drop(want, "an override cannot be a URL: give the package a [sources] entry")
            else:
                self.overrides[want.name] = want
        for want in self._parsed(project.uv.get("constraint-dependencies", ()), place, step):
            self.take(replace(want, role="constraint"))
        left = [replace(place, text=f"[tool.uv] {key}") for key in project.uv if key not in _UV_KEYS_READ]
        found: dict[str, Source] = {}
        for name, table in project.uv_sources():
            if name in needed and self._applies(Want(name, place, marker=table.get("marker", ""))):
                if source := project.source_of(name, table):
                    found.setdefault(name, source)
                else:
                    left.append(replace(place, text=f"[tool.uv.sources] {name}"))
        dropped = [Dropped.at(each, "rlbake does not use this setting") for each in left]
        self.draft.not_carried += [each for each in dropped if each not in self.draft.not_carried]
        return found
