"""Which of a repository's own projects are installed: those that training needs, and others if they build."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rlbake.adopt import knowledge
from rlbake.adopt.checkout import import_roots, is_project, project_name
from rlbake.adopt.recipe import Dropped, Place, Want
from rlbake.adopt.wishes import Wishes
from rlbake.base.errors import VerdictError
from rlbake.doctor.evidence import Source
from rlbake.model.trainer import Trainers, modules_in


@dataclass(frozen=True)
class OwnProjects:
    wishes: Wishes
    entries: Sequence[str | Path]
    trainers: Trainers

    def completed(self, wants: Sequence[Want]) -> list[Want]:
        return [*self._uninstalled(wants), *filter(self._is_kept, wants)]

    def _uninstalled(self, wants: Sequence[Want]) -> list[Want]:
        """Instructions often leave out `pip install -e .`, and count on the current directory."""
        checkout = self.wishes.checkout
        installed = {Path(want.source.location) for want in wants if want.source} & set(checkout.projects)
        names, found = set(map(project_name, installed)), []
        for directory in checkout.projects:
            is_needed = self._is_started(directory) or (
                not installed and self._holds_training_code(directory)
            )
            name = project_name(directory)
            if is_needed and name and name not in names:
                names.add(name)
                if self._builds(directory):
                    where, source = (
                        checkout.relative(directory),
                        Source("path", str(directory), editable=True),
                    )
                    note = f"The project in '{where}' is installed too, because training uses it."
                    self.wishes.draft.notes.append(note)
                    found.append(Want("", Place(where), source=source, no_deps=True))
        return found

    def _is_kept(self, want: Want) -> bool:
        """A vendored library that does not build is left out. `check` then says if training imports it."""
        directory = Path(want.source.location) if want.source and want.source.kind == "path" else None
        if not (directory and directory.is_relative_to(self.wishes.checkout.root) and is_project(directory)):
            return True
        if project_name(directory) in knowledge.well_known():
            return True  # It is a fork, for which the index's release must not stand in.
        return self._is_started(directory) or self._holds_training_code(directory) or self._builds(directory)

    def _is_started(self, directory: Path) -> bool:
        modules = [entry for entry in self.entries if isinstance(entry, str)]
        is_inside = modules_in(import_roots([directory]))
        return directory == self.wishes.checkout.root or any(map(is_inside, modules))

    def _holds_training_code(self, directory: Path) -> bool:
        scripts = [entry for entry in self.entries if isinstance(entry, Path)]
        trainer = self.trainers.of_checkout(import_roots([directory]))
        return trainer is not None or any(script.is_relative_to(directory) for script in scripts)

    def _builds(self, directory: Path) -> bool:
        try:
            self.wishes.project(directory)
        except VerdictError as error:
            what = f"the project in '{self.wishes.checkout.relative(directory)}'"
            why = f"its build code fails: {error.message.splitlines()[-1].strip()}"
            self.wishes.draft.not_carried.append(Dropped(what, why))
            return False
        return True
