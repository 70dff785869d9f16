"""Code that is started from its checkout imports the rest of its repository. Python confirms each layout."""

import ast
import os
import subprocess
import sys

import pytest
from support.checking import Bench, seen
from support.packages import write_tree

from rlbake import check
from rlbake.model.lock import Build, Package
from rlbake.packages.reader import search_path
from rlbake.packages.sources import add_folder

USES = "from lib import Thing\n"
# The script, the other files, and how the repository's instructions start it.
SCRIPTS = {
    "a module of the package above it": (
        "agent/trainer/main.py",
        {"agent/trainer/main.py": "import agent.tools", "agent/tools.py": USES},
        "python -m agent.trainer.main",
    ),
    "two directories on PYTHONPATH": (
        "src/train/grpo.py",
        {
            "src/train/grpo.py": "from src.trainer import base\nfrom train import utils",
            "src/trainer/base.py": "",
            "src/train/utils.py": USES,
        },
        "PYTHONPATH=src:. python src/train/grpo.py",
    ),
    "a package under src": (
        "scripts/run.py",
        {"scripts/run.py": "import agent", "src/agent/__init__.py": "import rewards", "rewards.py": USES},
        "PYTHONPATH=src:. python scripts/run.py",
    ),
    "a directory that it adds to sys.path": (
        "run.py",
        {
            "run.py": "import os, sys\nhere = os.path.dirname(__file__)\n"
            "sys.path.insert(0, os.path.join(here, 'third-party', \"tools\"))\nimport search",
            "third-party/tools/search.py": USES,
        },
        "python run.py",
    ),
    "a directory for sys.path that a variable holds": (
        "scripts/run.py",
        {
            "scripts/run.py": "import sys\nfrom pathlib import Path\n"
            "root = Path(__file__).parent / '..' / 'ext'\n"
            "tools = root / 'tools-1.0'\nsys.path.insert(\n    0,\n    str(tools),\n)\nimport search",
            "ext/tools-1.0/search.py": USES,
        },
        "python scripts/run.py",
    ),
    "a root from the environment": (
        "run.py",
        {
            "run.py": "import os\nroot = os.environ.get('ROOT', '.')\n"
            "os.sys.path.append(os.path.join(root, 'ext'))\nimport a",
            "ext/a.py": USES,
        },
        "python run.py",
    ),
    "a sibling, in a directory with the name of a locked package": (
        "lib/run.py",
        {"lib/run.py": "import metrics", "lib/__init__.py": "", "lib/metrics.py": USES},
        "python lib/run.py",
    ),
    "a loop over directories for sys.path": (
        "run.py",
        {
            "run.py": "import sys\nfor name in ('one', 'two'):\n    sys.path += [f'ext/{name}']\nimport a, b",
            "ext/one/a.py": "",
            "ext/two/b.py": USES,
        },
        "python run.py",
    ),
    "relative imports": (
        "agent/trainer/main.py",
        {
            "agent/trainer/main.py": "from .. import tools\n"
            "if __name__ == '__main__':\n    from . import loop",
            "agent/trainer/loop.py": "from ..tools import search",
            "agent/tools/search.py": USES,
        },
        "python -m agent.trainer.main",
    ),
    "a list of imports": (
        "scripts/run.py",
        {"scripts/run.py": "import os.path as p, rewards", "rewards.py": USES},
        "PYTHONPATH=. python scripts/run.py",
    ),
    "a directory that another module adds to sys.path": (
        "scripts/run.py",
        {
            "scripts/run.py": "import paths\nimport search",
            "paths.py": "import sys\nsys.path.append('vendor')",
            "vendor/search.py": USES,
        },
        "PYTHONPATH=. python scripts/run.py",
    ),
    "a package with the name of a plain directory beside the script": (
        "scripts/run.py",
        {
            "scripts/run.py": "import data.load",
            "scripts/data/notes.py": "",
            "data/__init__.py": "",
            "data/load.py": USES,
        },
        "PYTHONPATH=. python scripts/run.py",
    ),
    "relative imports beside a script with the package's name": (
        "train/main.py",
        {
            "train/main.py": "from . import loop",
            "train/__init__.py": "",
            "train/loop.py": USES,
            "train.py": "",
        },
        "python -m train.main",
    ),
    "a package inside a directory of its name": (
        "agent/agent/main.py",
        {
            "agent/agent/main.py": "from . import loop\nimport agent.tools",
            "agent/agent/__init__.py": "",
            "agent/agent/loop.py": "",
            "agent/agent/tools.py": USES,
        },
        "PYTHONPATH=agent python -m agent.main",
    ),
    "a byte order mark": (
        "scripts/run.py",
        {"scripts/run.py": "\ufeffimport rewards\r\n", "rewards.py": USES},
        "PYTHONPATH=. python scripts/run.py",
    ),
}
PROJECT = {
    "pyproject.toml": '[project]\nname = "app"\nversion = "1"',
    "app/__init__.py": "from agent.generation import run",
    "agent/generation.py": f"{USES}run = 1",
    "agent/unused.py": "from lib import Other",
    "lib/notes.py": "",
}


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


