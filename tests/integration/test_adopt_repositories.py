"""`adopt` on small repositories in the shapes of real ones, with the real uv and an index on loopback."""

import datetime
import os
import subprocess
from pathlib import Path

import pytest
from support.index import refusing
from support.locking import PYTHON, bench_in
from support.packages import project_files, write_tree

from rlbake import adopt
from rlbake.adopt import output
from rlbake.base.errors import InputError, VerdictError
from rlbake.workspace import SHIPPED, Workspace


@pytest.fixture
def bench(tmp_path, monkeypatch):
    with bench_in(tmp_path, monkeypatch) as made, refusing() as address:
        # The index is on plain HTTP. Nothing else may be reached.
        monkeypatch.setenv("HTTPS_PROXY", address)
        for name in ("pip", "uv", "six", "tqdm", "einops"):
            made.index.wheel(name)
        made.index.wheel("idna", "3.0")
        yield made


@pytest.fixture
def run(bench, tmp_path):
    """Adopts these files, or the one called `only`, and returns what --json would print."""

    def adopted(files, only=None, start=None, **choices):
        root = write_tree(tmp_path / "paper", files)
        request = adopt.Request("paper", lock=False, force=True, **choices)
        with bench.store.scratch() as scratch:
            subject = adopt.of_path(root / (only or ""), start, request, bench.workspace, scratch)
            result = adopt.adopt(subject, request, bench.workspace, bench.store)
        return output.data(result, subject, bench.workspace)

    return adopted


def reasons(rows):
    return {row["what"]: row["why"] for row in rows}


def instructions(*commands):
    return "# Paper\n\n## Installation\n\n```bash\n" + "\n".join(commands) + "\n```\n"


