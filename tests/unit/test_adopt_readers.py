"""What `adopt` reads from scripts, Dockerfiles, READMEs and conda files. Nothing here needs an index."""

import pytest
from support.packages import project_files, write_tree

from rlbake.adopt import routes, survey
from rlbake.adopt.checkout import Checkout
from rlbake.adopt.wishes import line
from rlbake.base.errors import InputError
from rlbake.workspace import shipped_families


@pytest.fixture
def read(tmp_path):
    def follow(name, text, others=None):
        root = write_tree(tmp_path / "paper", {name: text, **(others or {})})
        return routes.follow(Checkout(root), root / name)

    return follow


def wanted(recipe):
    return [line(want) for want in recipe.wants if want.role == "install" and want.name]


def dropped(recipe):
    return {each.text: each.why for each in recipe.dropped}


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ('pip install six==1.16.0 "idna>=3" tqdm', ["six==1.16.0", "idna>=3", "tqdm"]),
        ("pip3 install -U --no-cache-dir -t out six --timeout 60 ray[default]", ["six", "ray[default]"]),
        ("sudo MAX_JOBS=4 /opt/env/bin/python3.11 -m pip -q install six", ["six"]),
        ("uv pip install --python 3.11 six numpy>=1.26,<2 2>&1 | tee log", ["six", "numpy<2,>=1.26"]),
        ("pip install six \\  \n  idna  # tqdm", ["six", "idna"]),
        ('V=${V:-1.16.0}\nMORE="idna tqdm"\npip install "six==$V" $MORE', ["six==1.16.0", "idna", "tqdm"]),
        ('ALL=(six "idna>=3")\nALL+=(tqdm)\npip install "${ALL[@]}"', ["six", "idna>=3", "tqdm"]),
        ("for each in six idna; do pip install $each; done", ["six", "idna"]),
        ('get() { pip install "$@"; }\nunused() { pip install idna; }\nget six', ["six"]),
        ("USE=${USE:-0}\nif [ $USE -eq 1 ]; then pip install idna; else pip install six; fi", ["six"]),
        ("pip\N{NO-BREAK SPACE}install\N{NO-BREAK SPACE}six", ["six"]),
        ("pip install six || pip install idna", ["six"]),
        (
            'echo "pip install idna"\n# pip install tqdm\ncat <<END\npip install av\nEND\npip install six',
            ["six"],
        ),
        (
            "conda install -y -c conda-forge pytorch=2.5.1 numpy=1.26 ffmpeg",
            ["torch==2.5.1", "numpy==1.26.*"],
        ),
    ],
)
def test_a_script_is_read_as_a_shell_would_run_it(read, script, expected):
    assert wanted(read("install.sh", script)) == expected


def test_a_script_is_never_run(read, tmp_path):
    recipe = read("install.sh", f"touch {tmp_path}/one\npip install $(touch {tmp_path}/two; echo six) idna")
    assert not (tmp_path / "one").exists()
    assert not (tmp_path / "two").exists()
    assert wanted(recipe) == ["idna"]
    assert len(recipe.dropped) == 2


def test_what_is_left_out_is_listed_with_its_text_and_without_a_password(read):
    recipe = read("install.sh", "pip install -i https://ann:hunter2@index.example/simple six\nmake kernels\n")
    assert [each.what for each in recipe.dropped] == ["install.sh line 1", "install.sh line 2"]
    assert "make kernels" in dropped(recipe)
    assert "hunter2" not in repr(recipe.dropped)


def test_a_login_is_not_repeated_and_an_included_files_stray_line_is_shown(read):
    others = {"one.txt": "-r two.txt\n", "two.txt": "six\nsee the wiki\n"}
    recipe = read("install.sh", "wandb login hunter2\npip install -r one.txt", others)
    assert list(dropped(recipe)) == ["wandb login ****", "see the wiki"]


def test_scripts_and_requirements_are_followed_from_the_directory_that_cd_chose(read, tmp_path):
    others = {
        "scripts/more.sh": 'cd "$(dirname "$0")/../code"\npip install -r needs.txt\nbash ../install.sh',
        "code/needs.txt": "idna>=3\n",
        "needs.txt": "six\n",
    }
    recipe = read("install.sh", "bash scripts/more.sh\npip install -r needs.txt", others)
    assert wanted(recipe) == ["idna>=3", "six"]
    assert recipe.files == ["install.sh", "scripts/more.sh", "code/needs.txt", "needs.txt"]


