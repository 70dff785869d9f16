"""500 kills, cut files and full disks at random points lose nothing, and give one digest."""

import os
import random
import shutil
import signal
from collections import Counter

import pytest
from support.caches import forget_all_but, holdings
from support.interruptions import on_a_small_disk, progress_made, small_variant, stop_after

from rlbake.base.files import sha256_of

FAILURES_PER_SEED = 100
# Failures pile up on one cache, and only then is the build allowed to finish.
FAILURES_IN_A_ROW = 10


@pytest.fixture(scope="module")
def prepared(tiny, rlbake, cache, tmp_path_factory):
    with small_variant(rlbake, cache, tmp_path_factory.mktemp("soak")) as made:
        yield made


def new_blobs(scene):
    return {path for path in holdings(scene.store) - scene.start if path.match("blobs/*/*")}


def kill(scene, dice):
    how = dice.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
    files = progress_made(scene) + dice.randint(1, 4)
    said, status = stop_after(scene, files, dice.random() / 200, how)
    # A signal that arrives as Python exits meets the default handler.
    assert status in (0, 130, -how) and "error:" not in said, said
    return status != 0


def cut_a_file(scene, dice):
    files = sorted({*(holdings(scene.store) - scene.start), *scene.store.root.glob("partial/*")})
    files = [path for path in files if path.stat().st_size]
    if files:
        (path := dice.choice(files)).chmod(0o644)
        os.truncate(path, dice.randrange(path.stat().st_size))
    return bool(files)


def fill_the_disk(scene, dice):
    folder = scene.store.directory(dice.choice(["partial", "scratch"]))
    with scene.start_build(*on_a_small_disk(folder, f"{dice.randrange(8, 3000)}k")) as process:
        said = process.communicate()[1]
    shutil.rmtree(f"{folder}.kept")
    assert process.returncode == 0 or (process.returncode == 3 and "The disk is full" in said), said
    return process.returncode != 0


@pytest.mark.parametrize("seed", range(5))
def test_every_run_of_failures_ends_in_the_same_digest(prepared, seed):
    (scene, build), dice, done = prepared, random.Random(seed), Counter()
    while done.total() < FAILURES_PER_SEED:
        forget_all_but(scene.store, scene.start)
        for _ in range(FAILURES_IN_A_ROW):
            failure = dice.choice([kill, cut_a_file, fill_the_disk])
            whole = {path for path in new_blobs(scene) if sha256_of(path) == path.name}
            done[failure.__name__] += failure(scene, dice)
            if failure is not cut_a_file:
                assert all(path.exists() and sha256_of(path) == path.name for path in whole)
        assert build()["digest"] == scene.clean["digest"]
    print(dict(done))