def commit(root, day):
    dated = os.environ | {"GIT_COMMITTER_DATE": f"{day}T12:00:00Z"}
    git = ["git", "-C", root, "-c", "user.name=t", "-c", "user.email=t@example.org"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Change"]):
        subprocess.run([*git, *step], check=True, env=dated)


def test_a_pyproject_gives_its_dependencies_and_not_its_keywords(run):
    text = '[project]\nname = "x"\nkeywords = [\n  "tqdm",\n]\ndependencies = ["six", "idna>=3"]\n'
    assert run({"pyproject.toml": text}, "pyproject.toml")["requirements"] == ["idna>=3", "six"]


def test_a_dockerfile_gives_every_package_of_a_pip_line(run, bench):
    bench.index.wheel("six", "1.16.0")
    done = run({"Dockerfile": 'FROM debian\nRUN pip install six==1.16.0 "idna>=3" tqdm\n'}, "Dockerfile")
    assert done["requirements"] == ["idna>=3", "six==1.16.0", "tqdm"]


def test_a_constraint_holds_a_requirement_and_a_dependency_but_adds_nothing(run, bench):
    for version in ("4.66.5", "4.67.1"):
        bench.index.wheel("tqdm", version, requires=["six"])
    files = {"in.txt": "-c constraints.txt\ntqdm\n", "constraints.txt": "tqdm==4.66.5\nsix<2\nidna==3.0\n"}
    assert run(files, "in.txt")["requirements"] == ["six<2", "tqdm==4.66.5"]


@pytest.mark.parametrize("readme", ["", instructions("pip install -r requirements.txt", "pip install idna")])
def test_two_pins_in_one_file_of_a_repository_are_an_error_until_the_user_chooses(run, bench, readme):
    bench.index.wheel("idna", "2.0")
    files = {"README.md": readme, "requirements.txt": "idna==3.0\nsix\nidna==2.0\n"}
    with pytest.raises(InputError, match=r"idna: 3.0 and 2.0 \(requirements.txt\)") as raised:
        run(files)
    assert "--pin idna==3.0" in raised.value.hint
    assert run(files, pins={"idna": "2.0"})["requirements"] == ["idna==2.0", "six"]


@pytest.mark.parametrize(
    ("lines", "later"),
    [
        ("idna==3.0\nidna==3.0.0", "six"),
        ("idna==3.0\nidna==2.0; sys_platform == 'win32'", "six"),
        ("idna==1.0\nidna==2.0", "idna==3.0"),
    ],
)
def test_two_pins_that_agree_or_that_something_settles_are_no_error(run, lines, later):
    readme = instructions("pip install -r requirements.txt", f"pip install {later}")
    (idna, *_) = run({"README.md": readme, "requirements.txt": lines})["requirements"]
    assert idna.startswith("idna==3.0")


def test_a_pin_that_the_index_has_deleted_becomes_the_nearest_release(run, bench):
    for version in ("0.1.13", "0.1.17", "0.2.0"):
        bench.index.wheel("grammar", version)
    done = run({"in.txt": "grammar==0.1.16"}, "in.txt")
    assert done["requirements"] == ["grammar==0.1.17"]
    assert "no grammar 0.1.16" in (bench.root / "variants/paper.toml").read_text()


def test_a_bare_flash_attn_becomes_an_add_on_of_the_stacks_date(run, bench):
    bench.index.sdist("flash-attn", "2.7.4", static=False, run="import torch")
    bench.index.sdist("flash-attn", "2.8.3", static=False, run="import torch", day="2025-08-15")
    done = run({"in.txt": "flash-attn\nsix==1.0"}, "in.txt")
    assert (done["addons"], done["requirements"]) == (["flash-attn"], ["six==1.0"])
    assert bench.workspace.latest("paper").addons["flash-attn"].version == "2.7.4"


@pytest.fixture
def two_flash_attns(bench):
    bench.index.wheel("nvidia-cuda-runtime-cu12", "12.4.127")
    for torch in ("2.6.0", "2.7.0"):
        bench.index.wheel("torch", torch, requires=["nvidia-cuda-runtime-cu12"])
    for version in ("2.6.3", "2.7.4.post1", "2.8.3"):
        bench.index.sdist("flash-attn", version, static=False, run="import torch")


@pytest.mark.usefixtures("two_flash_attns")
@pytest.mark.parametrize(
    ("xformers", "asked", "expected"),
    [("0.0.30", "", "2.7.4.post1"), ("0.0.30", "==2.6.3", "2.7.4.post1"), ("0.0.33", "", "2.8.3")],
)
def test_flash_attn_is_one_that_the_locked_xformers_accepts(run, bench, xformers, asked, expected):
    bench.index.wheel("xformers", xformers)
    run({"in.txt": f"torch==2.7.0\nxformers\nflash-attn{asked}"}, "in.txt")
    assert bench.workspace.latest("paper").addons["flash-attn"].version == expected


@pytest.mark.usefixtures("two_flash_attns")
def test_an_old_torch_gets_a_flash_attn_whose_wheel_fits_and_a_warning_if_that_is_unavailable(run, bench):
    done = run(project_files("method", requires=["torch==2.6.0", "flash-attn==2.8.3"]))
    addon = bench.workspace.latest("paper").addons["flash-attn"]
    assert (addon.version, addon.fallback, done["problem"]) == ("2.7.4.post1", None, None)
    assert done["overrides"] == ["flash-attn"]
    (warning,) = (note for note in done["notes"] if note.startswith("warning:"))
    for words in (
        "takes hours",
        "torch>=2.7",
        "2.7.4.post1+cu12torch2.6cxx11abiFALSE",
        "--without flash-attn",
    ):
        assert words in warning


@pytest.mark.usefixtures("two_flash_attns")
@pytest.mark.parametrize(("pins", "version"), [({}, "2.8.3"), ({"flash-attn": "2.6.3"}, "2.6.3")])
def test_a_new_torch_gets_a_flash_attn_with_a_fallback_unless_the_user_pins_another(
    run, bench, pins, version
):
    done = run({"in.txt": "torch==2.7.0\nflash-attn==2.6.3"}, "in.txt", pins=pins)
    assert bench.workspace.latest("paper").addons["flash-attn"].version == version
    assert any("takes hours" in note for note in done["notes"]) == bool(pins)


def test_later_commands_win_as_they_did_for_the_authors(run, bench):
    for version in ("1.0", "2.0"):
        bench.index.wheel("arrays", version)
        bench.index.wheel("kernels", version)
        bench.index.wheel("six", version)
    bench.index.wheel("engine", requires=["arrays==2.0", "kernels==2.0"])
    script = "pip install arrays==1.0 six==1.0 tqdm\npip install engine\npip install kernels==1.0 six==2.0\n"
    done = run({"setup.sh": script + "pip uninstall -y tqdm\n"})
    assert done["requirements"] == ["arrays", "engine", "kernels==1.0", "six==2.0"]
    assert done["overrides"] == ["kernels"]


def test_a_vendored_trainer_is_a_source_known_by_its_modules_with_what_it_forgot(run, bench):
    bench.index.wheel("pyyaml")
    bench.index.wheel("vllm")
    bench.index.wheel("transformers")
    bench.index.wheel("strangers-package")
    bench.index.sdist("flash-attn", "2.8.3")
    code = {"verl/__init__.py": "", "verl/trainer/main.py": "import yaml, strangers_package"}
    files = project_files("verl", files=code, requires=["transformers"]) | {
        "README.md": instructions(
            "git clone https://git.example/a/Renamed", "cd Renamed", "pip install -e ."
        ),
        "examples/grpo.sh": "python3 -m verl.trainer.main model=Qwen/Qwen2.5-VL-7B-Instruct",
    }
    done = run(files)
    assert (done["trainer"], done["models"], done["sources"]) == ("easyr1", ["qwen2_5_vl"], ["verl"])
    assert (done["requirements"], done["addons"]) == (["pyyaml", "verl", "vllm"], ["flash-attn"])
    assert bench.workspace.latest("paper").folder("verl") == bench.root.parent / "paper"


def test_a_moving_branch_becomes_the_release_of_the_date_and_beats_the_projects_pin(run, bench):
    for version in ("4.49.0", "4.51.0"):
        bench.index.wheel("transformers", version)
    needs = ["transformers==4.49.0", "scorer @ git+file:///gone/scorer@v1"]
    script = "pip install -e .\npip install git+https://git.example/huggingface/transformers.git"
    done = run(project_files("method", requires=needs) | {"setup.sh": script})
    assert (done["overrides"], done["problem"]) == (["scorer", "transformers"], None)
    assert "could not be reached" in reasons(done["not_carried"])["scorer"]


def test_code_that_a_build_would_leave_out_is_pointed_out(run):
    code = {
        "method/__init__.py": "",
        "method/train.py": "from method.envs import zoom",
        "method/envs/zoom.py": "",
    }
    files = project_files("method", files=code) | {"setup.py": "setup(packages=find_packages())"}
    notes = run(files | {"train.sh": "python -m method.train"})["notes"]
    assert any("method/envs" in note and "__init__.py" in note for note in notes)


@pytest.mark.parametrize(
    ("loop", "command", "trainer"),
    [
        ("from trl import GRPOConfig, GRPOTrainer\n'GRPOTrainer(...)'", "train.py", "own-loop"),
        ("from trl import GRPOTrainer\nclass Mine(GRPOTrainer): ...", "train.py", "trl"),
        ("import trl\ndef main():\n    trl.GRPOTrainer()", "train.py", "trl"),
        ("from trl import GRPOTrainer as Base", "train.py", "trl"),
        ("", "-m trl.scripts.grpo", "trl"),
    ],
)
def test_a_library_is_the_trainer_only_if_the_scripts_use_its_loop(run, bench, loop, command, trainer):
    bench.index.wheel("trl")
    files = {"requirements.txt": "trl", "train.py": "def main():\n    import loop", "loop.py": loop}
    assert run(files | {"train.sh": f"python {command}"})["trainer"] == trainer


def test_a_module_that_the_project_does_not_install_is_named_as_a_script(run):
    files = project_files("method") | {
        "examples/geo/train.py": "",
        "train.sh": "python -m examples.geo.train",
    }
    assert run(files)["entry"] == ["examples/geo/train.py"]


def test_a_module_of_a_project_that_has_no_regular_package_is_named_as_a_script(run):
    files = {path: text for path, text in project_files("method").items() if "__init__" not in path}
    files |= {"paper/rl/__init__.py": "", "paper/rl/train.py": "", "train.sh": "python -m paper.rl.train"}
    assert run(files)["entry"] == ["paper/rl/train.py"]


@pytest.mark.usefixtures("two_flash_attns")
def test_an_add_on_that_a_project_names_by_a_wheels_url_is_not_fetched_and_gives_the_python(run, bench):
    wheel = "https://example.invalid/flash_attn-2.8.3+cu12torch2.7-cp311-cp311-linux_x86_64.whl?download=true"
    done = run(project_files("method", requires=["torch==2.7.0", f"flash-attn @ {wheel}"]))
    assert (done["problem"], done["addons"], done["python"]) == (None, ["flash-attn"], "3.11")


def test_a_fork_that_cannot_be_reached_is_not_replaced_by_the_index_unless_the_user_says_so(run, bench):
    bench.index.wheel("transformers")
    files = {"setup.sh": "git clone file:///gone/ann/transformers\ncd transformers\npip install -e ."}
    with pytest.raises(VerdictError, match="fork of transformers") as raised:
        run(files)
    assert "--pin transformers==" in raised.value.hint
    assert run(files, pins={"transformers": "1.0"})["requirements"] == ["transformers==1.0"]


def test_dynamic_metadata_comes_from_the_build_back_end(run, bench):
    bench.index.sdist("authors", run="raise SystemExit('a stranger ran')", static=False)
    files = dict(project_files("method", requires=["six"]))
    files["pyproject.toml"] = files["pyproject.toml"].replace(
        "[project]", '[project]\ndynamic = [\n  "optional-dependencies",\n  "authors",\n]'
    )
    done = run(files)
    assert (done["requirements"], done["problem"]) == (["method"], None)
    assert not [request for request in bench.index.requests if "authors" in request.path]


def test_a_project_that_does_not_build_stops_adopt_and_the_proposed_option_works(run):
    files = dict(project_files("method", run="open('version.txt')")) | {"requirements.txt": "six"}
    files["pyproject.toml"] = files["pyproject.toml"].replace(
        "[project]", '[project]\ndynamic = ["dependencies"]'
    )
    with pytest.raises(VerdictError, match=r"version\.txt") as raised:
        run(files | {"README.md": instructions("pip install -e .")})
    done = run({}, start=Path(raised.value.hint.partition("--from ")[2]))
    assert (done["requirements"], done["problem"]) == (["six"], None)
    assert "version.txt" in reasons(done["not_carried"])["the project in '.'"]


UV_PROJECT = """
[project.optional-dependencies]
cloud = ["tqdm"]
gpu = ["vllm"]
[dependency-groups]
lint = ["idna"]
[tool.uv]
override-dependencies = ["six==2.0"]
[tool.uv.sources]
gateway = { path = "gateway", editable = true }
"""


@pytest.fixture
def uv_project(bench):
    bench.index.wheel("vllm")
    bench.index.wheel("six", "2.0")
    bench.index.wheel("gateway", "9.0")
    files = dict(project_files("method", requires=["gateway", "six<2"]))
    files["pyproject.toml"] += UV_PROJECT
    files |= {f"gateway/{name}": text for name, text in project_files("gateway").items()}
    return files | {"README.md": instructions("uv pip install -e .[cloud]", "uv pip install -e .[gpu]")}


def test_uv_settings_are_kept_and_the_extra_for_training_is_chosen(run, uv_project):
    done = run(uv_project)
    assert done["requirements"] == ["gateway", "method[gpu]"]
    assert (done["sources"], done["overrides"]) == (["gateway", "method"], ["six"])
    assert any("--extra" in note and "cloud, lint" in note for note in done["notes"])


def test_the_user_chooses_an_extra_or_a_group(run, uv_project):
    assert run(uv_project, extras=["cloud", "lint"])["requirements"] == ["gateway", "idna", "method[cloud]"]
    with pytest.raises(InputError, match="--extra clod") as raised:
        run(uv_project, extras=["clod"])
    assert "'cloud'" in raised.value.hint


def test_a_uv_lock_pins_what_is_installed_and_nothing_else(run, bench):
    bench.index.wheel("six", "2.0")
    entries = (
        f'[[package]]\nname = "{n}"\nversion = "1.0"\nsource = {{ registry = "x" }}\n'
        for n in ("six", "tqdm")
    )
    files = project_files("method", requires=["six"]) | {"uv.lock": "".join(entries)}
    assert run(files)["requirements"] == ["method", "six==1.0"]


def test_where_files_disagree_it_says_which_was_taken_and_from_chooses(run, bench):
    for version in ("1.0", "2.0", "3.0"):
        bench.index.wheel("vllm", version)
        bench.index.wheel("six", version)
    files = {
        "requirements.txt": "vllm\nsix==1.0",
        "Dockerfile": "FROM debian\nRUN pip install vllm==2.0 six==2.0",
    }
    done = run(files)
    assert done["requirements"] == ["six==1.0", "vllm==2.0"]
    assert any("Dockerfile (with six 2.0)" in note and "--from" in note for note in done["notes"])
    assert run(files, start=Path("Dockerfile"))["requirements"] == ["six==2.0", "vllm==2.0"]


@pytest.mark.parametrize(
    ("requirement", "day", "expected"),
    [
        ("vllm", "2025-06-01", "2025-06-01"),
        ("vllm==1.0", "2025-02-01", "2025-02-01"),
        ("vllm==1.0", "2026-06-01", "2025-04-01"),
    ],
)
def test_the_date_is_the_last_commit_to_the_code_but_not_long_after_the_pins(
    run, bench, tmp_path, requirement, day, expected
):
    bench.index.wheel("vllm", day="2025-01-01")
    commit(write_tree(tmp_path / "paper", {"requirements.txt": requirement}), day)
    commit(write_tree(tmp_path / "paper", {"README.md": "Accepted!"}), "2026-09-01")
    assert run({})["as_of"] == expected


def test_a_conda_name_never_runs_a_strangers_build_code(run, bench):
    sdist = bench.index.sdist("solver", static=False)
    done = run({"environment.yml": "dependencies:\n  - solver\n  - six\n"})
    assert (done["requirements"], bench.index.downloads(sdist)) == (["six"], [])
    assert "no wheel" in reasons(done["not_carried"])["solver"]


DIFF = (
    '--- a/src/six/__init__.py\n+++ b/src/six/__init__.py\n@@ -1 +1 @@\n-__version__ = "{}"\n+fixed = True\n'
)


def test_a_repositorys_patch_is_offered_if_it_applies_and_taken_on_request(run, bench, tmp_path):
    files = {"requirements.txt": "six", "fits.patch": DIFF.format("1.0"), "stale.patch": DIFF.format("0.1")}
    done = run(files)
    assert done["patches"] == []
    assert any("--patch fits.patch" in note for note in done["notes"])
    assert "does not apply to six 1.0" in reasons(done["not_carried"])["stale.patch"]
    assert run(files, patches=[tmp_path / "paper/fits.patch"])["patches"] == ["six/paper-fits"]
    assert "+++ b/six/__init__.py" in (bench.root / "patches/six/paper-fits.patch").read_text()


@pytest.mark.parametrize(
    "command", ["patch -p1 -d $SITE < fix.patch", "cp fix.py $CONDA_PREFIX/lib/site-packages/six/__init__.py"]
)
def test_a_change_that_the_instructions_make_to_a_dependency_becomes_a_patch(run, bench, command):
    files = {
        "setup.sh": f"pip install six\n{command}",
        "fix.patch": DIFF.format("1.0"),
        "fix.py": "fixed = True\n",
    }
    assert run(files)["patches"] == ["six/paper-fix"]
    assert "\n+fixed = True\n" in (bench.root / "patches/six/paper-fix.patch").read_text()


def test_a_shipped_patch_for_a_pinned_release_is_added(run, bench):
    bench.index.wheel("transformers", "4.52.0")
    assert (
        "transformers/group-videos-by-frame-count"
        in run({"in.txt": "transformers==4.52.0"}, "in.txt")["patches"]
    )


def test_a_stack_with_a_shipped_torch_and_engine_extends_that_variant(run, bench):
    shipped = Workspace(SHIPPED).lock("vllm").versions()
    runtime = "nvidia-cuda-runtime-cu12"
    bench.index.wheel(runtime, shipped[runtime])
    bench.index.wheel("torch", shipped["torch"], requires=[runtime])
    bench.index.wheel("vllm", shipped["vllm"], requires=["torch"])
    done = run({"requirements.txt": "vllm\nsix"})
    variant = bench.workspace.latest("paper")
    assert (done["extends"], done["problem"]) == ("vllm", None)
    assert {"verl", "trl"} <= set(variant.drop)
    assert variant.as_of >= datetime.date(2025, 11, 20)


def test_a_stack_that_cannot_be_locked_is_written_and_reported_as_a_failure(rlbake, bench, tmp_path):
    bench.index.wheel("six", "2.0", day="2026-01-01")
    bench.index.wheel("late", day="2026-01-01")
    bench.write({"in.txt": "late==1.0"})
    done = rlbake(
        "adopt", "in.txt", "--as-of", "2025-01-01", "--json", "--python-version", PYTHON, cwd=bench.root
    )
    assert (done.returncode, done.json["lock"]) == (1, None)
    assert "late" in done.json["problem"]["message"]
    assert "cannot be locked" in done.stderr
    assert (bench.root / "variants/adopted.toml").is_file()


def test_the_install_page_that_the_readme_links_to_is_followed(run):
    files = {
        "README.md": "See [verl's](verl/install.md), [this](gone/install.md) "
        "and [ours](./assets/docs/install.md#pip).",
        "verl/setup.py": "",
        "verl/install.md": instructions("pip install einops"),
        "assets/docs/install.md": instructions("pip install -r needs.txt"),
        "needs.txt": "six\n",
        "requirements.txt": "tqdm\n",
    }
    assert run(files)["requirements"] == ["six"]


def test_an_include_from_an_absent_submodule_loses_no_other_requirement(run):
    done = run({"requirements.txt": "six\n-r external/shop/requirements.txt\ntqdm\n"})
    assert done["requirements"] == ["six", "tqdm"]
    assert "The file that line 2 includes is not here, so its packages are unknown." in done["notes"]


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ("fsspec\ndatasets", ["datasets", "fsspec"]),
        ("fsspec\nloader", ["datasets>=2.14.6", "fsspec", "loader"]),
        ("fsspec\ndatasets==2.14.4", ["datasets==2.14.4", "fsspec"]),
        ("fsspec>=2025.7\ndatasets", ["datasets", "fsspec>=2025.7"]),
    ],
)
def test_a_release_with_a_known_fault_is_not_fallen_back_to_unless_it_must_be(run, bench, listed, expected):
    bench.index.wheel("datasets", "2.14.4", requires=["fsspec"])
    bench.index.wheel("datasets", "4.0.0", requires=["fsspec<=2025.3.0"])
    bench.index.wheel("loader", requires=["datasets"])
    for version in ("2025.3.0", "2025.7.0"):
        bench.index.wheel("fsspec", version)
    done = run({"in.txt": listed}, "in.txt")
    assert sorted(done["requirements"]) == expected
    assert ("fell back to 2.14.4" in reasons(done["changed"]).get("datasets", "")) == (
        ">=2.14.6" in expected[0]
    )


