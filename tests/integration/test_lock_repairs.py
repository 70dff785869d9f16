"""What `lock` repairs by itself, and the advice that it gives for the rest."""

import pytest
from support.index import serving
from support.locking import PYTHON, bench_in

from rlbake.base.errors import VerdictError
from rlbake.base.files import sha256_of
from rlbake.model.lock import Lock

CP = "cp" + PYTHON.replace(".", "")
COMPILED = f"{CP}-{CP}-manylinux2014_x86_64"
BROKEN = {"static": False, "run": "raise SystemExit('no compiler')"}


@pytest.fixture
def bench(tmp_path, monkeypatch):
    with bench_in(tmp_path, monkeypatch) as made:
        yield made


def advice(bench, text):
    with pytest.raises(VerdictError) as raised:
        bench.lock(text)
    return raised.value.hint


def test_a_release_with_a_wheel_is_preferred_to_a_newer_compiled_sdist(bench, capsys):
    bench.index.wheel("codec", "14.3", tag=COMPILED)
    bench.index.sdist("codec", "14.4")
    assert bench.lock('requirements = ["codec"]').versions() == {"codec": "14.3"}
    assert "codec 14.4 has no wheel" in capsys.readouterr().err
    assert bench.lock('requirements = ["codec==14.4"]').versions() == {"codec": "14.4"}


def test_a_pure_python_sdist_is_not_traded_for_an_old_wheel(bench):
    bench.index.wheel("lib", "0.3")
    bench.index.sdist("lib", "1.0")
    assert bench.lock('requirements = ["lib"]').versions() == {"lib": "1.0"}


def test_the_newest_numpy_does_not_drag_in_an_ancient_sdist(bench):
    bench.index.wheel("audio", requires=["arrays", "jit"])
    for version in ("2.0", "2.1"):
        bench.index.wheel("arrays", version, tag=COMPILED)
    bench.index.wheel("jit", "0.60", tag=COMPILED, requires=["arrays<2.1", "llvm==0.43"])
    bench.index.sdist("jit", "0.53", requires=["llvm==0.36"])
    bench.index.wheel("llvm", "0.43", tag=COMPILED)
    bench.index.sdist("llvm", "0.36", **BROKEN)
    versions = bench.lock('requirements = ["audio"]').versions()
    assert versions == {"audio": "1.0", "arrays": "2.0", "jit": "0.60", "llvm": "0.43"}


@pytest.mark.parametrize("requirement", ["flash-attn", "trainer"])
def test_flash_attn_as_a_requirement_or_a_dependency_becomes_the_add_on(bench, requirement):
    for name in ("einops", "torch", "ninja", "packaging", "psutil", "setuptools", "wheel"):
        bench.index.wheel(name)
    bench.index.wheel("trainer", requires=["flash-attn"])
    bench.index.sdist("flash-attn", "2.8.3", static=False, run="import torch")
    lock = bench.lock(f'requirements = ["{requirement}"]')
    assert [(addon.name, addon.version) for addon in lock.addons] == [("flash-attn", "2.8.3")]
    assert lock.package("flash-attn") is None


def test_torch_is_not_downloaded_to_learn_what_an_sdist_already_lists(bench):
    torch = bench.index.wheel("torch", "2.8.0")
    bench.index.wheel("arrays")
    bench.index.sdist("kernels", static=False, build_requires=["torch"], requires=["arrays"])
    lock = bench.lock('requirements = ["kernels"]')
    assert (set(lock.versions()), lock.package("kernels").build.native) == ({"kernels", "arrays"}, True)
    assert not any(bench.store.root.parent.rglob("torch/__init__.py"))
    assert not bench.store.has(sha256_of(torch))


def test_an_sdist_that_needs_torch_and_lists_nothing_is_still_asked(bench, capsys):
    bench.index.wheel("torch", "2.8.0")
    bench.index.sdist("kernels", static=False, build_requires=["torch"])
    assert set(bench.lock('requirements = ["kernels"]').versions()) == {"kernels"}
    assert "will download torch" in capsys.readouterr().err
    assert any(bench.store.root.parent.rglob("torch/__init__.py"))


def test_a_deleted_pin_is_answered_with_the_nearest_release(bench):
    for version in ("0.1.13", "0.1.17", "0.2.0"):
        bench.index.wheel("grammar", version)
    assert '"grammar==0.1.17"' in advice(bench, 'requirements = ["grammar==0.1.16"]')


def test_the_override_for_a_dead_stack_is_one_that_locks_and_not_the_first_that_uv_names(bench):
    bench.index.wheel("engine", requires=["kernels==0.4.1"])
    bench.index.sdist("kernels", "0.4.1", requires=["ffi==0.1.0b15"], build_requires=["ffi==0.1.0b15"])
    bench.index.wheel("kernels", "0.5.0", requires=["ffi"])
    bench.index.wheel("ffi", "0.1.0")
    text = 'requirements = ["engine"]\n'
    hint = advice(bench, text)
    assert hint.count("[[overrides]]") == 1
    assert bench.lock(text + hint[hint.index("[[overrides]]") :]).versions()["kernels"] == "0.5.0"


def test_an_undeclared_build_dependency_is_named(bench):
    bench.index.wheel("psutil")
    bench.index.sdist("lib", run="import psutil")
    text = 'requirements = ["lib"]\n'
    hint = advice(bench, text)
    assert bench.lock(text + hint[hint.rindex("[builds.lib]") :]).versions() == {"lib": "1.0"}


def test_where_no_change_helps_none_is_proposed(bench):
    bench.index.wheel("engine", requires=["lib"])
    bench.index.sdist("lib", **BROKEN)
    assert "found no small change" in advice(bench, 'requirements = ["engine"]')


def test_an_index_without_sizes_or_dates_gives_sizes_and_a_warning(bench, monkeypatch, capsys):
    wheel = bench.index.wheel("lib")
    bench.index.html_only = True
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{bench.index.address}/empty")
    bench.write({"uv.toml": f'[[index]]\nurl = "{bench.index.url}"\nexclude-newer = false\n'})
    assert bench.lock('requirements = ["lib"]').package("lib").size == wheel.stat().st_size
    assert "as-of = 2025-01-01 was not applied to lib" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(("pin", "cuda"), [("old==1.0", None), ("nvidia-cuda-runtime==13.0.96", "13.0")])
def test_an_adopted_pin_locks_though_it_is_older_than_uv_or_needs_cuda_13(
    rlbake, tmp_path, monkeypatch, pin, cuda
):
    with serving(tmp_path / "index") as index:
        index.use(monkeypatch, tmp_path)
        index.wheel("old", day="2023-08-10")
        index.wheel("nvidia-cuda-runtime", "13.0.96", day="2025-10-09")
        for name in ("pip", "uv"):
            index.wheel(name, day="2024-02-15")
        dockerfile = f"RUN apt-get install -y tree only-in-ubuntu && pip install {pin}"
        done = rlbake("adopt", "-", "--json", cwd=tmp_path, input=dockerfile if cuda else pin).succeeded()
        rlbake("lock", "--check-drift", cwd=tmp_path).succeeded()
    lock = Lock.read(tmp_path / "lockfiles/adopted/lock.json")
    assert (lock.cuda, lock.system.security, "uv" in lock.versions()) == (cuda, True, True)
    if cuda:
        assert "tree" in lock.system.requested
        assert [row["text"] for row in done.json["not_carried"]] == ["apt install only-in-ubuntu"]
