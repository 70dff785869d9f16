"""What release 0.1.0 offered and wrote still works. That release made tests/released; never edit it."""

import json
import shutil

import pytest
from support import interface
from support.cli import REPOSITORY
from support.registry import running_registry

from rlbake.check.report import Report as CheckReport
from rlbake.ci.catalogue import Catalogue
from rlbake.publish.record import Release
from rlbake.resolve import lockfile
from rlbake.smoke import report
from rlbake.store import Store
from rlbake.workspace import Workspace

RELEASED = REPOSITORY / "tests/released"
INTERFACE = json.loads((RELEASED / "interface.json").read_text())


@pytest.fixture
def workspace(tmp_path):
    return shutil.copytree(RELEASED / "workspace", tmp_path / "workspace")


def test_every_command_and_option_is_still_taken():
    assert set(INTERFACE["options"]) - set(interface.options()) == set()


def test_every_nox_session_is_still_there():
    assert set(INTERFACE["sessions"]) - set(interface.sessions(REPOSITORY)) == set()


@pytest.mark.slow
def test_every_json_field_is_still_printed_with_its_type(engine, program, tmp_path, monkeypatch):
    for name in ("registry", "workspace"):
        (tmp_path / name).mkdir()
    with running_registry(program("docker-registry"), tmp_path / "registry") as registry:
        for name, value in registry.env.items():
            monkeypatch.setenv(name, str(value))
        printed = interface.json_fields(tmp_path / "workspace", f"{registry.host}/team")
    lost = {line: set(fields) - set(printed[line]) for line, fields in INTERFACE["json"].items()}
    assert {line: fields for line, fields in lost.items() if fields} == {}


def holds(new, old):
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


READERS = {
    "smoke.json": lambda path: report.load(path).dumps(),
    "check.json": lambda path: json.dumps(CheckReport.from_json(json.loads(path.read_text())).to_json()),
    "release.json": lambda path: Release.loads(path.read_bytes(), "tiny").model_dump_json(),
    "catalogue.json": lambda path: Catalogue.read(path).dumps(),
}


@pytest.mark.parametrize("name", READERS)
def test_a_stored_file_opens_whole(name):
    assert holds(json.loads(READERS[name](RELEASED / name)), json.loads((RELEASED / name).read_text()))


def test_locks_are_valid_although_the_shipped_parts_have_moved_on(rlbake, workspace):
    rows = rlbake("lock", "--check", "--json", cwd=workspace).succeeded().json["variants"]
    assert {"name": "old-vllm", "drift": [], "behind": True} in rows
    rlbake("render", "--check", cwd=workspace).succeeded()


def test_a_users_own_change_still_makes_an_old_lock_stale(rlbake, workspace):
    variant = workspace / "variants/old-vllm.toml"
    variant.write_text(variant.read_text().replace("tabulate", "tabulate<0.9"))
    assert "'old-vllm' is stale" in rlbake("lock", "--check", cwd=workspace).stderr


@pytest.mark.slow
def test_an_old_lock_builds_its_old_digest(rlbake, workspace):
    """.ci/run does the same for old-vllm."""
    recorded = json.loads((workspace / "lockfiles/old-tiny/digest.json").read_text())
    built = rlbake("build", "old-tiny", "--no-load", "--json", cwd=workspace).succeeded().json
    assert built["digest"] == recorded["digest"]


@pytest.mark.slow
def test_what_a_newer_check_finds_in_an_old_lock_stops_check_but_not_build(
    rlbake, cache, workspace, tmp_path
):
    earlier = Workspace(workspace, tmp_path / "earlier")
    shutil.copytree(REPOSITORY / "variants", earlier.shipped / "variants")
    with (earlier.shipped / "variants/tiny.toml").open("a") as part:
        part.write('\n[env]\nSINCE_REMOVED = "1"\n')
    lock = lockfile.make_lock(earlier, Store(cache), earlier.latest("old-tiny"), lockfile.Upgrade(), [])
    lockfile.write_lock(earlier, lock)
    (workspace / "faults").mkdir()
    (workspace / "faults/six.toml").write_text(
        '[[fault]]\nid = "new"\nwhen = { six = ">=1" }\nseverity = "error"\n'
        'message = "six is broken"\nfix = "Drop it."\n'
    )
    assert rlbake("check", "old-tiny", cwd=workspace).returncode == 1
    assert "built anyway" in rlbake("build", "old-tiny", "--no-load", cwd=workspace).succeeded().stderr