@pytest.mark.parametrize(
    ("limit", "command", "expected"),
    [
        ("", "model=Qwen/Qwen2.5-VL-7B rollout=vllm", "==4.51.3"),
        (">=4.49", "model=Qwen/Qwen2-VL-2B rollout=vllm", "==4.51.3"),
        (">=4.52", "model=Qwen/Qwen2.5-VL-7B rollout=vllm", ">=4.52"),
        ("", "model=Qwen/Qwen2.5-VL-7B", ""),
        ("", "model=Qwen/Qwen2.5-7B rollout=vllm", ""),
        ("", "model=Qwen/Qwen2.5-VL-7B judge=Qwen/Qwen3-VL-8B rollout=vllm", ""),
        ("", "model=HuggingFaceTB/SmolVLM-500M rollout=vllm", ""),
    ],
)
def test_an_open_requirement_avoids_a_known_fault_of_the_model_and_engine(
    run, bench, limit, command, expected
):
    bench.index.wheel("vllm", "0.8.5", requires=["transformers>=4.51"])
    for version in ("4.51.3", "4.57.1"):
        bench.index.wheel("transformers", version)
    listed = f"vllm==0.8.5\ntransformers{limit}"
    done = run({"requirements.txt": listed, "train.py": "", "train.sh": f"python train.py {command}"})
    assert done["requirements"] == [f"transformers{expected}", "vllm==0.8.5"]
    assert ("renamed the weights" in reasons(done["changed"]).get("transformers", "")) == ("==" in expected)