def test_another_repository_becomes_a_git_source_and_this_one_stays_local(read, tmp_path):
    script = (
        "git clone https://git.example/team/paper.git && cd paper\n"
        "git clone https://git.example/team/kernels.git\ncd kernels\ngit checkout v1.2\npip install -e .\n"
        "cd ..\npip install -e .\n"
    )
    other, own = read("install.sh", script, project_files("method")).wants
    assert (other.name, other.source.kind, other.source.revision) == ("kernels", "git", "v1.2")
    assert own.source.location == str(tmp_path / "paper")


DOCKERFILE = """\
ARG TORCH=2.5.1
FROM pytorch/pytorch:${TORCH}-cuda12.4-cudnn9-devel
ENV DEBIAN_FRONTEND=noninteractive WORKER_METHOD="spawn" HF_TOKEN=hunter2
ARG SIX=1.16.0
RUN apt-get update && apt-get install -y -o Dpkg::Options::="--force-confdef" ffmpeg=7 systemd \\
    # A comment in the middle.
    && rm -rf /usr/local/lib/python3.10/dist-packages/cv2
RUN --mount=type=cache,target=/root/.cache pip install six==$SIX
RUN <<END
pip install idna
END
RUN ["pip", "install", "tqdm>=4"]
"""


def test_a_dockerfile_gives_packages_variables_and_its_base_images_torch(read):
    recipe = read("Dockerfile", DOCKERFILE)
    assert wanted(recipe) == ["torch==2.5.1", "six==1.16.0", "idna", "tqdm>=4"]
    assert (list(recipe.system), recipe.env, recipe.python) == (["ffmpeg"], {"WORKER_METHOD": "spawn"}, "")
    assert "hunter2" not in repr(recipe)


README = """\
# Paper

## Setup for fine-tuning
```bash
conda create -n first python=3.9
pip install idna
```

## Install
```console
$ conda create -n second python=3.11 -y
$ pip install vllm==0.8.2
$ pip install <your-extras>
```
```python
import tqdm
```

## Evaluation
```sh
pip install scorer
```
"""


def test_of_a_readmes_environments_the_one_for_rl_is_taken(read):
    recipe = read("README.md", README)
    assert (wanted(recipe), recipe.python) == (["vllm==0.8.2"], "3.11")
    assert {"pip install idna", "pip install scorer"} <= set(dropped(recipe))
    assert recipe.wants[0].place.line == 12


def test_a_conda_file_gives_python_and_marks_its_names_as_guesses(read):
    text = "dependencies: [python=3.10, 'forge::numpy>=1.24', cuda-nvcc, {pip: [-r more.txt, six==1.16.0]}]"
    recipe = read("environment.yml", text, {"more.txt": "idna\n"})
    assert (wanted(recipe), recipe.python) == (["numpy>=1.24", "idna", "six==1.16.0"], "3.10")
    assert [want.name for want in recipe.wants if want.guessed] == ["numpy"]
    assert [each.what for each in recipe.dropped] == ["cuda-nvcc"]


def test_a_sentence_in_a_requirements_file_never_becomes_a_requirement(read):
    recipe = read("requirements.txt", "six\nidna\nwe used transformers 4.52.0 here\n")
    assert wanted(recipe) == ["six", "idna"]
    assert list(dropped(recipe)) == ["we used transformers 4.52.0 here"]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("FROM debian\nRUN pip install six\n", "dockerfile"),
        ('[project]\ndependencies = ["six"]\n', "project"),
        ("pip install six\npip install idna\n", "script"),
        ("six==1.16.0\nidna\npip install tqdm\n", "requirements"),
    ],
)
def test_a_file_with_no_telling_name_is_known_by_its_content(text, kind):
    assert routes.kind_of("input", text) == kind


def test_the_readme_is_followed_first_and_other_files_are_offered(tmp_path):
    files = {
        "README.md": "## Install\n```\nbash setup.sh\n```\n",
        "setup.sh": "pip install six",
        "Dockerfile": "FROM debian\nRUN pip install idna",
    }
    found = routes.choose(Checkout(write_tree(tmp_path, files)), None, [])
    assert (found.taken.files, [other.start for other in found.others]) == (
        ["README.md", "setup.sh"],
        ["Dockerfile"],
    )


