"""The user's own files that a check reads besides the lock: a checkout, and the scripts that are started."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rlbake.model.lock import Lock
from rlbake.packages.inputs import gather
from rlbake.packages.reader import scripts, source_tree
from rlbake.packages.reader.distribution import Distribution
from rlbake.store import Store


@dataclass(frozen=True)
class LocalCode:
    checkout: Distribution | None = None
    script_directory: Distribution | None = None
    scripts: Mapping[str, str] = field(default_factory=dict)
    """The module name of each script that was found."""

    @property
    def fingerprint(self) -> object:
        parts = filter(None, (self.checkout, self.script_directory))
        return [(str(part), part.fingerprint) for part in parts], dict(self.scripts)


def read(lock: Lock, store: Store, source: Path | None, wanted: Sequence[str], workspace: Path) -> LocalCode:
    checkout = source_tree.checkout(source, lock.versions()) if source else None
    if not wanted:
        return LocalCode(checkout)
    sources = [package for package in lock.packages if package.build and (package.git or package.path)]
    installed = {package.name.replace("-", "_") for package in sources}
    installed.update(checkout.top_levels if checkout else ())
    roots = [*([source] if source else []), workspace, Path()]
    if not all(any((root / script).is_file() for root in roots) for script in wanted):
        gather(store, sources, workspace)
    directory, found = scripts.read(wanted, roots, lock, store, installed)
    return LocalCode(checkout, directory if found else None, found)
