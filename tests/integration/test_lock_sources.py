"""Packages from a URL, a git commit or a local folder."""

import pytest
from support.index import refusing
from support.locking import bench_in, commit_all, contents, git
from support.packages import make_sdist, make_wheel, project_files, write_tree

from rlbake.base.errors import InputError, MachineError, VerdictError
from rlbake.base.files import sha256_of
from rlbake.resolve import requirements


@pytest.fixture
def bench(tmp_path, monkeypatch):
    with bench_in(tmp_path, monkeypatch) as made:
        yield made


def at_url(bench, name, file, sha256=None):
    return f'[sources.{name}]\nurl = "{bench.index.file_url(file)}"\nsha256 = "{sha256 or sha256_of(file)}"\n'


def at_commit(name, repository, commit):
    return f'[sources.{name}]\ngit = "{repository.as_uri()}"\ncommit = "{commit}"\n'


def test_a_wheel_at_a_url_takes_the_indexs_place_and_brings_its_dependencies(bench):
    bench.index.wheel("trainer", requires=["engine[video]"])
    bench.index.wheel("engine", "9.0")
    bench.index.wheel("codec")
    needs = ["codec; extra == 'video'"]
    fork = make_wheel(bench.index.folder, "engine", "1.0+fork", requires=needs, extras=["video"])
    lock = bench.lock('requirements = ["trainer"]\n' + at_url(bench, "engine", fork))
    assert lock.versions() == {"codec": "1.0", "engine": "1.0+fork", "trainer": "1.0"}
    assert lock.package("engine").url == bench.index.file_url(fork)
    assert bench.wheel(lock, "engine", bench.empty_store()).path.read_bytes() == fork.read_bytes()


def test_an_override_lets_a_source_past_a_range_that_it_breaks(bench):
    bench.index.wheel("trainer", requires=["engine<2"])
    bench.index.wheel("engine", "3.0")
    fork = make_wheel(bench.index.folder, "engine", "3.0.1")
    text = 'requirements = ["trainer"]\n' + at_url(bench, "engine", fork)
    with pytest.raises(VerdictError, match=r"mine.toml:4  engine, from http.* \(version 3.0.1\)"):
        bench.lock(text)
    lock = bench.lock(text + '[[overrides]]\nrequirement = "engine>=3"\nreason = "It works."')
    assert lock.package("engine").sha256 == sha256_of(fork)


def test_an_sdist_at_a_url_is_built(bench):
    sdist = make_sdist(bench.index.folder, "tool", "0.4")
    lock = bench.lock(at_url(bench, "tool", sdist))
    assert bench.wheel(lock, "tool").filename == "tool-0.4-py3-none-any.whl"


def test_a_wrong_hash_for_a_url_names_the_line_and_both_hashes(bench):
    wheel = make_wheel(bench.index.folder, "engine")
    with pytest.raises(MachineError, match=f"mine.toml:3: .* expected {'0' * 64}, got {sha256_of(wheel)}"):
        bench.lock(at_url(bench, "engine", wheel, "0" * 64))


@pytest.mark.parametrize(
    ("name", "tag", "complaint"),
    [("other", "py3-none-any", "a wheel of 'other'"), ("engine", "cp39-cp39-linux_x86_64", "does not fit")],
)
def test_a_wheel_of_another_package_or_python_is_refused(bench, name, tag, complaint):
    with pytest.raises(InputError, match=complaint):
        bench.lock(at_url(bench, "engine", make_wheel(bench.index.folder, name, tag=tag)))


