"""`rlbake init`, `lock` and `list`, with the real apt and conda-forge."""

import json

import pytest
from support.caches import cache_with_system
from support.index import refusing, serving

from rlbake.model.lock import Lock
from rlbake.workspace import SHIPPED, Workspace

TINY = Workspace(SHIPPED).lock("tiny")


@pytest.fixture
def mine(rlbake, tmp_path):
    """Runs rlbake in a new workspace. `mine.says(text)` sets what its variant adds to `tiny`."""
    rlbake("init", tmp_path, "--extends", "tiny", "--name", "mine").succeeded()

    def run(*arguments, **options):
        return rlbake("-C", tmp_path, *arguments, **options)

    run.says = lambda text: (tmp_path / "variants/mine.toml").write_text(f'extends = "tiny"\n{text}\n')
    run.lock = tmp_path / "lockfiles/mine/lock.json"
    return run


@pytest.mark.slow
def test_a_new_workspace_starts_from_its_parents_pins_and_drift_is_found_offline(mine):
    mine.says("")
    assert mine("lock", "--check").returncode == 1
    mine("lock").succeeded()
    lock = Lock.read(mine.lock)
    assert (lock.packages, lock.system, lock.toolchain) == (TINY.packages, TINY.system, TINY.toolchain)
    before = mine.lock.read_bytes()

    with refusing() as address:
        offline = {
            "UV_DEFAULT_INDEX": address,
            "RLBAKE_DEBIAN_MIRROR": address,
            "CONDA_CHANNEL_ALIAS": address,
        }
        mine("lock", "--check", env=offline).succeeded()
        assert mine("lock", "--json", env=offline).succeeded().json["variants"][0]["changed"] is False
        mine.says('requirements = ["six"]')
        stale = mine("lock", "--check", "--json", env=offline)
        refused = mine("build", "mine", env=offline)
        failed = mine("lock", env=offline | {"UV_HTTP_RETRIES": "0"})

    assert (stale.returncode, len(stale.json["variants"][0]["drift"])) == (1, 1)
    assert (refused.returncode, "rlbake lock mine" in refused.stderr) == (1, True)
    assert (failed.returncode, mine.lock.read_bytes()) == (3, before)
    listed = {row["name"]: row["lock"] for row in mine("list", "--json").json["variants"]}
    assert (listed["mine"], listed["vllm"]) == ("stale", "fresh")


@pytest.mark.slow
def test_a_new_variant_has_security_fixes_and_build_locks_it_once(mine):
    assert mine("lock", "--check-drift").returncode == 1
    first = mine("build", "mine", "--no-load").succeeded()
    assert "locked first" in first.stderr
    system = Lock.read(mine.lock).system
    assert any(file.archive == "debian-security" for file in system.packages)
    assert system.below in (TINY.system, None)  # None, once Debian has a later point release than `tiny`.
    mine("lock", "--check-drift").succeeded()
    assert "Checked" not in mine("lock", "--no-analysis").succeeded().stderr


def test_without_apt_a_new_variant_leaves_security_fixes_off_and_still_locks(rlbake, tmp_path):
    no_apt = {"PATH": tmp_path}
    rlbake("init", tmp_path, "--extends", "tiny", "--name", "mine", env=no_apt).succeeded()
    rlbake("-C", tmp_path, "lock", "--no-analysis", env=no_apt).succeeded()
    assert Lock.read(tmp_path / "lockfiles/mine/lock.json").system == TINY.system


def test_a_pin_edited_by_hand_is_drift(mine):
    mine.says(f'requirements = ["tqdm=={TINY.package("tqdm").version}"]')
    mine("lock").succeeded()
    data = json.loads(mine.lock.read_text())
    next(package for package in data["packages"] if package["name"] == "tqdm")["version"] = "1.0"
    mine.lock.write_text(json.dumps(data))
    done = mine("lock", "--check")
    assert (done.returncode, "tqdm is locked at 1.0" in done.stderr) == (1, True)


