"""`rlbake cache`, on caches of its own."""

import dataclasses
import hashlib
import io
import json
import os
import subprocess
import sys
import tarfile
import time

import pytest
from support.index import refusing
from support.locking import bench_in
from support.packages import make_wheel, project_files, write_tree

from rlbake.base.errors import InputError, MachineError
from rlbake.base.files import sha256_of
from rlbake.build import image_file
from rlbake.cache import contents, prune, transfer
from rlbake.packages import addons
from rlbake.store import Store, prune_lock

DAY = 86_400


@pytest.fixture
def bench(tmp_path, monkeypatch):
    with bench_in(tmp_path, monkeypatch) as made:
        yield made


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "cache")


def leave(store):
    """Count this process as gone."""
    os.close(prune_lock._held.pop(store.root))


def age(store, sha256, days):
    path = store.path(sha256)
    os.utime(path, (time.time() - days * DAY, path.stat().st_mtime))


def held(store):
    return {blob.sha256 for blob in contents.blobs(store)}


def rot(store, sha256):
    """Damage that leaves the size and the times as they were."""
    path, status = store.path(sha256), store.path(sha256).stat()
    path.chmod(0o644)
    path.write_bytes(bytes(status.st_size))
    os.utime(path, (status.st_atime, status.st_mtime))


def test_prune_keeps_what_the_workspaces_locks_need_and_all_removes_that_too(bench, rlbake):
    bench.index.wheel("backend")
    bench.index.sdist("tool", build_requires=["backend"])
    lock = bench.lock('requirements = ["tool"]')
    bench.write(
        {"lockfiles/mine/lock.json": lock.dumps(), "variants/bad.toml": "", "lockfiles/bad/lock.json": "{"}
    )
    wheel = bench.wheel(lock, "tool")
    wanted, stray = held(bench.store), bench.store.add_bytes(b"x" * 1000)
    (bench.store.directory("partial") / ("f" * 64)).write_bytes(b"x" * 24)
    write_tree(bench.store.root, {"smoke/mine/1/report.json": "{}", "homes/mine/.triton/kernel": "x"})
    bench.store.remember("check", "a" * 64, {"findings": []})
    leave(bench.store)
    run = dataclasses.replace(rlbake, cache=bench.store.root, folder=bench.root)

    shown = run("cache", "--json").succeeded().json
    assert (shown["prunable"], shown["sizes"]["wheels"]) == (1000, wheel.path.stat().st_size)
    assert run("cache", "prune", "--dry-run").succeeded().stdout == "Would remove 2 files, 1.0 kB.\n"
    assert held(bench.store) == wanted | {stray}
    assert run("cache", "prune", "--json").succeeded().json["size"] == 1024
    assert held(bench.store) == wanted
    assert (bench.store.root / "homes/mine").exists()
    run("cache", "prune", "--all").succeeded()
    assert held(bench.store) == set()
    assert not (bench.store.root / "homes").exists()
    assert bench.store.record("check", "a" * 64) is None
    assert (bench.store.root / "smoke/mine/1/report.json").exists()
    assert bench.wheel(lock, "tool").sha256 == wheel.sha256


def test_prune_can_spare_what_was_used_lately(store):
    old, recent = store.add_bytes(b"old"), store.add_bytes(b"recent")
    age(store, old, 30)
    age(store, recent, 2)
    leave(store)
    contents.verify(store)
    prune.prune(store, (), keep_days=7)
    assert held(store) == {recent}


