"""The tool's own pins, and the sessions that nox offers."""

import importlib.metadata
import json
import re
import runpy
import subprocess
import sys
import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support.cli import REPOSITORY

from rlbake.workspace import Workspace

SCRIPT = runpy.run_path(str(REPOSITORY / "scripts/tool_environment.py"))
PINS = SCRIPT["PINS"].read_text()


def test_the_tools_pins_were_made_from_todays_pyproject():
    assert PINS.startswith(SCRIPT["header"]()), "Run `make lock-tool`."


def test_every_requirement_is_pinned_within_its_range_and_by_hash():
    hashed = re.findall(r"(?m)^([\w.-]+)==(\S+).*\\\n +--hash=sha256:", PINS)
    assert len(hashed) == len(re.findall(r"(?m)^[^#\s]", PINS))
    for requirement in map(Requirement, SCRIPT["wanted"]()):
        versions = [version for name, version in hashed if name == canonicalize_name(requirement.name)]
        assert versions, requirement
        assert all(version in requirement.specifier for version in versions), requirement


def test_the_declared_dependencies_are_exactly_those_that_the_tool_imports():
    source = REPOSITORY / "src/rlbake"
    imported = set()
    # The smoke job imports what the image has.
    for path in set(source.rglob("*.py")) - set(source.glob("smoke/job/**/*.py")):
        imported.update(
            re.findall(r"(?m)^ *(?:from (\w+)[\w.]* import |import (\w+)[\w.]*$)", path.read_text())
        )
    modules = {one or other for one, other in imported} - {*sys.stdlib_module_names, "_typeshed", "rlbake"}
    suppliers = importlib.metadata.packages_distributions()
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    declared = {canonicalize_name(Requirement(line).name) for line in project["dependencies"]}
    assert {canonicalize_name(suppliers.get(module, [module])[0]) for module in modules} == declared


def test_the_pins_name_no_index():
    assert "://" not in PINS


def test_nox_has_four_sessions_for_each_variant():
    listing = subprocess.run(
        [sys.executable, "-m", "nox", "--list", "--json", "--keywords", "not nothing"],
        cwd=REPOSITORY,
        capture_output=True,
        check=True,
    )
    expected = {"lock", "render", "check", "lint", "tests", "stacks", "bench", "lock-tool"}
    expected |= {"test-slow", "accuracy", "bench-doctor"}
    for name in Workspace.open(REPOSITORY).names():
        expected |= {f"{verb}-{name}" for verb in ("lock", "build", "smoke", "publish")}
    assert {session["name"] for session in json.loads(listing.stdout)} == expected
