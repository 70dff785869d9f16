"""Sdists, patches and add-ons, from the lock to the wheel."""

import os
import socket
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.index import refusing
from support.locking import bench_in, contents
from support.packages import make_wheel

from rlbake.base.errors import InputError, MachineError, VerdictError
from rlbake.base.files import sha256_of
from rlbake.net.http import NotFoundError
from rlbake.packages import addons, wheels

WANT = 'requirements = ["tool"]\n'
PATCH = """\
Reason: The version is wrong.
Versions: ==1.0

--- a/tool/__init__.py
+++ b/tool/__init__.py
@@ -1 +1 @@
-__version__ = "1.0"
+__version__ = "patched"
"""


@pytest.fixture
def bench(tmp_path, monkeypatch):
    with bench_in(tmp_path, monkeypatch) as made:
        yield made


def build_versions(package):
    return {requirement.name: requirement.version for requirement in package.build.requires}


def test_build_dependencies_are_locked_with_those_that_the_backend_asks_for(bench):
    bench.index.wheel("declared", requires=["indirect"])
    bench.index.wheel("indirect")
    bench.index.sdist("asked")
    run = "import asked, declared; open('used.txt', 'w').write(declared.__version__)"
    bench.index.sdist("tool", build_requires=["declared"], asks=["asked"], run=run)
    lock = bench.lock(WANT)
    assert lock.versions() == {"tool": "1.0"}
    assert build_versions(lock.package("tool")) == {"asked": "1.0", "declared": "1.0", "indirect": "1.0"}

    bench.index.wheel("declared", "2.0")
    assert bench.lock(WANT, lock) == lock
    assert contents(bench.wheel(lock, "tool", bench.empty_store()).path)["used.txt"] == b"1.0"


def test_a_build_sees_none_of_the_users_packages_variables_or_network(bench, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "secret")
    run = f"""
import importlib.util, urllib.request
try:
    urllib.request.urlopen("{bench.index.url}/tool/")
    online = True
except (OSError, ValueError):
    online = False
seen = importlib.util.find_spec("pytest"), os.environ.get("HF_TOKEN"), online, os.environ["FLAVOUR"]
open("seen.txt", "w").write(repr(seen))
"""
    bench.index.sdist("tool", run=run)
    lock = bench.lock(WANT + '[builds.tool]\nenv = { FLAVOUR = "plain" }')
    assert contents(bench.wheel(lock, "tool").path)["seen.txt"] == b"(None, None, False, 'plain')"


def test_a_built_wheel_has_the_same_bytes_on_another_host(bench, monkeypatch):
    bench.index.sdist("tool", files={f"tool/{name}.py": name for name in "zebra"})
    lock = bench.lock(WANT)
    first = bench.wheel(lock, "tool")
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    umask = os.umask(0o077)
    try:
        second = bench.wheel(lock, "tool", bench.empty_store("a cache with spaces"))
    finally:
        os.umask(umask)
    assert first.path.read_bytes() == second.path.read_bytes()
    with zipfile.ZipFile(first.path) as wheel:
        assert {(i.date_time[0], i.compress_type) for i in wheel.infolist()} == {(1980, zipfile.ZIP_STORED)}


def test_a_wheel_is_built_once_and_again_only_if_damaged(bench, tmp_path):
    tally = tmp_path / "tally"
    bench.index.sdist("tool", run=f"open('{tally}', 'a').write('x')")
    lock = bench.lock(WANT)
    tally.write_text("")
    with ThreadPoolExecutor(3) as pool:
        (wheel,) = set(pool.map(lambda _: bench.wheel(lock, "tool"), range(3)))
    assert tally.read_text() == "x"

    wheel.path.chmod(0o644)
    wheel.path.write_bytes(b"damaged")
    assert sha256_of(bench.wheel(lock, "tool").path) == wheel.sha256
    assert tally.read_text() == "xx"