def test_a_repository_with_no_install_file_says_what_was_looked_for(tmp_path):
    write_tree(tmp_path, {"README.md": "# Code is coming soon", "pyproject.toml": "[tool.ruff]\n"})
    with pytest.raises(InputError, match="nothing") as raised:
        routes.choose(Checkout(tmp_path), None, [])
    assert "--from" in raised.value.hint


def test_entry_points_and_models_come_from_the_scripts_that_the_readme_features(tmp_path):
    files = {
        "README.md": "Run `scripts/run_grpo.sh`. We beat Qwen2-VL.",
        "scripts/run_grpo.sh": (
            'MODEL=Qwen/Qwen2.5-VL-7B-Instruct\ncd "$HOME/paper/code"\n'
            "python prepare_data.py\ntorchrun --nproc_per_node 8 \\\n  src/grpo.py --model $MODEL\n"
        ),
        "examples/ppo.sh": "python3 -m upstream.main_ppo model=Qwen/Qwen3-VL-8B",
        "code/prepare_data.py": "",
        "code/src/grpo.py": "",
    }
    found = survey.survey(Checkout(write_tree(tmp_path, files)), shipped_families())
    assert (found.entries, found.models) == ([tmp_path / "code/src/grpo.py"], ("qwen2_5_vl",))


def test_only_certain_imports_on_the_path_from_an_entry_point_count(tmp_path):
    files = {
        "train.py": "import yaml\nfrom method import rewards\ntry: import wandb\nexcept ImportError: pass",
        "method/__init__.py": "",
        "method/rewards.py": "from . import boxes\ndef late():\n    import nltk",
        "method/boxes.py": "import cv2",
        "method/unused.py": "import timm",
    }
    write_tree(tmp_path, files)
    assert set(survey.imported([tmp_path / "train.py"], [tmp_path]).outside) == {"yaml", "cv2"}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_imports_are_found_in_a_file_that_this_python_cannot_parse(tmp_path, newline):
    text = "import yaml\nfrom cv2 import (\n    a,\n)\nfrom timm import \\\n    b\n"
    text += "if x:\n    import nltk\nfrom now on ?\n"
    (tmp_path / "train.py").write_text(text, newline=newline)
    assert set(survey.imported([tmp_path / "train.py"], [tmp_path]).outside) == {"yaml", "cv2", "timm"}


@pytest.mark.parametrize(
    ("script", "options", "is_found"),
    [
        ("run.sh", "--per_device_train_batch_size 8", True),
        ("run.sh", "--num_generations 8", False),
        ("run.sh", "--num_train_epochs=2", True),
        ("run.sh", "--images 8", False),
        ("run_eval.sh", "--num_train_epochs 2", False),
    ],
)
def test_a_command_may_show_that_it_trains_by_its_options_alone(tmp_path, script, options, is_found):
    files = {script: f"torchrun scores.py {options}", "scores.py": ""}
    found = survey.survey(Checkout(write_tree(tmp_path, files)), shipped_families())
    assert found.entries == ([tmp_path / "scores.py"] if is_found else [])


@pytest.mark.parametrize(
    ("options", "other", "entry"),
    [
        ("--num_train_epochs 1", "grpo.py", "grpo.py"),
        ("--num_train_epochs 1", "train.py", "train.py"),
        ("--num_generations 8", "train.py", "train.py"),
        ("--num_generations 8 --num_train_epochs 1", "grpo.py", "grpo.py"),
        ("--num_generations 8 --num_train_epochs 1", "train.py", "tune.py"),
    ],
)
def test_options_alone_win_over_a_name_only_if_they_alone_show_rl(tmp_path, options, other, entry):
    files = {"README.md": f"```bash\npython tune.py {options}\n```\n", "tune.py": "", other: ""}
    files["run.sh"] = f"python {other} --model Qwen2.5-VL-7B"
    found = survey.survey(Checkout(write_tree(tmp_path, files)), shipped_families())
    assert found.entries == [tmp_path / entry]


@pytest.mark.parametrize(
    "script",
    [
        "CUDA_VISIBLE_DEVICES=0 python train.py --model <path>",
        'CUDA_VISIBLE_DEVICES="0,1" python train.py --model <path> # or "base"',
        "KEY=<your key>\nOPTIONS=(\n  --fast\n)\npython train.py ${OPTIONS[@]}",
        'KEY=<your key>\nA="one\ntwo"\npython train.py\nB="three\nfour"',
    ],
)
def test_passing_over_a_bad_assignment_loses_no_command(tmp_path, script):
    files = {"run.sh": f"{script}\n", "train.py": ""}
    found = survey.survey(Checkout(write_tree(tmp_path, files)), shipped_families())
    assert found.entries == [tmp_path / "train.py"]


