"""A new release compiles only the files that it changed, and gives the layer that an empty cache does."""

import os

import pytest
from support.caches import cache_with_downloads
from support.layers import SITE
from support.packages import make_wheel
from support.releases import shipped_lock

from rlbake.build import earlier_bytecode
from rlbake.build.bytecode import Compiler
from rlbake.build.layers import LayerMaker
from rlbake.model.plan import LayerPlan
from rlbake.net.fetch import fetch
from rlbake.store import Store

pytestmark = pytest.mark.slow
PADDING = "".join(f"name{number} = {number}\n" for number in range(1000))
OLD = {
    "a/same.py": PADDING,
    "a/edited.py": "x = 1\n",
    "a/gone.py": "y = 1\n",
    "a/invalid.py": "print 'two'\n",
}
NEW = {
    "a/same.py": PADDING,
    "a/edited.py": "x = 2\n",
    "a/moved.py": "y = 1\n",
    "a/invalid.py": "print 'two'\n",
}


@pytest.fixture
def build(cache, tmp_path, monkeypatch):
    """Gives the layer, and the files that were compiled for it."""
    lock, compiled, compile_batch = shipped_lock("tiny"), [], Compiler._compile
    fetch(Store(cache), lock.toolchain)

    def watched(self, batch):
        compiled.extend(path.removeprefix(f"{SITE}/") for path in batch)
        return compile_batch(self, batch)

    def layer(store_name, version, files):
        store, wheel = (
            cache_with_downloads(cache, tmp_path / store_name),
            make_wheel(tmp_path, "a", version, files=files),
        )
        file = {"filename": wheel.name, "sha256": store.add_bytes(wheel.read_bytes())}
        package = lock.package("markupsafe").model_copy(update={"name": "a", "version": version, **file})
        compiled.clear()
        (made,) = LayerMaker(lock, store).make([LayerPlan("wheels", "a", (package,))])
        return made.layer, sorted(compiled)

    monkeypatch.setattr(Compiler, "_compile", watched)
    return layer


def test_only_changed_files_are_compiled_again(build):
    build("warm", "1", OLD)
    layer, compiled = build("warm", "2", NEW)
    expected, everything = build("empty", "2", NEW)

    assert compiled == ["a/edited.py", "a/invalid.py", "a/moved.py"]
    assert everything == sorted(NEW)
    assert layer.digest == expected.digest


def _rot(path):
    """Unnoticed by the store, since the file keeps its size and time."""
    status, data = path.stat(), bytearray(path.read_bytes())
    data[-12] ^= 1
    path.chmod(0o644)
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("spoil", [_rot, os.unlink])
def test_nothing_is_taken_from_a_layer_that_is_damaged_or_gone(build, spoil):
    spoil(build("warm", "1", OLD)[0].path)
    layer, compiled = build("warm", "2", NEW)

    assert compiled == sorted(NEW)
    assert layer.digest == build("empty", "2", NEW)[0].digest


def test_a_layer_is_not_read_for_a_little_source_or_for_a_python_whose_bytecode_varies(build, monkeypatch):
    layer, _ = build("warm", "1", OLD)

    assert len(earlier_bytecode.read(layer, "cpython-312", len(PADDING))) == 3
    monkeypatch.setattr(earlier_bytecode, "members", None)
    assert earlier_bytecode.read(layer, "cpython-312", 100) == {}
    assert earlier_bytecode.read(layer, "cpython-310", len(PADDING)) == {}
