"""The shipped parts and patches as they were when a workspace's lock was made.

rlbake's own variants change from release to release, and a user's lock must outlive that. So `rlbake lock`
keeps a copy of the shipped files that the variant used, in lockfiles/NAME/inherited. The lock stays valid
for as long as the user's own files, merged with that copy, give its `inputs`.
"""

from collections.abc import Iterable
from pathlib import Path

from rlbake.base.files import read_text, write_text

FOLDER = "inherited"
# Release 0.1.0 kept no copy. These are the files that it shipped; they must never change.
_FIRST_RELEASE = Path(__file__).resolve().with_name("release-0.1.0")


def copies(lock_folder: Path) -> list[Path]:
    """The directories that may hold the shipped files behind the lock in `lock_folder`."""
    return [folder for folder in (lock_folder / FOLDER, _FIRST_RELEASE) if folder.is_dir()]


def keep(lock_folder: Path, shipped: Path, used: Iterable[Path]) -> None:
    """Make the copy hold those of the `used` files that lie in `shipped`, and no others."""
    folder = lock_folder / FOLDER
    wanted = {folder / path.relative_to(shipped): path for path in used}
    for copy, path in wanted.items():
        write_text(copy, read_text(path))
    for path in (*folder.glob("variants/*.toml"), *folder.glob("patches/*/*.*")):
        if path not in wanted:
            path.unlink()