@pytest.mark.parametrize(("version", "added"), [("3.2.0", ["setuptools"]), ("3.5.0", [])])
def test_an_old_triton_gets_the_setuptools_that_a_freeze_does_not_list(run, bench, version, added):
    bench.index.wheel("triton", version)
    bench.index.wheel("setuptools")
    assert sorted(run({"in.txt": f"triton=={version}"}, "in.txt")["requirements"]) == [
        *added,
        f"triton=={version}",
    ]


@pytest.mark.parametrize(
    ("version", "added"), [("0.3.0", []), ("0.4.1", ["qwen-vl-utils", "torchvision"]), ("0.7.1", [])]
)
def test_verl_from_the_index_gets_what_its_datasets_import(run, bench, version, added):
    bench.index.wheel("verl", version)
    bench.index.wheel("qwen-vl-utils")
    bench.index.wheel("torchvision")
    assert sorted(run({"in.txt": f"verl=={version}"}, "in.txt")["requirements"]) == [
        *added,
        f"verl=={version}",
    ]


@pytest.mark.parametrize("torchvision_needs", ["2.6.0", "2.7.0", None])
def test_an_undeclared_import_is_added_only_if_a_release_fits(run, bench, torchvision_needs):
    for name in ("qwen-vl-utils", "nvidia-cuda-runtime-cu12"):
        bench.index.wheel(name, "12.4.127")
    for version in ("2.6.0", "2.7.0"):
        bench.index.wheel("torch", version, requires=["nvidia-cuda-runtime-cu12"])
    if torchvision_needs:
        bench.index.wheel("torchvision", requires=[f"torch=={torchvision_needs}"])
    done, fits = run({"in.txt": "qwen-vl-utils\ntorch==2.6.0"}, "in.txt"), torchvision_needs == "2.6.0"
    assert (done["problem"], done["overrides"], "torchvision" in done["requirements"]) == (None, [], fits)
    assert any("no release of torchvision" in note for note in done["notes"]) != fits


