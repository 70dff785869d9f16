"""Resolving with the real uv, against an index on loopback."""

import datetime
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from support.index import refusing
from support.locking import PYTHON, bench_in
from support.packages import make_wheel

from rlbake.base.errors import InputError, MachineError, VerdictError
from rlbake.base.files import sha256_of
from rlbake.cli.commands import Invocation
from rlbake.resolve import requirements
from rlbake.resolve.python import solve
from rlbake.resolve.uv import Unsatisfiable

CP = "cp" + PYTHON.replace(".", "")


@pytest.fixture
def bench(tmp_path, monkeypatch):
    with bench_in(tmp_path, monkeypatch) as made:
        yield made


def test_a_lock_names_one_file_a_package_by_hash_and_no_address(bench):
    wheel = bench.index.wheel("engine", requires=["Array_Lib", "winlib; sys_platform == 'win32'"])
    bench.index.wheel("array-lib")
    lock = bench.lock('requirements = ["engine"]')
    assert lock.versions() == {"array-lib": "1.0", "engine": "1.0"}
    engine = lock.package("engine")
    assert (engine.filename, engine.sha256, engine.size) == (
        wheel.name,
        sha256_of(wheel),
        wheel.stat().st_size,
    )
    assert "127.0.0.1" not in lock.dumps()


def test_the_wheel_chosen_is_the_best_that_the_images_glibc_runs(bench):
    for system in ("manylinux_2_39_x86_64", "manylinux_2_28_x86_64", "manylinux2014_x86_64", "win_amd64"):
        bench.index.wheel("fast", tag=f"{CP}-{CP}-{system}")
    bench.index.wheel("fast")
    bench.index.sdist("fast")
    lock = bench.lock('requirements = ["fast"]')
    assert lock.package("fast").filename == f"fast-1.0-{CP}-{CP}-manylinux_2_28_x86_64.whl"


def test_markers_are_judged_by_the_interpreters_exact_release(bench):
    bench.index.wheel("lib", requires=[f"backport; python_full_version != '{platform.python_version()}'"])
    assert bench.lock('requirements = ["lib"]').versions() == {"lib": "1.0"}


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Etc/GMT+12"])
def test_as_of_takes_in_its_whole_day_in_any_time_zone(bench, monkeypatch, zone):
    monkeypatch.setenv("TZ", zone)
    bench.index.wheel("lib", "1.0", day="2025-01-01")
    bench.index.wheel("lib", "2.0", day="2025-01-02")
    assert bench.lock('requirements = ["lib"]').versions() == {"lib": "1.0"}


def test_locking_again_keeps_pins_that_fit_until_asked_to_upgrade(bench):
    text = 'requirements = ["one", "two"]'
    for name in ("one", "two"):
        bench.index.wheel(name)
    first = bench.lock(text)
    for name in ("one", "two"):
        bench.index.wheel(name, "2.0")
    assert bench.lock(text, first) == first
    assert bench.lock(text, first, upgrade=["One"]).versions() == {"one": "2.0", "two": "1.0"}
    assert bench.lock(text, first, upgrade_all=True).versions() == {"one": "2.0", "two": "2.0"}
    assert bench.lock('requirements = ["one", "two>1"]', first).versions() == {"one": "1.0", "two": "2.0"}


def test_locking_again_keeps_the_very_file_when_a_version_gains_a_second_build(bench):
    old = bench.index.wheel("engine")
    first = bench.lock('requirements = ["engine"]')
    new = bench.index.wheel("engine", build="1")
    assert bench.lock('requirements = ["engine"]', first).package("engine").filename == old.name
    assert bench.lock('requirements = ["engine"]', first, ["engine"]).package("engine").filename == new.name


def test_a_file_whose_hash_changes_on_the_index_is_not_taken_quietly(bench):
    bench.index.wheel("lib")
    first = bench.lock('requirements = ["lib"]')
    swapped = bench.index.wheel("lib", files={"lib.py": "other = True\n"})
    with pytest.raises(VerdictError, match="it was locked as") as raised:
        bench.lock('requirements = ["lib"]', first)
    assert "--upgrade-package lib" in raised.value.hint
    assert bench.lock('requirements = ["lib"]', first, ["lib"]).package("lib").sha256 == sha256_of(swapped)


def test_an_index_that_gives_no_hashes_still_gives_a_hashed_lock(bench):
    wheel = bench.index.wheel("lib")
    bench.index.hashes = False
    assert bench.lock('requirements = ["lib"]').package("lib").sha256 == sha256_of(wheel)


CONFLICT = 'requirements = [\n  "bystander",\n  "engine",\n  "trainer",\n]\n'


