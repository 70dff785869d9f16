"""What rlbake knows of a trainer is data. Only a trainer's own plug-in may name it in Python."""

import ast
import re

from support.cli import REPOSITORY

from rlbake.workspace import shipped_trainers

SOURCE = REPOSITORY / "src/rlbake"
NAMES = {name for each in shipped_trainers() for name in (each.name, each.top_module) if name}
NAMED = re.compile(rf"(?<![a-z])({'|'.join(map(re.escape, NAMES))})(?![a-z])", re.IGNORECASE)


def mentions(source: str) -> list[str]:
    """The names in code and in strings. Comments and docstrings may give examples."""
    if not NAMED.search(source):
        return []
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return [line.strip() for line in ast.unparse(tree).splitlines() if NAMED.search(line)]


def test_a_name_is_found_in_code_and_strings_only():
    source = '"""verl"""\nimport trl.x\nVERL_KEY = 1  # rLLM\nhint = "Use EasyR1"\noverlap = "ctrl"\n'
    assert mentions(source) == ["import trl.x", "VERL_KEY = 1", "hint = 'Use EasyR1'"]


def test_no_trainer_is_named_in_python_outside_its_own_plug_in():
    files = (path for path in SOURCE.rglob("*.py") if not NAMED.search(path.name))
    found = {str(path.relative_to(SOURCE)): mentions(path.read_text()) for path in files}
    assert {name: lines for name, lines in found.items() if lines} == {}