def test_a_commit_is_locked_and_gives_the_same_wheel_on_a_machine_with_other_git_settings(
    bench, tmp_path, monkeypatch
):
    bench.index.wheel("lib")
    repository = write_tree(
        tmp_path / "repo" / "python", project_files("trainer", "0.7", requires=["lib"])
    ).parent
    commit = commit_all(repository)
    write_tree(repository, {"python/trainer/later.py": ""})
    commit_all(repository)

    lock = bench.lock(at_commit("trainer", repository, commit) + 'subdirectory = "python"')
    assert lock.versions() == {"lib": "1.0", "trainer": "0.7"}
    here = bench.wheel(lock, "trainer")
    assert "trainer/later.py" not in contents(here.path)
    assert f"git+{repository.as_uri()}@{commit}#subdirectory=python" in requirements.render(lock)

    (tmp_path / "gitconfig").write_text("[core]\nautocrlf = true\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    assert bench.wheel(lock, "trainer", bench.empty_store()).sha256 == here.sha256


def test_a_commit_is_fetched_once_even_with_no_lock_to_start_from(bench, tmp_path, capsys):
    commit = commit_all(repository := write_tree(tmp_path / "repo", project_files("trainer")))
    first, second = (bench.lock(at_commit("trainer", repository, commit)) for _ in range(2))
    assert first == second
    assert capsys.readouterr().err.count("Fetching trainer") == 1


def test_a_commits_submodules_are_part_of_it(bench, tmp_path, monkeypatch):
    (tmp_path / "gitconfig").write_text('[protocol "file"]\nallow = always\n')
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    commit_all(inner := write_tree(tmp_path / "inner", {"kernels.py": "SIZE = 8\n"}))
    commit_all(outer := write_tree(tmp_path / "outer", project_files("trainer")))
    git(outer, "submodule", "--quiet", "add", inner.as_uri(), "trainer/vendored")
    lock = bench.lock(at_commit("trainer", outer, commit_all(outer)))
    assert contents(bench.wheel(lock, "trainer").path)["trainer/vendored/kernels.py"] == b"SIZE = 8\n"


def test_a_commit_that_the_repository_lacks_is_bad_input(bench, tmp_path):
    commit_all(repository := write_tree(tmp_path / "repo", project_files("trainer")))
    with pytest.raises(InputError, match=f"mine.toml:3: .* has no commit {'a' * 40}"):
        bench.lock(at_commit("trainer", repository, "a" * 40))


def test_a_repository_that_does_not_answer_is_the_machines_fault(bench):
    with refusing() as address, pytest.raises(MachineError, match="Cannot fetch"):
        bench.lock(f'[sources.trainer]\ngit = "{address}/trainer.git"\ncommit = "{"a" * 40}"')


FOLDER = '[sources.rewards]\npath = "../rewards"\n'


def test_a_folder_is_locked_by_content_and_left_untouched(bench):
    folder = write_tree(bench.root / "rewards", project_files("rewards", run="open('litter', 'w')"))
    before = sorted(folder.rglob("*"))
    lock = bench.lock(FOLDER)
    assert lock.package("rewards").path == "rewards"
    assert "rewards/__init__.py" in contents(bench.wheel(lock, "rewards", bench.empty_store()).path)
    assert sorted(folder.rglob("*")) == before


def test_a_folder_that_changed_makes_the_lock_stale_and_is_not_built(bench):
    write_tree(bench.root / "rewards", project_files("rewards"))
    lock = bench.lock(FOLDER)
    bench.write({"rewards/rewards/__init__.py": "changed = True\n"})
    assert bench.workspace.inputs(bench.workspace.variant("mine")) != lock.inputs
    with pytest.raises(VerdictError, match="has changed since rewards was locked"):
        bench.wheel(lock, "rewards", bench.empty_store())


def test_metadata_that_a_backend_computes_is_asked_for_with_the_locked_build_dependencies(bench):
    bench.index.wheel("versioner", files={"versioner.py": "VERSION = '3.1'\n"})
    run = "import versioner; project['version'] = versioner.VERSION"
    files = dict(project_files("rewards", run=run))
    files["pyproject.toml"] = files["pyproject.toml"].replace('version = "1.0"', 'dynamic = ["version"]')
    write_tree(bench.root / "rewards", files)
    lock = bench.lock(FOLDER + '[builds.rewards]\nrequires = ["versioner"]')
    assert lock.versions() == {"rewards": "3.1"}


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        (None, "does not exist"),
        ({"README": ""}, "no pyproject.toml or setup.py"),
        ({"pyproject.toml": "[project"}, "is not valid"),
        (project_files("other"), "holds 'other'"),
        (project_files("rewards", "one"), "metadata of 'rewards' is not valid"),
    ],
)
def test_a_folder_that_is_not_that_project_is_bad_input(bench, files, complaint):
    if files:
        write_tree(bench.root / "rewards", files)
    with pytest.raises(InputError, match=complaint):
        bench.lock(FOLDER)


def test_a_dependency_on_an_address_must_be_declared_as_a_source(bench):
    helper = make_wheel(bench.index.folder, "helper")
    needs = [f"helper @ {bench.index.file_url(helper)}"]
    write_tree(bench.root / "rewards", project_files("rewards", requires=needs))
    with pytest.raises(InputError, match="'helper' is required by its address"):
        bench.lock(FOLDER)
    assert bench.lock(FOLDER + at_url(bench, "helper", helper)).package("helper").sha256 == sha256_of(helper)