def starts(bench, folder, command):
    wheels = ":".join(str(path) for _, path in bench.wheels.values())
    given, _, rest = command.partition("python ")
    env = os.environ | {"PYTHONPATH": f"{given.strip().removeprefix('PYTHONPATH=') or wheels}:{wheels}"}
    done = subprocess.run([sys.executable, "-SB", *rest.split()], cwd=folder, env=env, capture_output=True)
    return done.returncode == 0


@pytest.mark.parametrize("lib", ["Thing = 1", ""])
@pytest.mark.parametrize("where", ["workspace", "beside it", "git"])
@pytest.mark.parametrize("layout", SCRIPTS)
def test_a_script_is_followed_through_its_repository(bench, tmp_path, layout, where, lib):
    script, files, command = SCRIPTS[layout]
    bench.add("lib", lib)
    repository = write_tree(tmp_path / "a-paper", files | ({".git/HEAD": ""} if where == "git" else {}))
    workspace = repository if where == "workspace" else write_tree(tmp_path / "workspace", {"empty": ""})
    entry = {"workspace": script, "beside it": f"../a-paper/{script}", "git": f"{repository}/{script}"}[where]

    report = check.check_lock(bench.lock(entry=(entry,)), bench.store, workspace=workspace)

    assert seen(report.findings) == ([] if lib else [("missing-name", "lib.Thing")])
    assert report.passed == starts(bench, repository, command) == bool(lib)


FAILING = {
    "a file with the import name of a locked package": (
        {"agent/trainer/main.py": "from hydra import Thing", "hydra.py": "Thing = 1"},
        ["agent/trainer/main.py"],
        ("missing-name", "hydra.Thing"),
    ),
    "a package's wrapper of one that is not locked": (
        {
            "agent/trainer/main.py": "from wandb import init",
            "agent/__init__.py": "",
            "agent/wandb.py": "init = 1",
        },
        ["agent/trainer/main.py"],
        ("missing-module", "wandb"),
    ),
    "one script's neighbour with the name of another's sibling": (
        {"a/x.py": "import utils", "b/y.py": "import utils", "utils.py": "", "b/utils.py": USES},
        ["a/x.py", "b/y.py"],
        ("missing-name", "lib.Thing"),
    ),
    "a script with the name of another's package": (
        {
            "scripts/agent.py": USES,
            "agent/main.py": "from . import loop",
            "agent/__init__.py": "",
            "agent/loop.py": "",
        },
        ["scripts/agent.py", "agent/main.py"],
        ("missing-name", "lib.Thing"),
    ),
}


@pytest.mark.parametrize("layout", FAILING)
def test_a_file_that_python_would_not_take_hides_no_fault(bench, tmp_path, layout):
    files, entries, error = FAILING[layout]
    bench.add("lib", "")
    bench.add("hydra-core", {"/hydra/__init__.py": ""})
    repository = write_tree(tmp_path / "paper", files)
    report = check.check_lock(bench.lock(entry=tuple(entries)), bench.store, workspace=repository)
    assert seen(report.errors) == [error]
    assert not all(starts(bench, repository, f"python {entry}") for entry in entries)