def publish_conflict(index):
    index.wheel("engine", requires=["models==5.6"])
    index.wheel("trainer", requires=["models!=5.6"])
    index.wheel("models", "5.6")
    index.wheel("models", "5.9")
    index.wheel("bystander")


def test_a_conflict_is_explained_by_the_variants_own_lines(bench):
    publish_conflict(bench.index)
    with pytest.raises(VerdictError) as raised:
        bench.lock(CONFLICT)
    message = raised.value.message
    assert "variants/mine.toml:5  engine" in message
    assert "variants/mine.toml:6  trainer" in message
    assert "models==5.6" in message
    assert "bystander" not in message


def test_an_override_settles_a_conflict(bench):
    publish_conflict(bench.index)
    lock = bench.lock(CONFLICT + '[[overrides]]\nrequirement = "models==5.6"\nreason = "It serves both."')
    assert lock.versions()["models"] == "5.6"


def test_an_inherited_override_does_not_quietly_beat_the_variants_own_pin(bench):
    publish_conflict(bench.index)
    bench.write({"variants/_part.toml": '[[overrides]]\nrequirement = "models==5.6"\nreason = "x"'})
    with pytest.raises(VerdictError, match=r"mine.toml:4 requires models==5.9, .*_part.toml:2 gives 5.6"):
        bench.lock('extends = "_part"\nrequirements = ["models==5.9"]')
    lock = bench.lock('extends = "_part"\ndrop = ["models"]\nrequirements = ["models==5.9"]')
    assert lock.versions() == {"models": "5.9"}


def test_an_override_with_a_false_marker_removes_a_dependency(bench):
    bench.index.wheel("engine", requires=["unwanted"])
    override = """[[overrides]]\nrequirement = "unwanted; sys_platform == 'never'"\nreason = "x"\n"""
    assert bench.lock('requirements = ["engine"]\n' + override).versions() == {"engine": "1.0"}


def test_an_override_that_nothing_needs_is_a_misspelling(bench):
    bench.index.wheel("models")
    with pytest.raises(InputError, match=r"mine.toml:5: 'overrides': .* 'modles'") as raised:
        bench.lock('requirements = ["models"]\n[[overrides]]\nrequirement = "modles==1"\nreason = "x"')
    assert "'models'" in raised.value.hint


def test_a_version_newer_than_as_of_points_at_that_line(bench):
    bench.index.wheel("lib", "1.0")
    bench.index.wheel("lib", "2.0", day="2026-03-04")
    with pytest.raises(VerdictError, match=r"mine.toml:2  as-of = 2025-01-01") as raised:
        bench.lock('requirements = ["lib==2.0"]')
    assert "2026-03-04" in raised.value.hint


def test_an_unknown_package_names_the_file_the_key_and_the_nearest_spelling(bench):
    with pytest.raises(InputError, match=r"mine.toml:3: 'requirements': .* 'deepsped'") as raised:
        bench.lock('requirements = ["DeepSped>=1"]')
    assert raised.value.hint == "Did you mean 'deepspeed'?"


def test_a_dependency_that_the_index_lacks_is_a_verdict_not_a_misspelling(bench):
    bench.index.wheel("engine", requires=["withdrawn"])
    with pytest.raises(VerdictError, match="withdrawn was not found"):
        bench.lock('requirements = ["engine"]')


def test_an_index_that_does_not_answer_is_the_machines_fault(bench, monkeypatch):
    with refusing() as address:
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"{address}/simple")
        with pytest.raises(MachineError, match="could not reach the index"):
            bench.lock('requirements = ["lib"]')


def test_wrong_credentials_are_not_mistaken_for_an_unknown_package_or_shown(bench, monkeypatch):
    bench.index.wheel("lib")
    bench.index.login = ("ada", "right")
    monkeypatch.setenv("UV_DEFAULT_INDEX", bench.index.url.replace("//", "//ada:hunter2@"))
    with pytest.raises(MachineError, match="401") as raised:
        bench.lock('requirements = ["lib"]')
    assert "hunter2" not in raised.value.message + raised.value.hint


def test_an_index_without_upload_dates_is_explained_and_the_advice_works(bench, monkeypatch):
    bench.index.wheel("lib")
    bench.index.html_only = True
    with pytest.raises(MachineError, match="no upload dates") as raised:
        bench.lock('requirements = ["lib"]')
    assert "exclude-newer = false" in raised.value.hint
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{bench.index.address}/empty")
    bench.write({"uv.toml": f'[[index]]\nurl = "{bench.index.url}"\nexclude-newer = false\n'})
    assert bench.lock('requirements = ["lib"]').versions() == {"lib": "1.0"}