def test_a_prompt_with_odd_quotes_does_not_hide_the_command_after_it(tmp_path):
    fenced = r'```json\n[{\n "box": [x, y],\n "label": "a name"\n}]\n```'
    script = (
        f'MODEL=Qwen2.5-VL-7B\nPROMPT="""Answer (briefly):\\n{fenced}\\n<think> so </think> {fenced}"""\n'
        'python3 -m verl.trainer.main \\\n  prompt="$PROMPT" \\\n  model=$MODEL\n'
    )
    found = survey.survey(Checkout(write_tree(tmp_path, {"train.sh": script})), shipped_families())
    assert (found.entries, found.models) == (["verl.trainer.main"], ("qwen2_5_vl",))


def test_a_script_is_followed_into_the_package_that_it_lies_in(tmp_path):
    files = {
        "src/method/train.py": "from method.rewards import score",
        "src/method/rewards.py": "import nltk",
    }
    write_tree(tmp_path, files)
    assert set(survey.imported([tmp_path / "src/method/train.py"], [tmp_path]).outside) == {"nltk"}


@pytest.mark.parametrize(
    ("second", "taken"),
    [("pip install sglang", 0), ("pip install sglang -r more.txt", 1), ("pip install trl", 1)],
)
def test_an_environment_with_an_engine_and_nothing_of_the_repository_is_a_server(tmp_path, second, taken):
    steps = f"conda create -n a python=3.10\npip install -e .\nconda create -n b python=3.11\n{second}\n"
    files = {"README.md": f"## Set up\n```bash\n{steps}```\n", "setup.py": "", "more.txt": "six"}
    assert routes.choose(Checkout(write_tree(tmp_path, files)), None, []).taken.python == f"3.1{taken}"


@pytest.mark.parametrize(("into", "project"), [("method", ""), ("./method/", ""), ("method/tools", "tools")])
def test_a_repositorys_own_clone_is_not_its_package_of_that_name(tmp_path, into, project):
    steps = f"git clone https://example.org/ann/method.git\ncd {into}\npip install -e .\n"
    files = {"README.md": f"## Set up\n```bash\n{steps}```\n", "method/tools/__init__.py": ""}
    root = write_tree(tmp_path, files | {"setup.py": "", "tools/setup.py": ""})
    (want,) = routes.choose(Checkout(root), None, []).taken.wants
    assert want.source.location == str(root / project)


def test_a_clone_is_entered_although_a_directory_beside_the_script_has_its_name(tmp_path):
    steps = "git clone https://example.org/huggingface/transformers\ncd transformers\ngit checkout v4.49.0\n"
    files = {
        "README.md": "## Set up\n```bash\nbash src/setup.sh\n```\n",
        "src/setup.sh": steps + "pip install -e .",
        "src/transformers/edited.py": "",
    }
    (want,) = routes.choose(Checkout(write_tree(tmp_path, files)), None, []).taken.wants
    assert (want.name, want.source.revision) == ("transformers", "v4.49.0")


@pytest.mark.parametrize("listed", ["deepspeed", "vllm deepspeed"])
def test_an_environment_under_a_heading_about_training_wins_over_the_projects_own(tmp_path, listed):
    first = "### Base\n```bash\nconda create -n a python=3.10\npip install -e .\n```\n"
    second = f"### Training\n```bash\nconda create -n b python=3.11\npip install {listed}\n```\n"
    root = write_tree(tmp_path, {"README.md": f"## Installation\n{first}{second}", "setup.py": ""})
    assert routes.choose(Checkout(root), None, []).taken.python == "3.11"


def test_of_two_environments_the_one_that_installs_a_trainers_checkout_is_taken(tmp_path):
    steps = "".join(
        f"conda create -n {name}\ncd {name}\npip install -e .\ncd ..\n" for name in ("tune", "fork")
    )
    files = {
        "README.md": f"## Set up\n```bash\n{steps}```\n",
        "tune/pyproject.toml": "[project]\nname = 'tune'",
        "fork/pyproject.toml": "[project]\nname = 'fork'",
        "fork/verl/trainer/main_ppo.py": "",
    }
    found = routes.choose(Checkout(write_tree(tmp_path, files)), None, [])
    assert [want.source.location for want in found.taken.wants] == [str(tmp_path / "fork")]