@pytest.mark.parametrize("absolute", [True, False])
@pytest.mark.parametrize("git", [True, False])
def test_nothing_is_taken_from_outside_the_repository(bench, tmp_path, git, absolute):
    write_tree(tmp_path, {"rewards.py": "", "paper/scripts/run.py": "import rewards"})
    if git:
        (tmp_path / "paper/.git").mkdir()
    bench.add("lib", "")
    report = check.check_lock(
        bench.lock(entry=(f"{tmp_path}/paper/scripts/run.py" if absolute else "scripts/run.py",)),
        bench.store,
        workspace=tmp_path / "paper",
    )
    assert seen(report.errors) == [("missing-module", "rewards")]


@pytest.mark.parametrize("lib", ["Thing = 1", ""])
def test_a_linked_script_imports_what_lies_beside_its_target(bench, tmp_path, lib):
    bench.add("lib", lib)
    repository = write_tree(tmp_path / "paper", {"code/v2/train": "import loop", "code/v2/loop.py": USES})
    (repository / "run.py").symlink_to("code/v2/train")
    report = check.check_lock(bench.lock(entry=("run.py",)), bench.store, workspace=repository)
    assert seen(report.findings) == ([] if lib else [("missing-name", "lib.Thing")])
    assert report.passed == starts(bench, repository, "python run.py") == bool(lib)


@pytest.mark.parametrize(
    ("pointer", "error"),
    [
        ("../.git/modules/trainer", ("missing-name", "lib.Thing")),
        ("/elsewhere/.git/worktrees/trainer", ("missing-module", "rewards")),
    ],
)
def test_a_submodule_is_part_of_its_outer_repository_and_a_worktree_is_not(bench, tmp_path, pointer, error):
    bench.add("lib", "")
    files = {".git/HEAD": "", "rewards.py": USES, "trainer/run.py": "import rewards"}
    repository = write_tree(tmp_path / "paper", files | {"trainer/.git": f"gitdir: {pointer}"})
    report = check.check_lock(bench.lock(entry=("trainer/run.py",)), bench.store, workspace=repository)
    assert seen(report.errors) == [error]


def _locked_source(bench, folder, **fields):
    lock = bench.lock(**fields)
    sha256 = add_folder(bench.store, folder)
    source = Package(
        name="app", version="1", filename="app.zip", sha256=sha256, path=folder.name, build=Build()
    )
    return lock.model_copy(update={"packages": (*lock.packages, source)})


@pytest.mark.parametrize("lib", ["Thing = 1", ""])
@pytest.mark.parametrize("given_as", ["--source", "a locked source"])
def test_a_project_is_followed_into_the_directories_beside_its_package(bench, tmp_path, given_as, lib):
    bench.add("lib", lib)
    folder = write_tree(tmp_path / "paper", PROJECT)
    if given_as == "--source":
        report = check.check_lock(bench.lock(), bench.store, source=folder)
    else:
        report = check.check_lock(
            _locked_source(bench, folder, entry=("app",)), bench.store, workspace=tmp_path
        )

    assert seen(report.findings) == ([] if lib else [("missing-name", "lib.Thing")])
    assert report.passed == starts(bench, folder, "python -c __import__('app')") == bool(lib)


@pytest.mark.parametrize(
    ("trainer", "entry", "gaps"), [("", (), ["app"]), ("import app", (), []), ("", ("app",), [])]
)
def test_a_project_that_no_entry_point_leads_to_is_listed_as_not_analysed(
    bench, tmp_path, trainer, entry, gaps
):
    bench.add("lib", "Thing = 1")
    bench.add("verl", {"trainer/main_ppo.py": trainer})
    lock = _locked_source(bench, write_tree(tmp_path / "paper", PROJECT), trainer="verl", entry=entry)
    report = check.check_lock(lock, bench.store, workspace=tmp_path)
    assert (report.status, [gap.package for gap in report.not_analysed]) == ("passed", gaps)


