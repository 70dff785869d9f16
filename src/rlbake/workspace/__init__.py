"""Finds variants, locks, patches and templates: the user's own first, then those that ship with rlbake."""

import contextlib
import functools
from dataclasses import dataclass
from pathlib import Path

from rlbake.base import progress
from rlbake.base.errors import InputError, VerdictError, did_you_mean
from rlbake.base.files import read_text
from rlbake.model import family, trainer, variant_file
from rlbake.model.lock import Lock
from rlbake.model.variant import NAME, Variant
from rlbake.workspace import inherited
from rlbake.workspace.inputs import contradictions, inputs_hash

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the data inside the package; a checkout has it at its root.
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parents[1]


@dataclass(frozen=True)
class Workspace:
    root: Path
    shipped: Path = SHIPPED

    @classmethod
    def open(cls, directory: Path) -> "Workspace":
        if not directory.is_dir():
            raise InputError(f"The workspace {directory} is not a folder.", "`rlbake init DIR` starts one.")
        return cls(directory.resolve())

    def folders(self, kind: str) -> list[Path]:
        """Where files of `kind` (such as variants, trainers or patches) are looked for, in order."""
        return list(dict.fromkeys([self.root / kind, self.shipped / kind]))

    def find(self, kind: str, relative: str) -> Path | None:
        return next((path for folder in self.folders(kind) if (path := folder / relative).is_file()), None)

    def _stems(self) -> list[str]:
        files = (path for folder in self.folders("variants") for path in folder.glob("*.toml"))
        return sorted({path.stem for path in files if not path.name.startswith(".")})

    def names(self) -> list[str]:
        """Every variant. A file whose name starts with `_` is a shared part, not a variant."""
        return [stem for stem in self._stems() if not stem.startswith("_")]

    def own_names(self) -> list[str]:
        """The variants whose files are in the workspace itself."""
        return [name for name in self.names() if (self.root / "variants" / f"{name}.toml").is_file()]

    def _parent(self, name: str, child: Path) -> Path:
        # A shipped file extends shipped files only, so its lock holds in every workspace.
        folders = self.folders("variants")
        for folder in folders[folders.index(child.parent) :]:
            path = folder / f"{name}.toml"
            # vllm.toml in a workspace may extend the shipped "vllm".
            if path.parent == folder and path.is_file() and path != child:
                return path
        known = [stem for stem in self._stems() if stem != child.stem]
        raise InputError(
            f"there is no other variant or part called '{name}'.",
            did_you_mean(name, known) or f"There are: {', '.join(known)}.",
        )

    def _load(self, name: str) -> Variant:
        path = self.find("variants", f"{name}.toml")
        assert path is not None
        if not NAME.fullmatch(name):
            raise InputError(
                f"{path}: '{name}' cannot name an image.",
                "Rename the file with lower-case letters and digits, joined by single '-', '_' or '.'.",
            )
        return variant_file.load(path, self._parent)

    def variant(self, name: str) -> Variant:
        """The variant with this name or alias, on the shipped files that its lock was made from."""
        try:
            latest = self.latest(name)
        except InputError:
            # It may extend or drop something that this release no longer ships.
            if name in self.names() and (earlier := self._as_locked(name, None)):
                return earlier
            raise
        return self._as_locked(latest.name, latest) or latest

    def _as_locked(self, name: str, latest: Variant | None) -> Variant | None:
        """The variant on an earlier release's files, if that is what the workspace's lock was made from."""
        folder = self.lock_folder(name)
        if self.root == self.shipped or not (folder / "lock.json").is_file():
            return None
        for copy in inherited.copies(folder):
            with contextlib.suppress(InputError):
                earlier = Workspace(self.root, copy).latest(name).model_copy(update={"inherited_from": copy})
                if latest and self._same_texts(earlier, latest):
                    return None
                locked = Lock.read(folder / "lock.json").inputs
                if self.inputs(earlier) != locked:
                    continue
                if latest is None:
                    return earlier
                with contextlib.suppress(InputError):
                    if self.inputs(latest) == locked:
                        return None
                # A later check may find more, and the shipped parts then accept it.
                accepted = tuple(dict.fromkeys([*earlier.accept, *latest.accept]))
                return earlier.model_copy(update={"accept": accepted})
        return None

    def _used(self, variant: Variant) -> list[Path]:
        return [*variant.files, *(self.patch_path(variant, name) for name in variant.patch_files())]

    def _same_texts(self, one: Variant, other: Variant) -> bool:
        try:
            return list(map(read_text, self._used(one))) == list(map(read_text, self._used(other)))
        except InputError:
            return False

    def keep_inherited(self, variant: Variant) -> None:
        """Copy the shipped files that `variant` uses to the directory of its lock."""
        if self.root != self.shipped:
            folders = (self.shipped / "variants", self.shipped / "patches")
            used = [path for path in self._used(variant) if any(map(path.is_relative_to, folders))]
            inherited.keep(self.lock_folder(variant.name), self.shipped, used)

    def latest(self, name: str) -> Variant:
        """The variant with this name or alias, on the files that this release ships: what `lock` resolves."""
        names = self.names()
        if name in names:
            return self._load(name)
        aliases: dict[str, Variant] = {}
        for other in names:
            # A mistake in some other variant is no answer to this question.
            with contextlib.suppress(InputError):
                variant = self._load(other)
                aliases |= dict.fromkeys(variant.aliases, variant)
        if name in aliases:
            return aliases[name]
        raise InputError(
            f"There is no variant '{name}' in {self.root / 'variants'} or among the shipped ones.",
            did_you_mean(name, [*names, *aliases]) or f"The variants are: {', '.join(names)}.",
        )

    def families(self) -> family.Families:
        return family.load(self.folders("families"))

    def trainers(self) -> trainer.Trainers:
        return trainer.load(self.folders("trainers"))

    def trainer_packages(self, variant: Variant) -> tuple[str, ...]:
        """The packages of the trainer that the variant names. An unknown name is an error."""
        if variant.trainer is None or variant.trainer == trainer.NO_TRAINER:
            return ()
        trainers = self.trainers()
        try:
            return trainers.get(variant.trainer).packages
        except InputError as error:
            raise InputError(f"{variant.where('trainer')}: 'trainer': {error.message}", error.hint) from None

    def patch_path(self, variant: Variant, name: str) -> Path:
        """The file of one of the variant's `patch_files`."""
        stem = name.removesuffix(".patch")
        source = Workspace(self.root, variant.inherited_from or self.shipped)
        if name not in variant.patches:
            if path := source.find("patches", name):
                return path
            raise InputError(
                f"{variant.where('addons')}: 'modules': there is no file patches/{name}.",
                "Add the file, or remove the name.",
            )
        if path := source.find("patches", f"{stem}.patch"):
            return path
        known = [
            f"{path.parent.name}/{path.stem}"
            for folder in self.folders("patches")
            for path in folder.glob("*/*.patch")
        ]
        raise InputError(
            f"{variant.where('patches', name)}: 'patches': there is no file patches/{stem}.patch.",
            did_you_mean(stem, known) or "Add the file, or remove the name.",
        )

    def _patches(self, variant: Variant) -> dict[str, str]:
        return {name: read_text(self.patch_path(variant, name)) for name in variant.patch_files()}

    def inputs(self, variant: Variant) -> str:
        """What a fresh lock of `variant` holds as its `inputs`."""
        return inputs_hash(variant, self._patches(variant))

    def staleness(self, variant: Variant, lock: Lock) -> list[str]:
        """Why `lock` is not a lock of `variant` as it now stands. Empty if it is."""
        if lock.inputs != self.inputs(variant):
            return ["the variant, one of its patches or a local source has changed since it was locked"]
        return list(contradictions(variant, self._patches(variant), lock))

    def lock_path(self, name: str) -> Path:
        """The lock that is in use for the variant, or where the workspace's will go."""
        name = name if name in self.names() else self.variant(name).name
        return self.find("lockfiles", f"{name}/lock.json") or self.lock_folder(name) / "lock.json"

    def lock_folder(self, name: str) -> Path:
        """Where `rlbake lock` writes."""
        return self.root / "lockfiles" / name

    def stored_lock(self, name: str) -> Lock | None:
        """The variant's lock, fresh or stale, if it has one."""
        path = self.lock_path(name)
        return Lock.read(path) if path.is_file() else None

    def lock(self, name: str) -> Lock:
        """The variant's lock, which must be fresh."""
        variant = self.variant(name)
        lock = self.stored_lock(variant.name)
        hint = f"Run `rlbake lock {variant.name}`."
        if lock is None:
            raise VerdictError(f"'{variant.name}' has no lock yet.", hint)
        if reasons := self.staleness(variant, lock):
            raise VerdictError(f"{self.lock_path(variant.name)} is stale: {'; '.join(reasons)}.", hint)
        if variant.inherited_from:
            _say_once(behind_notice(variant.name))
        return lock


def behind_notice(name: str) -> str:
    return (
        f"The shipped files that '{name}' extends have changed since it was locked. "
        f"Its lock still builds the same image; `rlbake lock {name}` takes the changes."
    )


_say_once = functools.cache(progress.say)


@functools.cache
def shipped_families() -> family.Families:
    """For code that has no workspace."""
    return Workspace(SHIPPED).families()


@functools.cache
def shipped_trainers() -> trainer.Trainers:
    """For code that has no workspace."""
    return Workspace(SHIPPED).trainers()
