"""The repository's code as a draft installs it, and what it says of the trainer and the entry points."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from rlbake.adopt import survey
from rlbake.adopt.checkout import Checkout, import_roots, top_modules
from rlbake.adopt.draft import Draft
from rlbake.model.trainer import Trainer
from rlbake.workspace import Workspace


@dataclass(frozen=True)
class OwnCode:
    checkout: Checkout
    found: survey.Survey
    draft: Draft

    @property
    def projects(self) -> list[Path]:
        """Those that are installed."""
        return [Path(table["path"]) for table in self.draft.sources.values() if "path" in table]

    @property
    def roots(self) -> list[Path]:
        """Where a run finds its modules."""
        started_in = [launch.directory for launch in self.found.launches]
        return list(dict.fromkeys([*import_roots(self.projects), *started_in, self.checkout.root]))

    @property
    def entries(self) -> list[str | Path]:
        """A script of a project that is not installed belongs to another environment."""
        others = [
            project
            for project in self.checkout.projects
            if not any(each.is_relative_to(project) for each in self.projects)
        ]
        found = self.found.entries
        ours = [
            entry for entry in found if isinstance(entry, str) or not any(map(entry.is_relative_to, others))
        ]
        return ours or found

    def name_what_runs(self, indexed: Collection[str], workspace: Workspace) -> None:
        """Give the draft its `trainer` and `entry`. `indexed` are the packages that come from the index."""
        draft, local, trainers = self.draft, import_roots(self.projects), workspace.trainers()
        trainer = trainers.of_checkout(local) or trainers.recognise(indexed)
        if trainer and trainer.otherwise and self._only_borrows_from(trainer):
            draft.because["trainer"] = f"The run scripts do not use {' or '.join(trainer.used_as)}."
            trainer = trainers.get(trainer.otherwise)
        draft.trainer = trainer.name if trainer and self.checkout.whole else None
        own = trainer.entry_modules() if trainer else []
        installed = {top for project in self.projects for top in top_modules(project)}
        for entry in self.entries:
            if isinstance(entry, str) and entry.partition(".")[0] not in installed:
                # A module that no installed package holds is started from the checkout.
                entry = survey.module_file(entry, self.roots) or entry
            if isinstance(entry, Path):
                # `check` looks for a script in the workspace, and then in each source.
                holder = next(filter(entry.is_relative_to, local), workspace.root)
                draft.entry.append(os.path.relpath(entry, holder))
            elif entry not in own:
                draft.entry.append(entry)
        if self.found.launches:
            draft.because["entry"] = f"From the run scripts, such as {self.found.launches[0].file}."
        elif self.checkout.whole:
            draft.notes.append("No run script was found. Name what you start under 'entry' in the variant.")

    def _only_borrows_from(self, trainer: Trainer) -> bool:
        """Then a fault in that trainer's own loop must not fail the variant."""
        entries, roots = self.entries, self.roots
        for name in (entry for entry in entries if isinstance(entry, str)):
            if name.partition(".")[0] == trainer.top_module or not survey.module_file(name, roots):
                return False
        return bool(trainer.used_as and entries) and not survey.uses_any(trainer.used_as, entries, roots)
