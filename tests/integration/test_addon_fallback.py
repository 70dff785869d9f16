"""An add-on's third route, and the paths that it leaves to other packages, on real wheels and real images."""

import subprocess
import sys
import zipfile

import pytest
from support.index import refusing
from support.locking import bench_in
from support.packages import make_wheel

from rlbake.base.errors import InputError, VerdictError
from rlbake.base.files import sha256_of
from rlbake.build import direct, pipeline, wheel_layer
from rlbake.build.layers import LayerMaker, layer_key
from rlbake.cache import transfer
from rlbake.ci import diff
from rlbake.model.lock import Lock
from rlbake.model.plan import make_plan, plan_from_labels, portable_plan
from rlbake.packages import addons, wheels
from rlbake.workspace.inputs import contradictions

FILES = {
    "kernels/__init__.py": "from kernels_cuda import double\n",
    "kernels/next/api.py": "OLD = True\n",
    "kernels/next_of_kin.py": "",
    "kernels/kernel.cu": "",
    "tests/test_it.py": "",
}
MODULE = "patches/kernels/kernels_cuda.py"
FALLBACK = """
[addons.kernels.fallback]
suffix = "kplain"
local-version = "plain"
keep = ["kernels"]
modules = ["kernels/kernels_cuda.py"]
"""


@pytest.fixture
def bench(tmp_path, monkeypatch):
    with bench_in(tmp_path, monkeypatch) as bench:
        bench.index.sdist("kernels", "2.0", files=FILES)
        bench.write({MODULE: "def double(x):\n    return 2 * x\n"})
        yield bench


@pytest.fixture
def offline():
    with refusing() as address:
        yield f'prebuilt = {{ url = "{address}/kernels-2.0-py3-none-any.whl", sha256 = "{"a" * 64}" }}\n'


def addon(more="", fallback=FALLBACK):
    head = '[addons.kernels]\nversion = "2.0"\nsuffix = "k"\nbuild = { env = { FAST = "1" } }\n'
    return head + more + fallback


def settled(bench, lock, **options):
    return pipeline._settle_addons(
        LayerMaker(lock, bench.store, bench.root), pipeline.BuildOptions(**options)
    )


def wheel_of(bench, plan, store=None):
    return wheels.prepare(plan.lock, store or bench.store, plan.layers[-1].packages)[0]


def members(wheel):
    with zipfile.ZipFile(wheel.path) as archive:
        return [name for name in archive.namelist() if ".dist-info/" not in name]


def test_without_the_prebuilt_wheels_host_the_image_gets_a_fallback_that_works(bench, offline):
    lock = bench.lock(addon(offline))
    plan = settled(bench, lock)
    assert plan.routes == {"kernels": "fallback"} and plan.version.endswith("-kplain")
    assert plan == portable_plan(lock) == plan_from_labels(lock, plan.labels)
    assert make_plan(lock).version.endswith("-k") and "dev.rlbake.fallback" not in make_plan(lock).labels

    wheel = wheel_of(bench, plan)
    assert members(wheel) == [
        *("kernels/__init__.py", "kernels/next/api.py", "kernels/next_of_kin.py", "kernels_cuda.py")
    ]
    code = "import importlib.metadata as m, kernels; print(kernels.double(4), m.version('kernels'))"
    ran = subprocess.run([sys.executable, "-c", code], env={"PYTHONPATH": wheel.path}, capture_output=True)
    assert ran.stdout.split() == [b"8", b"2.0+plain"], ran.stderr


def test_strict_and_without_keep_their_meaning(bench, offline):
    lock = bench.lock(addon(offline))
    with pytest.raises(addons.PrebuiltUnreachable) as raised:
        settled(bench, lock, strict=True)
    assert "--fallback kernels" in raised.value.hint
    assert settled(bench, lock, without=("kernels",)).routes == {}
    assert settled(bench, lock, strict=True, fallback=("kernels",)).routes == {"kernels": "fallback"}
    assert settled(bench, lock, whole=True).routes == {"kernels": "fallback"}
    with pytest.raises(InputError, match="both name kernels"):
        settled(bench, lock, fallback=("kernels",), from_source=("kernels",))