def test_a_build_that_fails_shows_its_output_and_the_advice_works(bench):
    bench.index.wheel("undeclared")
    bench.index.sdist("tool", run="import undeclared")
    with pytest.raises(VerdictError, match="No module named 'undeclared'") as raised:
        bench.lock(WANT)
    assert "[builds.tool]" in raised.value.hint
    lock = bench.lock(WANT + '[builds.tool]\nrequires = ["undeclared"]')
    assert build_versions(lock.package("tool")) == {"undeclared": "1.0"}


def test_a_build_dependency_that_cannot_be_had_names_its_line(bench):
    bench.index.wheel("backend")
    bench.index.sdist("tool")
    with pytest.raises(VerdictError, match=r"(?s)to build tool cannot .*mine.toml:4  backend>1"):
        bench.lock(WANT + '[builds.tool]\nrequires = ["backend>1"]')
    with pytest.raises(InputError, match=r"mine.toml:4: 'builds': there is no package 'bakend'"):
        bench.lock(WANT + '[builds.tool]\nrequires = ["bakend"]')


def test_an_sdist_that_needs_build_settings_to_give_its_metadata_gets_them(bench):
    bench.index.wheel("undeclared")
    bench.index.wheel("lib")
    bench.index.sdist("tool", run="import undeclared", requires=["lib"], static=False)
    lock = bench.lock(WANT + '[builds.tool]\nrequires = ["undeclared"]')
    assert lock.versions() == {"lib": "1.0", "tool": "1.0"}
    assert lock.package("tool").filename == "tool-1.0.tar.gz"


@pytest.mark.parametrize(
    "project",
    [
        {"run": "import subprocess; subprocess.run(['gcc', '--version'], check=True)"},
        {"run": "os.system('$CC --version')"},
        {"tag": "py3-none-linux_x86_64"},
    ],
    ids=["needs a compiler", "can do without one", "is for one platform"],
)
def test_an_sdist_that_compiles_is_found_out_and_never_built_on_the_host(bench, project):
    bench.index.sdist("tool", **project)
    lock = bench.lock('gpus = ["8.0", "9.0"]\n' + WANT)
    assert lock.package("tool").build.native
    assert lock.package("tool").build.env == {"TORCH_CUDA_ARCH_LIST": "8.0 9.0"}
    with pytest.raises(MachineError, match="compiled in a container"):
        bench.wheel(lock, "tool")


def test_an_extension_is_built_against_the_torch_that_the_image_has(bench):
    for version in ("2.8", "2.9"):
        bench.index.wheel("torch", version)
    bench.index.sdist("tool", build_requires=["torch>=2.9"], run="raise SystemExit('not on the host')")
    lock = bench.lock('requirements = ["tool", "torch==2.8"]')
    assert lock.package("tool").build.native
    assert build_versions(lock.package("tool")) == {"torch": "2.8"}


@pytest.mark.parametrize("form", ["wheel", "sdist"])
def test_a_patch_travels_in_the_lock_and_is_applied(bench, form):
    getattr(bench.index, form)("tool")
    bench.write({"patches/tool/fix.patch": PATCH})
    plain, lock = bench.lock(WANT), bench.lock(WANT + 'patches = ["tool/fix"]')
    (bench.root / "patches/tool/fix.patch").unlink()
    wheel = bench.wheel(lock, "tool")
    assert wheel.patched
    assert contents(wheel.path)["tool/__init__.py"] == b'__version__ = "patched"\n'
    assert not bench.wheel(plain, "tool").patched
    assert wheels.identity(lock, lock.package("tool")) != wheels.identity(plain, plain.package("tool"))


def test_rot_in_a_download_is_not_copied_into_the_patched_wheel(bench):
    bench.index.wheel("tool")
    bench.write({"patches/tool/fix.patch": PATCH})
    original = bench.wheel(bench.lock(WANT), "tool").path
    status, data = original.stat(), bytearray(original.read_bytes())
    data[data.index(b"dist-info/WHEEL") + 20] ^= 0xFF
    original.chmod(0o644)
    original.write_bytes(data)
    os.utime(original, (status.st_atime, status.st_mtime))
    with zipfile.ZipFile(bench.wheel(bench.lock(WANT + 'patches = ["tool/fix"]'), "tool").path) as wheel:
        assert wheel.testzip() is None