def test_an_undeclared_import_that_an_override_leaves_out_is_not_added(run, bench):
    for name in ("qwen-vl-utils", "torchvision"):
        bench.index.wheel(name)
    text = '[project]\nname = "x"\ndependencies = ["qwen-vl-utils"]\n'
    text += "[tool.uv]\noverride-dependencies = [\"torchvision; sys_platform == 'never'\"]"
    assert run({"pyproject.toml": text}, "pyproject.toml")["requirements"] == ["qwen-vl-utils"]


def test_a_version_from_another_file_does_not_bring_a_fallback_with_it(run, bench):
    """uv takes a pinned package first, so fsspec is then chosen before datasets."""
    bench.index.wheel("datasets", "2.14.4", requires=["fsspec"])
    bench.index.wheel("datasets", "4.0.0", requires=["fsspec<=2025.3.0"])
    bench.index.wheel("loader", requires=["datasets"])
    bench.index.wheel("transformers", "4.50.0", requires=["fsspec"])
    for version in ("2025.3.0", "2025.7.0"):
        bench.index.wheel("fsspec", version)
    page = instructions("pip install loader transformers")
    done = run({"README.md": page, "requirements.txt": "transformers==4.50.0"})
    assert done["requirements"] == ["datasets>=2.14.6", "loader", "transformers==4.50.0"]


