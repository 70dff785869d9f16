"""A workspace's lock stays valid when the shipped files that it extends move on."""

import shutil

import pytest

from rlbake.base.errors import VerdictError
from rlbake.model.lock import Lock
from rlbake.resolve import lockfile
from rlbake.workspace import Workspace
from rlbake.workspace.inputs import copied

PATCH = "Reason: {}\n\n--- a/lib.py\n+++ b/lib.py\n@@ -1 +1 @@\n-a\n+b\n"
PART = """python = "3.12"
as-of = 2025-01-01
base-image = "debian"
patches = ["lib/fix"]
[env]
A = "1"
B = "2"
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def lock(workspace):
    variant = workspace.latest("mine")
    python = {"name": "python", "version": "3.12.1", "filename": "p", "sha256": "0" * 64}
    made = Lock(
        format=1,
        inputs=workspace.inputs(variant),
        python="3.12.1",
        toolchain=[python | {"subdir": "linux-64", "prefix": "python"}],
        **copied(variant),
    )
    lockfile.write_lock(workspace, made)
    return made


@pytest.fixture
def workspace(tmp_path):
    found = Workspace(tmp_path / "mine", tmp_path / "shipped")
    write(found.shipped / "variants/_part.toml", PART)
    write(found.shipped / "patches/lib/fix.patch", PATCH.format("first"))
    write(found.root / "variants/mine.toml", 'extends = "_part"\ndrop = ["B"]\n')
    return found


RELEASES = {
    "a new variable": lambda shipped: write(shipped / "variants/_part.toml", PART + 'C = "3"\n'),
    "a changed patch": lambda shipped: write(shipped / "patches/lib/fix.patch", PATCH.format("second")),
    "a removed patch": lambda shipped: shutil.rmtree(shipped / "patches"),
    "nothing left to drop": lambda shipped: write(
        shipped / "variants/_part.toml", PART.replace("B =", "D =")
    ),
    "a removed part": lambda shipped: (shipped / "variants/_part.toml").unlink(),
}


@pytest.mark.parametrize("release", RELEASES)
def test_a_lock_stays_valid_after_a_release(workspace, release):
    made = lock(workspace)
    RELEASES[release](workspace.shipped)
    assert workspace.lock("mine") == made
    assert workspace.variant("mine").inherited_from
    assert lockfile.drift(workspace, workspace.variant("mine")) == []


def test_a_change_of_the_users_own_is_stale_whatever_the_release(workspace):
    lock(workspace)
    RELEASES["a new variable"](workspace.shipped)
    write(workspace.root / "variants/mine.toml", 'extends = "_part"\n')
    with pytest.raises(VerdictError, match="stale"):
        workspace.lock("mine")


def test_a_lock_that_was_edited_is_stale_whatever_the_release(workspace):
    made = lock(workspace)
    RELEASES["a new variable"](workspace.shipped)
    workspace.lock_path("mine").write_text(made.model_copy(update={"env": {"A": "9"}}).dumps())
    with pytest.raises(VerdictError, match="its 'env' is not the variant's"):
        workspace.lock("mine")


def test_locking_again_takes_the_change(workspace):
    lock(workspace)
    RELEASES["a new variable"](workspace.shipped)
    assert lock(workspace).env == {"A": "1", "C": "3"}
    assert workspace.variant("mine").inherited_from is None


def test_a_new_comment_in_a_shipped_part_is_no_change(workspace):
    lock(workspace)
    write(workspace.shipped / "variants/_part.toml", "# A comment.\n" + PART)
    assert workspace.variant("mine").inherited_from is None
