"""`tiny`, built for real: one digest wherever it is built, and an image that works."""

import json
import os
import subprocess
import sys

import pytest
from support.caches import cache_with_downloads
from support.index import refusing
from support.layouts import read_layout

from rlbake.base.files import sha256_of
from rlbake.engine import RunRequest
from rlbake.workspace import SHIPPED


def test_tiny_has_the_digest_that_is_recorded_beside_its_lock(tiny):
    recorded = json.loads((SHIPPED / "lockfiles/tiny/digest.json").read_text())
    assert (tiny.digest, tiny.json["config_digest"]) == (recorded["digest"], recorded["config_digest"])


def test_the_layout_holds_every_blob_under_its_digest(tiny):
    image = read_layout(tiny.oci)
    assert image.digest == tiny.digest
    assert [f"sha256:{sha256_of(layer.path)}" for layer in image.layers] == [
        layer["digest"] for layer in tiny.json["layers"]
    ]


def test_another_user_folder_umask_zone_locale_and_core_count_give_the_same_digest_offline(
    tiny, cache, tmp_path, program
):
    # A network namespace with nothing in it, in which this process is UID 12345.
    isolated = [program("unshare"), "--user", "--map-user=12345", "--map-group=54321", "--net"]
    if subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make namespaces")
    store = cache_with_downloads(cache, tmp_path / "a cache é")
    one_core = [program("taskset"), "--cpu-list", str(min(os.sched_getaffinity(0)))]
    settings = {"TZ": "Pacific/Kiritimati", "LC_ALL": "POSIX", "PYTHONHASHSEED": "7", "PYTHONOPTIMIZE": "2"}
    done = subprocess.run(
        [*isolated, *one_core, sys.executable, "-m", "rlbake", "build", "tiny", "--no-load", "--json"],
        env=os.environ | settings | {"RLBAKE_CACHE": str(store.root), "SOURCE_DATE_EPOCH": "1234567890"},
        cwd=tmp_path,
        umask=0o077,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert all(layer["new"] for layer in result["layers"])
    assert result["digest"] == tiny.digest


def test_with_no_engine_the_build_succeeds_and_says_where_the_image_is(tiny, rlbake):
    with refusing() as address:
        dead = {"DOCKER_HOST": address.replace("http", "tcp")}
        done = rlbake("build", "tiny", env=dead).succeeded()
        required = rlbake("build", "tiny", "--load", env=dead)
    assert str(rlbake.cache / "images/tiny") in done.stdout
    assert "docker load" in done.stdout
    assert read_layout(rlbake.cache / "images/tiny").digest == tiny.digest
    assert (required.returncode, "needs a container engine" in required.stderr) == (3, True)


def test_a_folder_of_other_files_is_not_taken_for_a_layout(tiny, rlbake, tmp_path):
    (tmp_path / "index.json").write_text("mine")
    done = rlbake("build", "tiny", "--no-load", "--oci", tmp_path)
    assert (done.returncode, (tmp_path / "index.json").read_text()) == (2, "mine")


def shell(engine, image, script, user=""):
    result = engine.run(RunRequest(image, ("bash", "-euc", script), user=user, time_limit=120))
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("user", ["", "12345:12345"])
def test_any_user_has_a_name_a_home_python_and_a_compiler(engine, tiny_loaded, user):
    script = """
        touch ~/file /tmp/file
        python -c 'import getpass, ssl, sqlite3, lzma, yaml; assert yaml.CLoader and getpass.getuser()'
        echo '#include <Python.h>' > a.cc && c++ -c a.cc $(python3-config --includes)
        uv pip check && pip --version && tqdm --version && git --version && awk 'BEGIN {}'
        bash -lc 'which python'
    """
    assert shell(engine, tiny_loaded, script, user).splitlines()[-1] == "/opt/venv/bin/python"


def test_python_finds_valid_bytecode_for_all_that_it_imports(engine, tiny_loaded):
    script = "touch /tmp/start; python -c 'import asyncio, jinja2, pip, yaml'; find /opt -newer /tmp/start"
    assert shell(engine, tiny_loaded, script) == ""


def test_the_loader_cache_is_what_ldconfig_writes(engine, tiny_loaded):
    script = "ldconfig -p | grep '=>'; echo ---; ldconfig; ldconfig -p | grep '=>'"
    ours, real = shell(engine, tiny_loaded, script).split("---\n")
    assert "libc.so.6" in ours
    assert ours == real


def test_dpkg_knows_every_file_and_can_install_on_top(engine, tiny_loaded):
    script = """
        dpkg --verify; dpkg --audit
        mkdir -p p/DEBIAN p/usr/bin && touch p/usr/bin/extra
        printf 'Package: extra\\nVersion: 1\\nArchitecture: all\\nDepends: libc6, g++\\n' > p/DEBIAN/control
        printf 'Maintainer: none\\nDescription: none\\n' >> p/DEBIAN/control
        dpkg-deb --build p extra.deb >&2 && apt-get install --yes ./extra.deb >&2
        dpkg --search /usr/bin/extra
    """
    assert shell(engine, tiny_loaded, script) == "extra: /usr/bin/extra\n"