def test_a_script_with_relative_imports_in_a_locked_source(bench, tmp_path):
    bench.add("lib", "")
    files = {
        "pyproject.toml": PROJECT["pyproject.toml"],
        "src/app/__init__.py": "",
        "src/app/tools.py": USES,
        "src/app/train/main.py": "from . import settings\n"
        "if __name__ == '__main__':\n    from .. import tools",
        "src/app/train/settings.py": "",
    }
    folder = write_tree(tmp_path / "paper", files)
    as_a_module = _locked_source(bench, folder, entry=("app.train.main",))
    started = _locked_source(bench, folder, entry=("src/app/train/main.py",))

    assert check.check_lock(as_a_module, bench.store, workspace=tmp_path).status == "failed"
    errors = check.check_lock(started, bench.store, workspace=tmp_path).errors
    assert [(error.consumer, error.symbol) for error in errors] == [("app", "lib.Thing")]


def test_the_advice_for_your_own_code_names_no_other_release_of_it(bench, tmp_path):
    bench.publish("lib", "Thing = 1", "0.9")
    bench.add("lib", "")
    workspace = write_tree(tmp_path / "paper", {"run.py": USES})
    (error,) = check.check_lock(bench.lock(entry=("run.py",)), bench.store, workspace=workspace).errors
    assert error.advice == "Move to lib==0.9, or change your code to fit lib 1.0."


def test_a_locked_source_whose_package_has_no_init_file(bench, tmp_path):
    bench.add("lib", "")
    folder = write_tree(
        tmp_path / "paper", {"setup.py": "", "app/rewards.py": USES, "run.py": "import app.rewards"}
    )
    report = check.check_lock(
        _locked_source(bench, folder, entry=("run.py",)), bench.store, workspace=tmp_path
    )
    assert (seen(report.errors), report.unread) == ([("missing-name", "lib.Thing")], [])


@pytest.mark.parametrize("lib", ["Thing = 1", ""])
def test_a_script_in_a_fork_of_a_locked_package_gets_the_forks_modules(bench, tmp_path, lib):
    bench.add("lib", lib)
    bench.add("trainer", {"loop.py": ""})
    files = {
        "trainer/__init__.py": "",
        "trainer/loop.py": f"{USES}Loop = 1",
        "trainer/cli/main.py": "from trainer.loop import Loop",
    }
    repository = write_tree(tmp_path / "paper", files)
    report = check.check_lock(bench.lock(entry=("trainer/cli/main.py",)), bench.store, workspace=repository)
    assert seen(report.findings) == ([] if lib else [("missing-name", "lib.Thing")])
    assert report.passed == starts(bench, repository, "python -m trainer.cli.main") == bool(lib)


@pytest.mark.parametrize("given_as", ["--source", "a locked source"])
@pytest.mark.parametrize(
    ("files", "places"),
    [
        ({"app/train.py": USES}, ["train.py:1"]),
        ({"app/train.py": USES, "app/__init__.py": "from . import train"}, ["app/train.py:1"]),
        ({"app/train.py": "import tools, app.tools", "app/tools.py": USES}, ["app/tools.py:1"]),
        ({"app/train.py": f"{USES}import app.tools", "app/tools.py": USES}, ["app/tools.py:1", "train.py:1"]),
    ],
)
def test_a_fault_of_a_script_inside_its_package_is_listed_once(bench, tmp_path, given_as, files, places):
    bench.add("lib", "")
    project = {"pyproject.toml": PROJECT["pyproject.toml"], "app/__init__.py": ""}
    folder, entry = write_tree(tmp_path / "paper", project | files), ("app", "app/train.py")
    if given_as == "--source":
        report = check.check_lock(bench.lock(entry=entry), bench.store, source=folder)
    else:
        report = check.check_lock(_locked_source(bench, folder, entry=entry), bench.store, workspace=tmp_path)
    assert [place for f in report.findings for place in (f.where, *f.also)] == places
    assert list(report.findings) == report.errors


def test_sys_path_is_followed_in_a_file_that_only_a_newer_python_parses():
    source = b"import sys\nlazy import json\nif sys.argv:\n    sys.path.insert(0, 'vendor/tools')\n"
    with pytest.raises(SyntaxError):
        ast.parse(source)
    assert list(search_path.added_by(source)) == ["vendor/tools/"]
    assert list(search_path.added_by(b"sys.path.insert(")) == []
