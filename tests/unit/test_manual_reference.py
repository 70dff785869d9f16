"""The manual, the schema and the shell's completion say what the command line really does."""

import pkgutil
import re
import runpy
import shlex
import subprocess
import sys
import tomllib

import click
import jsonschema
import pytest
from click.testing import CliRunner
from support.cli import REPOSITORY
from support.manual import PAGES, blocks

from rlbake.cli import commands, overview
from rlbake.cli import rlbake as command_line
from rlbake.model.schema import variant_schema


def test_the_generated_reference_is_current():
    for path, text in runpy.run_path(str(REPOSITORY / "scripts/update_reference.py"))["generated"]().items():
        assert path.read_text() == text, "Run: .venv/bin/python scripts/update_reference.py"


def _anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in _anchors(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\((docs/[\w-]+\.md)", (REPOSITORY / "README.md").read_text()))
    assert linked == {f"docs/{page.name}" for page in PAGES if page.parent.name == "docs"}


def _parse(words):
    """Parse as click would, converting no value and running nothing."""
    command, context = command_line, None
    while True:
        context = click.Context(command, context)
        _, rest, _ = command.make_parser(context).parse_args(list(words))
        if not (isinstance(command, click.Group) and rest):
            return rest
        command, words = command.get_command(context, rest[0]), rest[1:]
        assert command is not None, rest[0]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_in_the_manual_parses(page):
    for block in blocks(page):
        for line in re.findall(r"(?m)(?:^|\$ |&& |\| )rlbake ([^\n|&>]+)", block.code.replace("\\\n", " ")):
            assert _parse(shlex.split(line, comments=True)) == [], line


def test_the_overview_has_every_command_with_a_whole_summary_and_an_example_that_parses():
    assert set(overview.COMMANDS) == {module.name for module in pkgutil.iter_modules(commands.__path__)}
    shown = CliRunner().invoke(command_line, ["--help"], terminal_width=80).output
    for name, entry in overview.COMMANDS.items():
        assert re.search(rf"(?m)^  {name} +{re.escape(entry.summary)}$", shown)
        assert entry.example.startswith(name) and _parse(shlex.split(entry.example)) == []
        assert f"rlbake {entry.example}" in CliRunner().invoke(command_line, [name, "--help"]).output


def test_no_message_points_at_a_page_that_an_installed_rlbake_lacks():
    for path in REPOSITORY.glob("src/**/*.py"):
        # `rlbake catalogue` writes that page into the user's workspace.
        assert not re.findall(r"docs/(?!catalogue)[\w-]+\.md", path.read_text()), path


def test_a_command_that_is_wrong_does_not_parse():
    with pytest.raises(click.NoSuchOption):
        _parse(["cache", "prune", "--everything"])


@pytest.mark.parametrize("path", sorted(REPOSITORY.glob("variants/*.toml")), ids=lambda path: path.name)
def test_the_schema_accepts_every_shipped_variant(path):
    data = tomllib.loads(path.read_text())
    # Editors hand a TOML date to the schema as text.
    jsonschema.validate(data | ({"as-of": str(data["as-of"])} if "as-of" in data else {}), variant_schema())


@pytest.mark.parametrize(
    "text",
    [
        'requirement = ["torch"]',
        "python = 3.12",
        'cuda = "cu128"',
        '[sources.verl]\ngit = "https://git.example/verl"',
        '[[overrides]]\nrequirement = "numpy<2"',
    ],
)
def test_the_schema_refuses_what_rlbake_refuses(text):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(tomllib.loads(text), variant_schema())


def test_bash_completes_commands_options_and_the_workspaces_variants(tmp_path):
    (tmp_path / "variants").mkdir()
    (tmp_path / "variants/tidy.toml").touch()
    script = f"""
        PATH={shlex.quote(sys.prefix)}/bin:$PATH
        eval "$(rlbake completion bash)"
        offer() {{ COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMPREPLY=(); _rlbake_completion rlbake; echo "${{COMPREPLY[@]}}"; }}
        offer rlbake ado; offer rlbake env --witho; offer rlbake build ti
    """  # noqa: E501
    done = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["adopt", "--without", "tidy tiny"]