def test_a_package_that_is_added_gets_what_it_does_not_declare(run, bench):
    for name in ("six", "mathruler", "pylatexenc"):
        bench.index.wheel(name)
    files = {"requirements.txt": "six", "train.py": "import mathruler", "train.sh": "python train.py"}
    assert sorted(run(files)["requirements"]) == ["mathruler", "pylatexenc", "six"]


@pytest.mark.parametrize(("language", "is_read"), [("diff", True), ("powershell", True), ("yaml", False)])
def test_install_commands_are_read_in_a_block_of_any_colour(run, language, is_read):
    page = instructions("pip install six").replace("```bash", f"```{language}")
    assert run({"README.md": page, "requirements.txt": "tqdm"})["requirements"] == [
        "six" if is_read else "tqdm"
    ]


def test_the_instructions_that_install_the_stack_are_preferred_to_those_for_an_image(run, bench):
    bench.index.wheel("transformers")
    second = (
        "\n```bash\nconda create -n rl python=3.10\nconda activate rl\npip install transformers six\n```\n"
    )
    done = run({"README.md": instructions("docker run -it theirs", "pip install six") + second})
    assert (done["python"], done["requirements"]) == ("3.10", ["six", "transformers"])


def test_a_package_that_builds_only_on_an_older_python_chooses_that(run, bench):
    bench.index.wheel("pyext")
    assert run({"requirements.txt": "pyext"})["python"] == "3.10"