def test_a_patch_for_other_versions_is_an_error_when_named_and_a_note_when_inherited(bench, capsys):
    bench.index.wheel("tool", "2.0")
    bench.write({"patches/tool/fix.patch": PATCH, "variants/_part.toml": 'patches = ["tool/fix"]'})
    with pytest.raises(VerdictError, match=r"mine.toml:4: 'patches': tool/fix is for tool==1.0, .* has 2.0"):
        bench.lock(WANT + 'patches = ["tool/fix"]')
    assert bench.lock(WANT + 'extends = "_part"').patches == ()
    assert "Skipping an inherited patch: tool/fix" in capsys.readouterr().err


def addon(url, sha256, more=""):
    return f"""
gpus = ["8.0", "9.0"]
[addons.kernels]
version = "2.0"
suffix = "k2"
requires = ["lib"]
prebuilt = {{ url = "{url}", sha256 = "{sha256}" }}
{more}
"""


def test_an_addon_locks_without_its_host_which_is_then_reported_as_unreachable(bench):
    bench.index.wheel("lib")
    bench.index.wheel("ninja")
    bench.index.wheel("trainer", requires=["kernels>=2"])
    bench.index.sdist("kernels", "2.0", static=False, run="raise SystemExit('takes hours')")
    build = 'build = { requires = ["ninja"], arch-variable = "KERNELS_ARCHS" }'
    with refusing() as address:
        text = addon(f"{address}/kernels-2.0+cu12-py3-none-any.whl", "a" * 64, build)
        lock = bench.lock('requirements = ["trainer"]' + text)
        with pytest.raises(addons.PrebuiltUnreachable, match="prebuilt kernels"):
            addons.obtain(lock, lock.addons[0], bench.store)
    assert lock.versions() == {"lib": "1.0", "trainer": "1.0"}
    source = lock.addons[0].source
    assert (source.build.native, source.build.env) == (True, {"KERNELS_ARCHS": "80;90"})
    assert build_versions(source) == {"ninja": "1.0"}


def test_a_host_that_stays_silent_is_given_up_on_at_the_first_try(bench, monkeypatch):
    monkeypatch.setattr(addons, "SECONDS_TO_ANSWER", 0.1)
    bench.index.wheel("lib")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        lock = bench.lock(
            addon(f"http://127.0.0.1:{silent.getsockname()[1]}/kernels-2.0-py3-none-any.whl", "a" * 64)
        )
        with pytest.raises(addons.PrebuiltUnreachable, match="gave no answer"):
            addons.obtain(lock, lock.addons[0], bench.store)


def test_a_prebuilt_addon_is_fetched_and_a_wrong_one_is_not_taken_for_an_outage(bench):
    bench.index.wheel("lib")
    wheel = make_wheel(bench.index.folder, "kernels", "2.0+cu12")
    lock = bench.lock(addon(bench.index.file_url(wheel), sha256_of(wheel)))
    assert addons.obtain(lock, lock.addons[0], bench.store).path.read_bytes() == wheel.read_bytes()
    with pytest.raises(InputError, match="no source to build from"):
        addons.obtain(lock, lock.addons[0], bench.store, from_source=True)

    wheel.write_bytes(b"something else")
    with pytest.raises(MachineError, match="wrong hash") as raised:
        addons.obtain(lock, lock.addons[0], bench.empty_store())
    assert not isinstance(raised.value, addons.PrebuiltUnreachable)

    wheel.unlink()
    with pytest.raises(NotFoundError) as raised:
        addons.obtain(lock, lock.addons[0], bench.empty_store())
    assert raised.value.hint == "Name another wheel in the variant, or build `--without kernels`."


def test_a_prebuilt_wheel_of_another_version_is_refused(bench):
    bench.index.wheel("lib")
    with pytest.raises(InputError, match=r"is not version 2.0"):
        bench.lock(addon(f"{bench.index.address}/kernels-2.1-py3-none-any.whl", "a" * 64))
