"""`rlbake env`: a lock becomes a virtual environment that runs."""

import datetime
import os
import platform
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.index import refusing
from support.packages import make_wheel

from rlbake.base.errors import InputError, MachineError
from rlbake.model.lock import Addon, Lock, Package, Patch
from rlbake.run import environment, host_needs
from rlbake.store import Store
from rlbake.workspace import SHIPPED, Workspace

DIFF = (
    "--- a/app.py\n+++ b/app.py\n@@ -1 +1 @@\n-def main(): print('released')\n+def main(): print('patched')\n"
)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "cache")


@pytest.fixture
def package(tmp_path, store):
    def make(name, **wheel):
        path = make_wheel(tmp_path / "wheels", name, **wheel)
        return Package(name=name, version="1.0", filename=path.name, sha256=store.add(path))

    return make


def locked(*packages, python=None, **more):
    python = python or platform.python_version()
    day = datetime.date(2025, 1, 1)
    return Lock(format=1, variant="v", inputs="0" * 64, as_of=day, python=python, packages=packages, **more)


def create(lock, store, folder):
    return environment.create(lock, store, folder, folder.parent, Path(sys.executable), ())


def test_the_environment_has_the_patches_the_variables_and_the_images_winner(package, store, tmp_path):
    with refusing() as address:
        far = Package(
            name="fast", version="1", filename="fast-1-py3-none-any.whl", sha256="1" * 64, url=address
        )
        lock = locked(
            package("app", files={"app.py": "def main(): print('released')\n"}, scripts={"app": "app:main"}),
            # The trainer's layer is above every other, whatever the alphabet says.
            package("verl", files={"both.py": "owner = 'verl'\n"}),
            package("zlast", files={"both.py": "owner = 'zlast'\n"}),
            patches=(Patch(package="app", name="p", reason="r", diff=DIFF),),
            addons=(Addon(name="fast", version="1", suffix="f", prebuilt=far, env={"WITH_FAST": "1"}),),
            env={"GREETING": 'it\'s "here"', "PYTHONPATH": "/opt/extra"},
        )
        made = create(lock, store, tmp_path / "my env")
    code = "import both, os; print(both.owner, os.environ['GREETING'], os.environ.get('WITH_FAST'))"
    assert subprocess.check_output([made.folder / "bin/app"], text=True) == "patched\n"
    said = subprocess.check_output([made.folder / "bin/python", "-c", code], text=True)
    assert said == 'verl it\'s "here" None\n'
    assert [addon.name for addon, _ in made.left_out] == ["fast"]
    assert made.env_skipped == ("PYTHONPATH",)


def test_a_folder_with_files_in_it_is_left_alone(package, store, tmp_path):
    (tmp_path / "env").mkdir()
    (tmp_path / "env/thesis.tex").write_text("mine")
    with pytest.raises(InputError, match="not an empty directory"):
        create(locked(package("app")), store, tmp_path / "env")
    assert [path.name for path in (tmp_path / "env").iterdir()] == ["thesis.tex"]


def test_after_a_kill_it_finishes_and_keeps_what_the_user_added(package, store, tmp_path):
    lock, folder = locked(package("app", files={"app.py": ""})), tmp_path / "env"
    if not (child := os.fork()):
        environment._install = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
        try:
            create(lock, store, folder)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    (folder / "notes.txt").write_text("mine")

    create(lock, store, folder)

    assert subprocess.run([folder / "bin/python", "-c", "import app"]).returncode == 0
    assert (folder / "notes.txt").read_text() == "mine"
    with pytest.raises(InputError, match="not an empty directory"):
        create(lock, store, folder)


def test_an_interpreter_of_another_version_is_refused(package, store, tmp_path):
    with pytest.raises(InputError, match=r"locked for 3\.8"):
        create(locked(package("app"), python="3.8.20"), store, tmp_path / "env")


def test_a_failed_install_leaves_no_half_environment(package, store, tmp_path):
    with pytest.raises(MachineError, match="platform"):
        create(locked(package("app", tag="py3-none-manylinux_2_99_x86_64")), store, tmp_path / "env")
    assert not (tmp_path / "env").exists()


def test_a_cuda_stack_says_what_the_host_must_supply():
    shipped = Workspace(SHIPPED)
    wheels = [
        "a-1-cp312-cp312-manylinux2014_x86_64.manylinux_2_99_x86_64.whl",
        "b-1-py3-none-manylinux_2_98_x86_64.whl",
    ]
    needs = host_needs.needs(shipped.stored_lock("vllm"), shipped.variant("vllm"), wheels)
    assert (needs[0].what, needs[0].found) == ("glibc 2.98 or later", False)
    assert {"an NVIDIA driver, 525 or later", "gcc and g++", "libnuma"} <= {need.what for need in needs}