def test_with_no_prebuilt_wheel_only_strict_compiles(bench):
    lock = bench.lock(addon())
    assert settled(bench, lock).routes == {"kernels": "fallback"}
    assert settled(bench, lock, strict=True).routes == {"kernels": "source"}


def test_a_lock_for_other_versions_has_no_fallback(bench, offline):
    lock = bench.lock(addon(offline, FALLBACK + 'when = ["kernels<2"]\n'))
    assert "fallback" not in lock.dumps() and "leave_out" not in lock.dumps()
    assert settled(bench, lock).without == portable_plan(lock).without == ["kernels"]
    with pytest.raises(addons.PrebuiltUnreachable):
        settled(bench, lock, whole=True)
    with pytest.raises(InputError, match="no fallback for kernels"):
        settled(bench, lock, fallback=("kernels",))


def test_the_lock_alone_fixes_the_fallbacks_bytes(bench):
    lock = Lock.loads(bench.lock(addon()).dumps(), "the lock")
    first = wheel_of(bench, portable_plan(lock))
    bench.write({MODULE: "def double(x):\n    return x + x\n"})
    assert wheel_of(bench, portable_plan(lock), bench.empty_store()).sha256 == first.sha256

    variant = bench.workspace.variant("mine")
    assert bench.workspace.inputs(variant) != lock.inputs
    assert "its module kernels_cuda.py is not the variant's" in contradictions(variant, {}, lock)
    again = bench.lock(addon())
    assert wheel_of(bench, portable_plan(again)).sha256 != first.sha256
    assert layer_key(lock, portable_plan(lock).layers[-1]) != layer_key(
        again, portable_plan(again).layers[-1]
    )


def test_a_diff_shows_a_changed_module(bench):
    before = bench.lock(addon())
    bench.write({MODULE: "def double(x):\n    return x + x\n"})
    assert [change.name for change in diff.changes(before, bench.lock(addon()))] == ["kernels (fallback)"]


def test_an_export_carries_the_fallback_when_the_prebuilt_wheel_is_unavailable(bench, offline, tmp_path):
    lock = bench.lock(addon(offline))
    transfer.export(bench.store, lock, tmp_path / "files.tar", workspace=bench.root)
    transfer.import_(far := bench.empty_store(), tmp_path / "files.tar")
    bench.index.requests.clear()
    assert wheel_of(bench, portable_plan(lock), far).version == "2.0+plain"
    assert bench.index.requests == []


@pytest.mark.parametrize("fallback", [(), ("kernels",)])
def test_an_addon_never_overwrites_another_packages_files(bench, fallback):
    bench.index.wheel("kernels-next", files={"kernels/next/api.py": "OLD = False\n"})
    built = make_wheel(bench.root.parent / "elsewhere", "kernels", "2.0", files=FILES)
    bench.store.add_bytes(built.read_bytes())
    prebuilt = f'prebuilt = {{ url = "https://example.com/{built.name}", sha256 = "{sha256_of(built)}" }}\n'

    def install(more):
        lock = bench.lock('requirements = ["kernels-next"]\n' + addon(prebuilt + more))
        plan = make_plan(lock, fallback=fallback)
        both = [bench.wheel(lock, "kernels-next"), wheel_of(bench, plan)]
        direct.refuse_overwrites(plan, direct.conflicts([wheel_layer.owned(both, "3.12")]))
        return members(both[1])

    with pytest.raises(
        VerdictError, match=r"overwrite 1 of the files of kernels-next, such as kernels/next/"
    ):
        install("")
    kept = install('leave-out = ["kernels/next"]\n')
    assert "kernels/next_of_kin.py" in kept and "kernels/next/api.py" not in kept


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("kernels_cuda.py", "kernel_cuda.py", "no file patches/kernels/kernel_cuda.py"),
        ('"kplain"', '"k"', "the same suffix"),
        ('["kernels"]', '["kernel"]', "no Python files under kernel/"),
        ('["kernels"]', '["../kernels"]', "not a top-level Python package"),
    ],
)
def test_a_mistake_in_a_fallback_is_named(bench, old, new, message):
    with pytest.raises((InputError, VerdictError), match=message):
        wheel_of(bench, portable_plan(bench.lock(addon("", FALLBACK.replace(old, new)))))
