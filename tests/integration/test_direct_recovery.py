"""Whatever stops a build, the next one gives the same digest."""

import os
import random
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from support.caches import cache_with_system, forget_all_but, holdings
from support.index import serving

from rlbake.store import Store

BUILD = [sys.executable, "-m", "rlbake", "build", "mine", "--no-load", "--no-check"]


@dataclass
class Scene:
    """A small variant on a loopback index, and a cache that can be taken back to before its first build."""

    folder: Path
    store: Store
    env: dict
    start: set[Path]
    clean: dict

    def start_build(self, *wrapper):
        return subprocess.Popen(
            [*wrapper, *BUILD],
            cwd=self.folder,
            env=self.env,
            stderr=subprocess.PIPE,
            text=True,
            # A shell's background job, as these tests may be, passes on an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )


@pytest.fixture(scope="module")
def prepared(tiny, rlbake, cache, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recovery")
    store = cache_with_system(cache, folder / "cache")
    with serving(folder / "index") as index:
        names = [f"part{number}" for number in range(8)]
        for name in names:
            files = {f"{name}/m{n}.py": f"def f(x):\n    return x + {n}\n" * 200 for n in range(10)}
            index.wheel(name, files=files | {f"{name}/data": random.Random(name).randbytes(2_000_000)})
        (folder / "variants").mkdir()
        (folder / "variants/mine.toml").write_text(
            f'extends = "_base"\nas-of = 2025-01-01\ndrop = ["pip", "uv"]\nrequirements = {names}\n'
        )
        env = {"RLBAKE_CACHE": str(store.root), "UV_DEFAULT_INDEX": index.url}
        rlbake("lock", "--no-check", cwd=folder, env=env).succeeded()
        start = holdings(store)

        def build():
            return rlbake(*BUILD[3:], "--json", cwd=folder, env=env).succeeded().json

        yield Scene(folder, store, os.environ | env, start, build()), build


@pytest.fixture
def scene(prepared):
    forget_all_but(prepared[0].store, prepared[0].start)
    return prepared[0]


@pytest.fixture
def build(prepared):
    return prepared[1]


def progress_made(scene):
    return len(holdings(scene.store) - scene.start)


def stop_after(scene, files, pause, how):
    """Signal a build `pause` seconds after it has added that many files to the cache."""
    with scene.start_build() as process:
        while process.poll() is None and progress_made(scene) < files:
            time.sleep(0.002)
        time.sleep(pause)
        process.send_signal(how)
        return process.communicate()[1], process.returncode


def test_a_build_killed_at_any_of_20_seeded_moments_leaves_a_usable_cache(scene, build):
    build()
    total, dice, killed = progress_made(scene), random.Random(20), 0
    while killed < 20:
        forget_all_but(scene.store, scene.start)
        # Moments are drawn from the build's progress, not the clock, so that a slow machine tests the same.
        _, status = stop_after(scene, dice.randrange(1, total - 1), dice.random() / 200, signal.SIGKILL)
        assert status in (0, -signal.SIGKILL)
        killed += status != 0
        assert build()["digest"] == scene.clean["digest"]
    scene.store.sweep()
    assert [path for path in (scene.store.root / "scratch").rglob("*") if path.is_file()] == []


def test_ctrl_c_ends_a_build_with_no_traceback(scene, build):
    said, status = stop_after(scene, 9, 0, signal.SIGINT)
    assert (status, "Traceback" in said) == (130, False)
    assert build()["digest"] == scene.clean["digest"]


@pytest.mark.parametrize("part", ["partial", "scratch", "records"])
def test_a_disk_that_fills_midway_gives_one_message_and_the_next_build_succeeds(scene, build, program, part):
    namespace = [program("unshare"), "--user", "--map-root-user", "--mount"]
    if subprocess.run([*namespace, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make namespaces")
    # A real file system of two pages under one part of the cache, which the check before the build can't see.
    full = scene.store.directory("records/layer" if part == "records" else part)
    script = 'cp -a "$0" "$0.kept"; mount -t tmpfs -o size=$1 none "$0"; cp -a "$0.kept/." "$0"; shift; "$@"'
    with scene.start_build(*namespace, "sh", "-c", script, str(full), "12k") as process:
        said = process.communicate()[1]
    assert (process.returncode, "The disk is full" in said, "Traceback" in said) == (3, True, False), said
    assert build()["digest"] == scene.clean["digest"]


def test_two_builds_at_once_share_the_work(scene, build):
    with scene.start_build() as other:
        mine = build()
        said = other.communicate()[1]
    assert (other.returncode, mine["digest"]) == (0, scene.clean["digest"]), said


def flip_a_byte(path, *, unseen=False):
    before = path.stat()
    path.chmod(0o644)
    with path.open("r+b") as file:
        file.seek(before.st_size // 2)
        byte = file.read(1)
        file.seek(-1, 1)
        file.write(bytes([byte[0] ^ 1]))
    if unseen:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("damage", [flip_a_byte, lambda path: path.write_bytes(b""), Path.unlink])
def test_every_damaged_entry_is_noticed_and_made_again(scene, build, damage):
    build()
    for part in ("blobs", "records"):
        for path in holdings(scene.store) - scene.start:
            if part in path.parts:
                path.chmod(0o644)
                damage(path)
        again = build()
        assert (again["digest"], any(layer["new"] for layer in again["layers"])) == (
            scene.clean["digest"],
            True,
        )
        assert all(scene.store.has(layer["digest"][7:], rehash=True) for layer in again["layers"][2:])


def test_a_wheel_that_rotted_with_its_time_unchanged_is_fetched_again(scene, build):
    build()
    for path in holdings(scene.store) - scene.start:
        if "records" in path.parts:
            path.unlink()
        elif path.read_bytes().startswith(b"PK"):
            flip_a_byte(path, unseen=True)
    assert build()["digest"] == scene.clean["digest"]


def test_a_damaged_interpreter_is_unpacked_again(scene, build):
    (python,) = scene.store.root.glob("pythons/*/bin/python3.12")
    python.write_bytes(b"")
    assert build()["digest"] == scene.clean["digest"]
