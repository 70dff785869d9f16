"""Writes docs/commands.md and variants/schema.json from the code. Run it with .venv/bin/python."""

import inspect
import json
from collections.abc import Iterator
from pathlib import Path

import click

from rlbake.base.files import write_text
from rlbake.cli import overview, rlbake
from rlbake.model.schema import variant_schema

ROOT = Path(__file__).resolve().parents[1]
SHARED_OPTIONS = ("-C", "--json", "--help")
INTRODUCTION = """\
# Commands

<!-- Written by scripts/update_reference.py from the commands' own help. Edit that, not this. -->

Every command takes these, before or after its name:

| option | meaning |
|---|---|
| `-C DIR` | The workspace (default: the current directory). Its files come before the shipped ones. |
| `--json` | Print the result alone on stdout, as JSON. Progress goes to stderr. |

| exit code | meaning |
|---|---|
| 0 | Success. |
| 1 | The answer is no: nothing resolves, a file is out of date, or a check or smoke job did not pass. |
| 2 | Bad input. |
| 3 | A problem with the machine: container engine, network, disk or GPU. |
| 130 | Interrupted. |

| variable | meaning |
|---|---|
| `RLBAKE_CACHE` | The cache (default: `~/.cache/rlbake`). |
| `RLBAKE_TRACEBACK=1` | Show a Python traceback with an error. |

[Mirrors and offline use](mirrors.md) has the network's settings.
"""


def commands(group: click.Group, context: click.Context) -> Iterator[click.Context]:
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if not command.hidden:
            yield (child := click.Context(command, context, info_name=name))
            if isinstance(command, click.Group):
                yield from commands(command, child)


def cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def section(context: click.Context) -> Iterator[str]:
    command = context.command
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    yield from (f"## {context.command_path.removeprefix('rlbake ')}", "", "```text", usage, "```", "")
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        verbatim = paragraph.startswith("\b\n")
        yield from (f"```text{paragraph[1:]}\n```" if verbatim else paragraph, "")
    if context.info_name in overview.COMMANDS and context.parent.parent is None:
        yield from (f"Example: `rlbake {overview.COMMANDS[context.info_name].example}`", "")
    options = [p for p in command.params if isinstance(p, click.Option) and p.opts[0] not in SHARED_OPTIONS]
    if rows := list(filter(None, (option.get_help_record(context) for option in options))):
        yield from ("| option | meaning |", "|---|---|")
        yield from (f"| `{cell(spelling)}` | {cell(meaning)} |" for spelling, meaning in rows)
        yield ""


def command_reference() -> str:
    every = list(commands(rlbake, click.Context(rlbake, info_name="rlbake")))
    lines = [INTRODUCTION, "| command | what it does |", "|---|---|"]
    for context in every:
        name = context.command_path.removeprefix("rlbake ")
        lines.append(
            f"| [`{name}`](#{name.replace(' ', '-')}) | {cell(context.command.get_short_help_str(200))} |"
        )
    return "\n".join([*lines, "", *(line for context in every for line in section(context))])


def generated() -> dict[Path, str]:
    return {
        ROOT / "docs/commands.md": command_reference(),
        ROOT / "variants/schema.json": json.dumps(variant_schema(), indent=2) + "\n",
    }


if __name__ == "__main__":
    for path, text in generated().items():
        print(f"{path.relative_to(ROOT)}: {'written' if write_text(path, text) else 'unchanged'}")
