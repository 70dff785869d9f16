"""Describes the interface that programs rely on: commands, options, nox sessions and JSON fields.

To record a release, run this file with that release's Python, in its checkout:
    python interface.py REGISTRY > tests/released/interface.json
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from rlbake.cli import rlbake

# In order, in one workspace. Each with the exit code that it must give.
SCRIPT = [
    (0, "init . --name mine --extends tiny"),
    (0, "list"),
    (0, "lock mine"),
    (0, "lock --check"),
    (0, "render"),
    (0, "render --check"),
    (0, "matrix"),
    (0, "check mine"),
    (1, "check --pin transformers==4.52.0 --pin tokenizers==0.19.1"),
    (0, "build tiny --no-check"),
    (0, "context tiny context"),
    (0, "env tiny venv"),
    (0, "smoke tiny"),
    (0, "run tiny --dry-run -- true"),
    (0, "publish tiny --registry {registry}"),
    (0, "pull tiny --registry {registry} --dry-run"),
    (0, "verify tiny --registry {registry}"),
    (0, "deploy tiny --to apptainer --registry {registry} -- true"),
    (0, "diff tiny tiny --no-check"),
    (0, "catalogue"),
    (0, "cache"),
    (0, "cache prune --dry-run"),
    (0, "cache export tiny export.tar"),
    (0, "cache import export.tar"),
    (1, "doctor paste.txt"),
    (0, "adopt requirements.txt --name adopted"),
    (2, "build no-such-variant"),
]
FILES = {"paste.txt": "transformers 4.52.0, Qwen3-VL\n", "requirements.txt": "six==1.17.0\n"}
# The keys of these objects are data, such as package names.
KEYED_BY_DATA = ("packages", "versions", "env", "labels", "evidence", "moved")


def options(command=rlbake, path="rlbake"):
    """Each way to call each command, such as "rlbake build --builder=direct"."""
    yield path
    for parameter in command.params:
        if isinstance(parameter, click.Argument):
            continue
        for spelling in (*parameter.opts, *parameter.secondary_opts):
            yield f"{path} {spelling}" if parameter.is_flag else f"{path} {spelling}="
            yield from (f"{path} {spelling}={choice}" for choice in getattr(parameter.type, "choices", ()))
            if parameter.multiple:
                yield f"{path} {spelling} repeated"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from options(command.get_command(context, name), f"{path} {name}")


def sessions(checkout):
    listed = subprocess.check_output([sys.executable, "-m", "nox", "--list", "--json"], cwd=checkout)
    return [session["session"] for session in json.loads(listed)]


def fields(value, path=""):
    """Each field with its type, such as ".variants[].name: str". A null fits any type."""
    if value is None:
        yield path
        return
    yield from (path, f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}")
    if isinstance(value, list):
        for item in value:
            yield from fields(item, f"{path}[]")
    elif isinstance(value, dict) and not path.endswith(KEYED_BY_DATA):
        for key, item in value.items():
            yield from fields(item, f"{path}.{key}")


def json_fields(workspace, registry):
    for name, text in FILES.items():
        (workspace / name).write_text(text)
    found = {}
    for status, line in SCRIPT:
        command = [sys.executable, "-m", "rlbake", "--json", *line.format(registry=registry).split()]
        done = subprocess.run(command, cwd=workspace, input="", capture_output=True, text=True)
        assert done.returncode == status, f"{line}: {done.returncode}\n{done.stderr}{done.stdout}"
        found[line] = sorted(set(fields(json.loads(done.stdout))))
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        described = {
            "options": sorted(set(options())),
            "sessions": sorted(sessions(Path.cwd())),
            "json": json_fields(Path(folder), sys.argv[1]),
        }
    print(json.dumps(described, indent=1))