def test_prune_takes_nothing_from_under_a_running_command_and_all_of_it_once_that_is_killed(store):
    used, idle = store.add_bytes(b"used"), store.add_bytes(b"idle")
    for sha256 in (used, idle):
        age(store, sha256, 1)
    leave(store)
    code = f"""
import sys
from rlbake.store import Store
store = Store.default()
with store.scratch() as folder, store.exclusive("download"):
    (folder / "draft").write_text("x")
    (store.directory("partial") / "download").write_text("x")
    print(store.has("{used}"), flush=True)
    sys.stdin.read()
"""
    environment = {**os.environ, "RLBAKE_CACHE": str(store.root)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    def unfinished():
        return len([*store.root.glob("scratch/*/draft"), *store.root.glob("partial/*")])

    with subprocess.Popen([sys.executable, "-c", code], env=environment, **pipes) as running:
        assert running.stdout.readline() == b"True\n"
        assert prune.prune(store, (), tools=True) == prune.Pruned(files=1, size=4, spared=4)
        assert (held(store), unfinished()) == ({used}, 2)
        running.kill()
    prune.prune(store, ())
    assert (held(store), unfinished()) == (set(), 0)


def test_a_layout_goes_with_its_layers_so_that_the_room_is_really_freed(store):
    layers = {name: store.add_bytes(name.encode()) for name in ("kept", "old")}
    for name, sha256 in layers.items():
        os.link(store.path(sha256), store.directory(f"images/{name}/blobs/sha256") / sha256)
    leave(store)
    prune.prune(store, {layers["kept"]})
    assert [path.name for path in store.root.glob("images/*")] == ["kept"]


def test_verify_finds_rot_that_a_build_would_not(store, rlbake):
    sound, rotten = store.add_bytes(b"sound"), store.add_bytes(b"rotten")
    rot(store, rotten)
    run = dataclasses.replace(rlbake, cache=store.root)
    done = run("cache", "verify", "--json")
    assert (done.returncode, done.json["damaged"]) == (1, [rotten])
    assert held(store) == {sound}
    run("cache", "verify").succeeded()


@pytest.fixture
def exported(bench, tmp_path):
    bench.index.wheel("lib")
    bench.index.wheel("backend")
    write_tree(bench.root / "tool", project_files("tool", requires=["lib"], build_requires=["backend"]))
    kernels = make_wheel(bench.index.folder, "kernels")
    prebuilt = f'{{ url = "{bench.index.file_url(kernels)}", sha256 = "{sha256_of(kernels)}" }}'
    addon = f'[addons.kernels]\nversion = "1.0"\nsuffix = "k"\nprebuilt = {prebuilt}\n'
    lock = bench.lock('[sources.tool]\npath = "../tool"\n' + addon)
    transfer.export(bench.empty_store("near"), lock, tmp_path / "files.tar", workspace=bench.root)
    return lock, tmp_path / "files.tar"


def test_after_an_import_every_wheel_is_had_with_no_request(bench, exported):
    lock, file = exported
    far = bench.empty_store("far")
    assert [transfer.import_(far, file).new for _ in range(2)] == [4 + len(image_file.TOOLS), 0]
    bench.index.requests.clear()
    assert [bench.wheel(lock, name, far).name for name in ("lib", "tool")] == ["lib", "tool"]
    assert addons.obtain(lock, lock.addons[0], far).path.is_file()
    assert bench.index.requests == []


def test_a_failed_export_leaves_the_old_file_and_says_how_to_go_on(bench, exported):
    lock, file = exported
    before, near = file.read_bytes(), bench.empty_store("near")
    rot(near, lock.package("lib").sha256)
    with pytest.raises(MachineError, match="was damaged"):
        transfer.export(near, lock, file, workspace=bench.root)
    with refusing() as address:
        moved = lock.addons[0].prebuilt.model_copy(update={"url": f"{address}/k.whl", "sha256": "a" * 64})
        lock = lock.model_copy(update={"addons": (lock.addons[0].model_copy(update={"prebuilt": moved}),)})
        with pytest.raises(MachineError) as raised:
            transfer.export(near, lock, file, workspace=bench.root)
    assert "--without kernels" in raised.value.hint
    assert file.read_bytes() == before
    listing = transfer.export(near, lock, file, workspace=bench.root, without=["kernels"])
    assert len(listing.files) == 3 + len(image_file.TOOLS)


def export_of(path, files, *members, version=1):
    listing = {"format": version, "variant": "mine", "files": files}
    with tarfile.open(path, "w") as archive:
        for name, data, kind in ((transfer.LISTING, json.dumps(listing).encode(), tarfile.REGTYPE), *members):
            info = tarfile.TarInfo(name)
            info.size, info.type, info.linkname = len(data), kind, "../outside" * (kind == tarfile.SYMTYPE)
            archive.addfile(info, io.BytesIO(data))
    return path


HASH = hashlib.sha256(b"data").hexdigest()
LISTED = {HASH: {"name": "lib.whl", "size": 4}}


@pytest.mark.parametrize(
    ("files", "members", "complaint"),
    [
        (LISTED, [(f"blobs/{HASH}", b"evil", tarfile.REGTYPE)], "lib.whl: missing, or with the wrong hash"),
        (LISTED, [], "lib.whl: missing"),
        (LISTED, [("../outside", b"data", tarfile.REGTYPE)], "not a file that it lists"),
        (LISTED, [(f"blobs/{HASH}", b"", tarfile.SYMTYPE)], "not a file that it lists"),
        ({"../outside": LISTED[HASH]}, [("../outside", b"data", tarfile.REGTYPE)], "is not an export"),
    ],
)
def test_an_import_takes_only_listed_files_with_the_right_hash(store, tmp_path, files, members, complaint):
    with pytest.raises(InputError, match=complaint):
        transfer.import_(store, export_of(tmp_path / "files.tar", files, *members))
    assert held(store) == set()
    assert not list(tmp_path.rglob("outside"))


def test_a_file_that_is_cut_short_newer_or_no_export_is_bad_input(store, tmp_path):
    whole = export_of(tmp_path / "whole", LISTED, (f"blobs/{HASH}", b"data", tarfile.REGTYPE)).read_bytes()
    write_tree(tmp_path, {"cut": whole[: whole.index(b"data\0") + 2], "text": "words", "empty": ""})
    export_of(tmp_path / "newer", {}, version=2)
    complaints = {
        "cut": "cut short",
        "text": "not a tar",
        "empty": "not a tar",
        "newer": "format",
        "no": "not exist",
    }
    for name, complaint in complaints.items():
        with pytest.raises(InputError, match=complaint):
            transfer.import_(store, tmp_path / name)


def test_tiny_is_built_from_an_import_alone_to_the_same_digest(rlbake, tiny, tmp_path):
    rlbake("cache", "export", "tiny", tmp_path / "tiny.tar").succeeded()
    far = dataclasses.replace(rlbake, cache=tmp_path / "far")
    far("cache", "import", tmp_path / "tiny.tar").succeeded()
    with refusing() as address:
        names = ("http_proxy", "https_proxy", "all_proxy")
        cut_off = {spelled: address for name in names for spelled in (name, name.upper())}
        cut_off |= {"no_proxy": None, "NO_PROXY": None}
        assert (
            far("build", "tiny", "--no-load", "--json", env=cut_off).succeeded().json["digest"] == tiny.digest
        )
        assert far("cache", "prune", "--json").succeeded().json["spared"] == 0
        again = far("build", "tiny", "--no-load", "--json", env=cut_off).succeeded().json
    assert not any(layer["new"] for layer in again["layers"])
