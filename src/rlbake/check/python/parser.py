"""Turns source text into a syntax tree, by the grammar of the Python that will run it."""

import ast
import functools
import marshal
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Runs in the stack's Python. Trees differ between versions, so they travel as plain dicts and lists.
_HELPER = """
import ast, marshal, sys

def plain(node):
    if isinstance(node, ast.AST):
        return {"": type(node).__name__, **{name: plain(value) for name, value in vars(node).items()}}
    return [plain(item) for item in node] if isinstance(node, list) else node

try:
    answer = plain(ast.parse(sys.stdin.buffer.read().decode()).body)
except SyntaxError as error:
    answer = error.msg, error.lineno
sys.stdout.buffer.write(marshal.dumps(answer, 2))
"""


@functools.cache
def node_class(name: str) -> Any:
    """The class of a node, which the Python that runs rlbake may be too old to have."""
    return getattr(ast, name, None) or type(name, (ast.stmt if name == "TypeAlias" else ast.expr,), {})


def _tree(plain: Any) -> Any:
    if isinstance(plain, list):
        return [_tree(item) for item in plain]
    if not isinstance(plain, dict):
        return plain
    kind = node_class(plain.pop(""))
    node = kind.__new__(kind)
    vars(node).update({name: _tree(value) for name, value in plain.items()})
    return node


@dataclass(frozen=True)
class Parser:
    minor: int
    interpreter: Callable[[], Path | None]
    """Gives the stack's own Python. It is asked only for text that is too new for this process's parser."""

    def parse_here(self, text: str) -> list[ast.stmt]:
        """Raises SyntaxError, also for valid syntax that is newer than the Python that runs rlbake."""
        try:
            return ast.parse(text, feature_version=min(self.minor, sys.version_info.minor)).body
        except (ValueError, RecursionError, MemoryError) as error:
            raise SyntaxError(str(error)) from None

    def parse(self, text: str) -> list[ast.stmt]:
        """Raises SyntaxError."""
        try:
            return self.parse_here(text)
        except SyntaxError as error:
            if self.minor <= sys.version_info.minor:
                raise
            if (python := self.interpreter()) is None:
                error.msg += f", for Python 3.{sys.version_info.minor}; no Python 3.{self.minor} is available"
                raise
            command = [str(python), "-IS", "-Wignore", "-c", _HELPER]
            done = subprocess.run(command, input=text.encode(), capture_output=True, env={})
            if done.returncode:
                raise
        answer = marshal.loads(done.stdout)
        if isinstance(answer, tuple):
            raise SyntaxError(answer[0], (None, answer[1], None, None))
        statements: list[ast.stmt] = _tree(answer)
        return statements
