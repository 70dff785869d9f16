"""Zip writing, normalised wheels, and source archives in both directions."""

import hashlib
import io
import os
import tarfile
import tracemalloc
import zipfile

import pytest
from installer.sources import WheelFile
from support.locking import commit_all, contents
from support.packages import make_wheel, write_tree

from rlbake.base.errors import InputError, MachineError
from rlbake.model.lock import Package
from rlbake.packages import repack, sources, tree, zips
from rlbake.store import Store

MEMBERS = {"empty": b"", "ünï/côde.py": b"x" * 300, "last": b"y"}


def written(**options):
    out = io.BytesIO()
    zips.write(out, (zips.stored(name, data) for name, data in MEMBERS.items()), **options)
    return out


@pytest.mark.parametrize("options", [{}, {"zip64_from": 100}, {"zip64_from": 0}])
def test_zipfile_reads_what_is_written_with_and_without_zip64(options):
    assert contents(written(**options)) == MEMBERS


def test_the_writers_bytes_are_pinned():
    """They are in the hashes that locks hold for commits and folders."""
    assert (
        hashlib.sha256(written().getvalue()).hexdigest()
        == "497305c790ae19982a90e921d7021df070ac9ec9a70d324bf9958b5167362826"
    )


def test_more_members_than_a_plain_zip_can_count():
    out = io.BytesIO()
    zips.write(out, (zips.stored(str(number), b"") for number in range(66_000)))
    assert len(zipfile.ZipFile(out).namelist()) == 66_000


def test_normalising_removes_order_times_modes_and_compression(tmp_path):
    original = make_wheel(tmp_path, "tool", files={"b.py": "b", "a.sh": "a"}, executable=["a.sh"])
    with zipfile.ZipFile(tmp_path / "other.whl", "w") as other:
        other.mkdir("folder")
        for name, data in reversed(contents(original).items()):
            info = zipfile.ZipInfo(name, (2031, 2, 3, 4, 5, 6))
            info.external_attr = (0o700 if name == "a.sh" else 0o600) << 16
            other.writestr(info, b"" if name.endswith("RECORD") else data, zipfile.ZIP_BZIP2)
    (tmp_path / "out").mkdir()
    first, second = tmp_path / "out" / original.name, tmp_path / "out" / "second"
    repack.normalise(original, first)
    repack.normalise(tmp_path / "other.whl", second)
    assert first.read_bytes() == second.read_bytes()
    with WheelFile.open(first) as wheel:
        wheel.validate_record()


def test_repacking_holds_no_large_member_in_memory(tmp_path):
    with zipfile.ZipFile(wheel := make_wheel(tmp_path, "tool"), "a") as archive:
        archive.writestr("tool/big.so", bytes(40 << 20))
    tracemalloc.start()
    repack.replace(wheel, tmp_path / "patched", {"tool/__init__.py": b""})
    repack.normalise(wheel, tmp_path / "normal")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 << 20


PROJECT = {"setup.py": "", "tool/__init__.py": "", "tool/build/steps.py": ""}


def archived(tmp_path, folder):
    store = Store(tmp_path / "cache")
    sha256 = sources.add_folder(store, folder)
    assert sha256 == sources.folder_digest(folder)
    return {name.removeprefix("source/"): data for name, data in contents(store.path(sha256)).items()}


def test_a_folders_hash_follows_names_contents_and_the_executable_bit_alone(tmp_path):
    digest = sources.folder_digest(write_tree(tmp_path / "one", PROJECT))
    two = write_tree(tmp_path / "two", dict(reversed(PROJECT.items())))
    os.utime(two / "setup.py", (0, 0))
    (two / "setup.py").chmod(0o600)
    assert sources.folder_digest(two) == digest
    (two / "setup.py").chmod(0o700)
    assert sources.folder_digest(two) != digest


def test_what_tools_leave_in_a_folder_is_not_part_of_it(tmp_path):
    litter = [
        "tool/__pycache__/a.pyc",
        "tool.egg-info/PKG-INFO",
        "build/lib/a.py",
        "env/pyvenv.cfg",
        "env/a.py",
    ]
    folder = write_tree(tmp_path / "tool", PROJECT | dict.fromkeys(litter, ""))
    assert set(archived(tmp_path, folder)) == set(PROJECT)