def test_uv_settings_say_where_files_come_from_but_not_which(bench, monkeypatch):
    bench.index.wheel("lib", "1.0")
    bench.index.wheel("lib", "2.0")
    make_wheel(bench.root / "house", "inhouse")
    settings = (
        '[tool.uv]\nfind-links = ["house"]\noverride-dependencies = ["lib==1.0"]\nresolution = "lowest"\n'
    )
    bench.write({"pyproject.toml": settings, "limits.txt": "lib<2\n"})
    monkeypatch.setenv("UV_CONSTRAINT", str(bench.root / "limits.txt"))
    lock = bench.lock('requirements = ["lib", "inhouse"]')
    assert lock.versions() == {"inhouse": "1.0", "lib": "2.0"}
    assert str(bench.root) not in lock.dumps()
    assert bench.wheel(lock, "inhouse").path.is_file()


@pytest.mark.parametrize("named", [False, True])
def test_the_users_own_uv_toml_gives_access_and_no_more(bench, monkeypatch, tmp_path, named):
    bench.index.wheel("lib", "1.0")
    bench.index.wheel("lib", "2.0")
    make_wheel(tmp_path / "config/uv/house", "inhouse")
    (tmp_path / "config/uv/uv.toml").write_text(
        'find-links = ["house"]\noverride-dependencies = ["lib==1.0"]'
    )
    if named:
        monkeypatch.setenv(
            "UV_CONFIG_FILE", str((tmp_path / "config/uv").rename(tmp_path / "uv") / "uv.toml")
        )
    assert bench.lock('requirements = ["lib", "inhouse"]').versions() == {"inhouse": "1.0", "lib": "2.0"}


def test_settings_are_the_workspaces_wherever_the_command_is_run(bench, monkeypatch, tmp_path):
    make_wheel(bench.root / "house", "inhouse")
    bench.write({"uv.toml": 'find-links = ["house"]'})
    monkeypatch.chdir(tmp_path)
    Invocation(bench.root, as_json=False)
    assert bench.wheel(bench.lock('requirements = ["inhouse"]'), "inhouse").path.is_file()


def test_a_flat_index_serves_locking_and_fetching(bench):
    make_wheel(bench.index.folder, "inhouse")
    bench.write({"uv.toml": f'[[index]]\nurl = "{bench.index.address}/flat/"\nformat = "flat"\n'})
    lock = bench.lock('requirements = ["inhouse"]')
    assert bench.wheel(lock, "inhouse", bench.empty_store()).path.is_file()


def test_the_last_day_of_the_calendar_is_a_date_like_any_other(bench):
    bench.index.wheel("lib")
    assert set(solve(["lib"], python_version=PYTHON, as_of=datetime.date.max)) == {"lib"}


def test_an_extra_that_does_not_exist_is_pointed_out(bench, capsys):
    bench.index.wheel("lib", extras=["video"])
    bench.lock('requirements = ["lib[vidoe]"]')
    assert "does not have an extra named `vidoe`" in capsys.readouterr().err


def test_solve_answers_without_a_variant(bench):
    publish_conflict(bench.index)
    pins = solve(["trainer"], python_version=PYTHON, as_of=datetime.date(2025, 1, 1))
    assert {name: pin.version for name, pin in pins.items()} == {"trainer": "1.0", "models": "5.9"}
    with pytest.raises(Unsatisfiable, match=r"models==5.6"):
        solve(["trainer", "engine"], python_version=PYTHON)


@pytest.mark.slow
def test_pip_accepts_the_rendered_requirements_with_their_hashes(bench, tmp_path):
    bench.index.wheel("engine", requires=["lib"])
    bench.index.wheel("lib")
    extra = make_wheel(bench.index.folder, "extra", "1.0+cu128")
    source = f'[sources.extra]\nurl = "{bench.index.file_url(extra)}"\nsha256 = "{sha256_of(extra)}"'
    lock = bench.lock(f'requirements = ["engine"]\n{source}')
    (tmp_path / "requirements.txt").write_text(requirements.render(lock))

    # Every Python carries a pip, even where none is installed.
    ensurepip = pytest.importorskip("ensurepip")
    bundled = [*Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl")]
    pip = (bundled or [*Path("/usr/share/python-wheels").glob("pip-*.whl")])[0] / "pip"
    command = [sys.executable, pip, "install", "--no-deps", "--require-hashes", "-r", "requirements.txt"]
    command += ["--index-url", bench.index.url, "--target", "site", "--disable-pip-version-check"]
    environment = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_CACHE_DIR": "1"}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert {path.name for path in (tmp_path / "site").glob("*.dist-info")} == {
        "engine-1.0.dist-info",
        "extra-1.0+cu128.dist-info",
        "lib-1.0.dist-info",
    }