@pytest.mark.parametrize(
    ("later", "expected"), [("models", "3.0"), ("--no-deps models", "1.0"), ("six", "1.0")]
)
def test_an_override_does_not_hide_the_range_of_a_package_that_is_installed_later(
    run, bench, later, expected
):
    for version in ("1.0", "2.0", "3.0"):
        bench.index.wheel("hub", version)
    bench.index.wheel("models", requires=["hub>=3"])
    bench.index.wheel("engine", requires=["hub==2.0"])
    done = run({"setup.sh": f"pip install engine\npip install hub==1.0\npip install {later}\n"})
    assert f"hub=={expected}" in done["requirements"]
    assert [each.requirement for each in bench.workspace.latest("paper").overrides] == [f"hub=={expected}"]


def test_a_part_of_torch_that_needs_another_package_brings_it(run, bench):
    bench.index.wheel("torch", "2.8.0")
    bench.index.wheel("tensorboard")
    files = {"requirements.txt": "torch", "train.sh": "python train.py"}
    assert run(files | {"train.py": "import torch.utils.data"})["requirements"] == ["torch"]
    done = run(files | {"train.py": "from torch.utils.tensorboard import SummaryWriter"})
    assert done["requirements"] == ["tensorboard", "torch"]


@pytest.mark.parametrize(
    ("about", "models"),
    [
        ("We beat Qwen3-8B and Qwen3-32B", ["qwen2"]),
        ("RL on images, with LLaVA", []),
        ("Visual puzzles, with our own model", []),
        ("Qwen2.5-VL-3B", ["qwen2_5_vl"]),
    ],
)
def test_a_text_model_is_declared_only_if_nothing_speaks_of_images(run, bench, about, models):
    bench.index.wheel("transformers")
    files = {"train.sh": "python train.py model=Qwen/Qwen2.5-7B", "train.py": ""}
    assert run(files | {"README.md": instructions("pip install transformers") + about})["models"] == models


def test_a_vendored_library_that_does_not_build_is_left_out_with_the_reason(run):
    files = {
        "README.md": instructions("pip install six", "pip install -e src/a/b/vendor/detector"),
        "train.sh": "python train.py",
        "train.py": "",
    }
    library = dict(project_files("detector", run="raise SystemExit('no compiler')"))
    library["pyproject.toml"] = library["pyproject.toml"].replace(
        "[project]", '[project]\ndynamic = ["dependencies"]'
    )
    done = run(files | {f"src/a/b/vendor/detector/{path}": text for path, text in library.items()})
    assert done["requirements"] == ["six"]
    assert "no compiler" in reasons(done["not_carried"])["the project in 'src/a/b/vendor/detector'"]


def test_the_fault_that_no_repair_gets_past_is_shown_beside_the_first(run, bench):
    bench.index.wheel("transformers", day="2024-01-01")
    bench.index.sdist("broken", "1.0", static=False, files={"mini.py": "raise SystemExit('no getargspec')"})
    bench.index.wheel("trainer", requires=["young"], day="2024-01-01")
    bench.index.wheel("young", requires=["broken"], day="2025-05-01")
    problem = str(run({"in.txt": "transformers==1.0\ntrainer"}, "in.txt")["problem"])
    assert "young" in problem and "no getargspec" in problem


def test_a_package_that_is_younger_than_the_pins_dates_the_stack(run, bench, tmp_path):
    bench.index.wheel("transformers", day="2024-01-01")
    bench.index.wheel("agents", "0.1", day="2025-01-01")
    bench.index.wheel("agents", "1.0", day="2025-03-01")
    commit(write_tree(tmp_path / "paper", {"requirements.txt": "transformers==1.0\nagents"}), "2025-12-01")
    run({})
    assert bench.workspace.latest("paper").as_of == datetime.date(2025, 4, 1)


@pytest.mark.parametrize("listed", ["", "pyairports==2.1.1"])
@pytest.mark.parametrize("placeholder", ["2023-01-01", "2025-09-25"])
def test_a_deleted_package_is_left_out_and_moves_neither_the_date_nor_its_user(
    run, bench, listed, placeholder
):
    bench.index.wheel("pyairports", "0.0.1", day=placeholder)
    bench.index.wheel("outlines", "0.0.30", day="2024-01-01")
    bench.index.wheel("outlines", "0.0.46", requires=["pyairports"], day="2024-05-01")
    bench.index.wheel("engine", requires=["outlines"], day="2024-06-01")
    done = run({"in.txt": f"engine==1.0\n{listed}"}, "in.txt")
    assert (done["requirements"], done["overrides"]) == (["engine==1.0"], ["pyairports"])
    assert bench.workspace.latest("paper").as_of == datetime.date(2024, 6, 1)


