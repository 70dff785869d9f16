"""Reading a real environment, and finding what was edited in it."""

import json
import os

import pytest
from support.environments import install
from support.index import refusing, serving
from support.packages import make_wheel, write_tree

from rlbake.base.errors import InputError
from rlbake.doctor import edits, live
from rlbake.doctor.evidence import Evidence
from rlbake.doctor.inventory import settle
from rlbake.model.lock import Package, Patch
from rlbake.net.index import Index
from rlbake.packages import patches
from rlbake.store import Store

FILES = {
    "video/__init__.py": "",
    "video/frames.py": "def key(clip):\n    return clip.shape[-2:]\n",
    "video/old.py": "gone = True",
    "video/windows.py": "a = 1\r\nb = 2\r\n",
    "video/kernel.so": b"\x7fELF\x00\xff",
}


@pytest.fixture
def index(tmp_path, monkeypatch):
    with serving(tmp_path / "index") as index:
        index.use(monkeypatch, tmp_path)
        Index.default.cache_clear()
        yield index
    Index.default.cache_clear()


@pytest.fixture
def found(tmp_path):
    return lambda: edits.find(live.inspect(tmp_path / "env"), Store(tmp_path / "cache"))


def test_nothing_of_the_environment_is_run(index, tmp_path):
    trap = f"import pathlib; pathlib.Path({str(tmp_path / 'ran')!r}).touch()\n"
    index.wheel("verl", "0.6.0", files={"verl/__init__.py": trap})
    site = install(tmp_path / "env", "verl")
    write_tree(site, {"trap.pth": trap, "sitecustomize.py": trap})
    live.add_to(evidence := Evidence(), live.inspect(tmp_path / "env/bin/python"))
    inventory = settle(evidence)
    assert inventory.known == {"verl": "0.6.0"}
    assert "vllm" in inventory.absent
    assert not inventory.not_mentioned
    assert not (tmp_path / "ran").exists()


def test_checkouts_and_the_remains_of_an_interrupted_upgrade_are_recognised(index, tmp_path):
    index.wheel("video", "1.0")
    site = install(tmp_path / "env", "video")
    checkout = write_tree(tmp_path / "old", {"legacy.egg-info/PKG-INFO": "Name: legacy\nVersion: 0.3\n"})
    editable = {"url": (tmp_path / "new").as_uri(), "dir_info": {"editable": True}}
    write_tree(
        site,
        {
            "easy-install.pth": f"{checkout}\n",
            "modern-2.0.dist-info/METADATA": "Name: modern\nVersion: 2.0\n",
            "modern-2.0.dist-info/direct_url.json": json.dumps(editable),
            "~ideo-0.9.dist-info/METADATA": "Name: video\nVersion: 0.9\n",
        },
    )
    environment = live.inspect(tmp_path / "env")
    sources = {p.name: p.source and p.source.location for p in environment.packages}
    assert sources == {"video": None, "modern": str(tmp_path / "new"), "legacy": str(checkout)}
    assert environment.unreadable == 1


@pytest.mark.parametrize("path", ["missing", "folder", "folder/script"])
def test_what_is_not_an_interpreter_is_refused(tmp_path, path):
    write_tree(tmp_path, {"folder/script": "#!/bin/sh\necho hello\n"})
    (tmp_path / "folder/script").chmod(0o755)
    with pytest.raises(InputError, match="Python"):
        live.inspect(tmp_path / path)


def test_an_untouched_environment_has_no_edits_even_where_two_packages_own_one_file(index, tmp_path, found):
    index.wheel("vision", files={"cv/__init__.py": "gui = True\n"}, scripts={"see": "cv:main"})
    index.wheel("vision-headless", files={"cv/__init__.py": "gui = False\n", "cv/extra.py": ""})
    install(tmp_path / "env", "vision")
    install(tmp_path / "env", "vision-headless")
    assert found() == []


def test_the_diffs_of_hand_edits_turn_the_released_wheel_into_what_is_installed(index, tmp_path, found):
    wheel = index.wheel("video", files=FILES)
    site = install(tmp_path / "env", "video")
    wanted = {
        "video/frames.py": b"def key(clip):\n    return clip.shape[-4:]\n",
        "video/mine.py": b"no_newline = 1",
        "video/sub/__init__.py": b"",
        "video/windows.py": b"a = 1\r\nb = 3\r\n",
    }
    before = (site / "video/frames.py").stat()
    write_tree(site, wanted | {"video/kernel.so": b"\x7fELF\x00\xfe", "video/frames.py.bak": "x"})
    os.utime(site / "video/frames.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    (site / "video/old.py").unlink()

    edited = found()
    assert [(edit.path, edit.no_diff) for edit in edited if not edit.diff] == [
        ("video/kernel.so", "it is not a text file")
    ]
    patch = Patch(package="video", name="p", reason="r", diff="".join(edit.diff for edit in edited))
    package = Package(name="video", version="1.0", filename=wheel.name, sha256="0" * 64)
    assert patches.changes(wheel, package, [patch]) == wanted | {"video/old.py": None}


def test_a_wheel_that_was_patched_before_it_was_installed_is_held_to_the_release(index, tmp_path, found):
    index.wheel("verl", "0.6.0", files={"verl/__init__.py": "a = 1\n"})
    make_wheel(tmp_path / "own", "verl", "0.6.0", files={"verl/__init__.py": "a = 2\n"})
    install(tmp_path / "env", "--no-index", "--find-links", str(tmp_path / "own"), "verl")
    (edit,) = found()
    assert "-a = 1\n+a = 2\n" in edit.diff


def test_with_no_index_an_edit_is_still_found_from_record(index, tmp_path, found, monkeypatch):
    index.wheel("video", files=FILES)
    write_tree(install(tmp_path / "env", "video"), {"video/frames.py": "pass\n"})
    with refusing() as address:
        monkeypatch.setenv("UV_DEFAULT_INDEX", address)
        (edit,) = found()
    assert (edit.path, edit.no_diff) == ("video/frames.py", "the original could not be fetched")