def test_under_git_ignored_files_are_left_out_and_uncommitted_ones_count(tmp_path):
    folder = write_tree(tmp_path / "repo" / "tool", PROJECT | {"kept.ckpt": "", "deleted.py": ""})
    commit_all(folder.parent)
    write_tree(folder, {".gitignore": "*.ckpt\n", "weights.ckpt": "", "tool/new.py": ""})
    (folder / "deleted.py").unlink()
    assert set(archived(tmp_path, folder)) == {*PROJECT, "kept.ckpt", ".gitignore", "tool/new.py"}


def test_a_repository_that_git_cannot_read_does_not_pass_for_a_plain_folder(tmp_path):
    commit_all(folder := write_tree(tmp_path / "tool", PROJECT))
    (folder / ".git/index").write_text("damaged")
    with pytest.raises(MachineError, match="git cannot list"):
        sources.folder_digest(folder)


def test_a_workspace_inside_the_folder_does_not_make_its_own_lock_stale(tmp_path):
    folder = write_tree(tmp_path / "tool", PROJECT | {"variants/mine.toml": "", "docker/other/file": ""})
    digest = sources.folder_digest(folder)
    write_tree(folder, {"lockfiles/mine/lock.json": "{}", "docker/mine/Dockerfile": ""})
    assert sources.folder_digest(folder) == digest
    assert "docker/other/file" in archived(tmp_path, folder)


def test_links_are_followed_inside_a_folder_and_refused_out_of_it(tmp_path):
    folder = write_tree(tmp_path / "tool", {"docs/readme": "words"})
    (folder / "README").symlink_to("docs/readme")
    (folder / "manual").symlink_to("docs")
    (folder / "docs/up").symlink_to("..")
    assert archived(tmp_path, folder)["README"] == archived(tmp_path, folder)["manual/readme"] == b"words"
    (folder / "secret").symlink_to(write_tree(tmp_path, {"token": "x"}) / "token")
    with pytest.raises(InputError, match=r"secret .* leads outside"):
        sources.folder_digest(folder)


def unpack(tmp_path, data, filename, **fields):
    store = Store(tmp_path / "cache")
    package = Package(name="tool", version="1", filename=filename, sha256=store.add_bytes(data), **fields)
    return tree.unpack(store, package, tmp_path / "tree")


def tar_of(*members):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w:gz") as archive:
        for name, kind, target in (("tool/setup.py", tarfile.REGTYPE, ""), *members):
            info = tarfile.TarInfo(name)
            info.type, info.linkname = kind, target
            archive.addfile(info, io.BytesIO())
    return out.getvalue()


def test_links_in_an_sdist_become_copies(tmp_path):
    data = tar_of(("tool/a", tarfile.SYMTYPE, "setup.py"), ("tool/b", tarfile.LNKTYPE, "tool/setup.py"))
    project = unpack(tmp_path, data, "tool.tar.gz").project
    assert [path.is_file() and not path.is_symlink() for path in (project / "a", project / "b")] == [
        True,
        True,
    ]


@pytest.mark.parametrize("kind", ["up", "absolute", "symlink", "hardlink", "zip"])
def test_a_member_that_would_land_outside_is_refused(tmp_path, kind):
    zipped = io.BytesIO()
    zips.write(zipped, [zips.stored("../outside", b"")])
    data = {
        "up": tar_of(("tool/../../outside", tarfile.REGTYPE, "")),
        "absolute": tar_of((str(tmp_path / "outside"), tarfile.REGTYPE, "")),
        "symlink": tar_of(
            ("tool/link", tarfile.SYMTYPE, "../.."), ("tool/link/outside", tarfile.REGTYPE, "")
        ),
        "hardlink": tar_of(("tool/link", tarfile.LNKTYPE, "../outside")),
        "zip": zipped.getvalue(),
    }[kind]
    with pytest.raises(InputError, match="outside the destination"):
        unpack(tmp_path, data, "tool.zip" if kind == "zip" else "tool.tar.gz")
    assert not (tmp_path / "outside").exists()


def test_a_subdirectory_must_lie_inside_the_source(tmp_path):
    write_tree(tmp_path, {"setup.py": ""})
    with pytest.raises(InputError, match=r"no pyproject.toml or setup.py under"):
        unpack(tmp_path, tar_of(), "tool.tar.gz", subdirectory="../..")