def test_neither_a_second_environment_nor_a_block_for_windows_displaces_the_first(run, bench):
    bench.index.wheel("transformers")
    retriever = "```bash\nconda create -n r python=3.10\nconda activate r\npip install transformers\n```\n"
    windows = "```powershell\npip install einops\n```\n"
    assert run({"README.md": instructions("pip install six") + windows + retriever})["requirements"] == [
        "six"
    ]


def test_a_vendored_fork_that_does_not_build_stops_adopt(run):
    fork = dict(project_files("transformers", run="raise SystemExit('no compiler')"))
    fork["pyproject.toml"] = fork["pyproject.toml"].replace(
        "[project]", '[project]\ndynamic = ["dependencies"]'
    )
    files = {f"vendor/transformers/{path}": text for path, text in fork.items()}
    with pytest.raises(VerdictError, match="no compiler"):
        run(files | {"README.md": instructions("pip install six", "pip install -e vendor/transformers")})


def warnings(done):
    return [note for note in done["notes"] if note.startswith("warning:")]


@pytest.mark.parametrize("listed", ["", "pyairports==2.1.1"])
def test_the_users_pin_brings_back_a_package_that_would_be_left_out(run, bench, listed):
    bench.index.wheel("pyairports", "0.0.1")
    bench.index.wheel("outlines", "0.0.46", requires=["pyairports"])
    done = run({"in.txt": f"outlines\n{listed}"}, "in.txt", pins={"pyairports": "0.0.1"})
    assert (done["requirements"], done["overrides"]) == (["outlines", "pyairports==0.0.1"], [])
    assert (done["not_carried"], warnings(done), done["problem"]) == ([], [], None)


def test_the_users_pin_holds_for_a_package_that_the_project_declares(run, bench):
    bench.index.wheel("pycairo", "1.5")
    done = run(project_files("method", requires=["pycairo"]), pins={"pycairo": "1.5"})
    assert "pycairo==1.5" in done["requirements"] and (done["overrides"], done["not_carried"]) == ([], [])


def test_the_users_pin_holds_when_torchs_build_changes(run, bench):
    bench.index.wheel("torch", "2.8.0")
    bench.index.wheel("nvidia-nccl-cu12", "2.27.3")
    done = run({"in.txt": "torch==2.8.0+cu126"}, "in.txt", pins={"nvidia-nccl-cu12": "2.27.3"})
    assert done["requirements"] == ["nvidia-nccl-cu12==2.27.3", "torch==2.8.0"]


@pytest.mark.parametrize(
    ("name", "version", "outcome"),
    [("pyairports", "2.1.1", "left out"), ("absent", "1.0", "left out"), ("idna", "3.1", "3.0")],
)
def test_a_pin_that_cannot_be_kept_gets_a_warning(run, bench, name, version, outcome):
    bench.index.wheel("pyairports", "0.0.1")
    (warning,) = warnings(run({"in.txt": "six"}, "in.txt", pins={name: version}))
    assert f"--pin {name}=={version}" in warning and outcome in warning


def test_a_pin_of_the_repositorys_own_package_says_that_the_checkout_is_not_used(run, bench):
    bench.index.wheel("method", "1.5")
    done = run(project_files("method"), pins={"method": "1.5"})
    assert done["requirements"] == ["method==1.5"]
    assert "the source that the input gives is not used" in reasons(done["changed"])["method"]


def test_a_constraint_is_not_moved_by_a_later_install(run, bench):
    for version in ("1.0", "2.0", "3.0"):
        bench.index.wheel("hub", version)
    bench.index.wheel("models", requires=["hub>=3"])
    bench.index.wheel("engine", requires=["hub==2.0"])
    script = "pip install engine\npip install -c limits.txt hub\npip install models\n"
    done = run({"setup.sh": script, "limits.txt": "hub==1.0"})
    assert "hub==1.0" in done["requirements"]
    assert [each.requirement for each in bench.workspace.latest("paper").overrides] == ["hub==1.0"]


@pytest.mark.parametrize("young", ["agents", "pyairports"])
def test_neither_a_late_port_nor_a_placeholder_is_a_first_release(run, bench, tmp_path, young):
    bench.index.wheel("transformers", day="2024-01-01")
    bench.index.wheel("agents", "0.1", day="2023-01-01", tag="cp37-cp37m-manylinux2014_x86_64")
    bench.index.wheel("agents", "1.0", day="2024-03-01")
    bench.index.wheel("pyairports", "0.0.1", day="2025-09-25")
    files = project_files("method", requires=["transformers==1.0", young])
    commit(write_tree(tmp_path / "paper", files), "2025-12-01")
    run({})
    assert bench.workspace.latest("paper").as_of == datetime.date(2024, 3, 31)


def test_a_vendored_copy_of_a_package_for_older_pythons_does_not_choose_the_python(run):
    files = {f"vendor/pyext/{path}": text for path, text in project_files("pyext").items()}
    done = run(files | {"README.md": instructions("pip install six", "pip install -e vendor/pyext")})
    assert (done["python"], done["sources"]) == ("3.12", ["pyext"])