@pytest.mark.slow
def test_the_cuda_parts_lock_for_cuda_13_with_the_forward_compatibility_libraries(rlbake, tmp_path):
    (tmp_path / "variants").mkdir()
    text = 'extends = ["_cuda", "_cuda-compat"]\ncuda = "13.0"\nas-of = 2026-12-24\n'
    (tmp_path / "variants/mine.toml").write_text(text)
    rlbake("-C", tmp_path, "lock", "--no-check").succeeded()
    lock = Lock.read(tmp_path / "lockfiles/mine/lock.json")
    versions = {file.name: file.version for file in lock.toolchain}
    assert versions["cuda-nvcc-impl"].startswith("13.0") and versions["cuda-compat-impl"].startswith("595")
    assert lock.driver_floor() == 535


@pytest.mark.slow
def test_debian_and_conda_packages_are_locked_by_hash_with_no_address(mine):
    mine.says('cuda = "12.8"\ntoolchain = ["cuda-cuobjdump"]\nsystem.packages = ["tree"]')
    mine("lock", "--no-check").succeeded()
    lock = Lock.read(mine.lock)
    assert {"tree", "libc6"} <= {file.name for file in lock.system.packages}
    assert next(file for file in lock.toolchain if file.name == "cuda-cuobjdump").version.startswith("12.8")
    assert [file for file in lock.toolchain if file.prefix == "python"] == list(TINY.toolchain)
    assert "://" not in mine.lock.read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "named", "nearest"),
    [
        ('system.packages = ["tmuxx"]', "'system.packages'", "'tmux'"),
        ('cuda = "12.8"\ntoolchain = ["cuda-cuobjdmp"]', "'toolchain'", "'cuda-cuobjdump'"),
    ],
)
def test_an_unknown_package_names_the_file_the_key_and_the_nearest_spelling(mine, text, named, nearest):
    mine.says(text)
    done = mine("lock")
    assert done.returncode == 2, done.stderr
    assert all(part in done.stderr for part in ("variants/mine.toml:", named, nearest)), done.stderr
    assert not mine.lock.exists()


def test_upgrading_a_package_that_is_not_there_is_refused(mine):
    mine("lock", "--no-analysis").succeeded()
    done = mine("lock", "--upgrade-package", "tqmd")
    assert (done.returncode, "'tqdm'" in done.stderr) == (2, True)


def test_init_never_overwrites(mine, tmp_path):
    mine.says("# precious")
    assert mine("init", "--name", "mine").returncode == 2
    assert "precious" in (tmp_path / "variants/mine.toml").read_text()


@pytest.mark.slow
def test_lock_reports_a_stack_that_will_break_and_build_refuses_it(mine, cache, tmp_path):
    with serving(tmp_path / "index") as index:
        index.wheel("vllm", "0.0.1", files={"vllm/__init__.py": ""})
        trainer = {"verl/__init__.py": "", "verl/trainer/main_ppo.py": "from vllm import Gone\n"}
        index.wheel("verl", "0.0.1", files=trainer | {"verl/trainer/__init__.py": ""})
        stack = 'drop = ["pip", "uv", "jinja2", "pyyaml", "tqdm"]\nrequirements = ["verl", "vllm"]\n'
        mine.says(stack)
        env = {"UV_DEFAULT_INDEX": index.url, "RLBAKE_CACHE": cache_with_system(cache, tmp_path / "c").root}
        build = ("build", "mine", "--no-load", "--oci", tmp_path / "oci")
        for done in (mine("lock", env=env), mine(*build, env=env), mine(*build, env=env)):
            assert (done.returncode, "Gone" in done.stderr) == (1, True), done.stderr
        assert (mine.lock.exists(), (tmp_path / "oci").exists()) == (True, False)
        mine.says(f'{stack}[[accept]]\nsymbol = "vllm.Gone"\nreason = "It is a test."')
        mine(*build, env=env).succeeded()
