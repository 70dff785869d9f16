"""Reads which directories a file adds to `sys.path`."""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

_ADDERS = {"sys.path.append", "sys.path.insert", "sys.path.extend", "site.addsitedir"}
_MAY_ADD = re.compile(rb"sys\.path|addsitedir|from sys import|import sys as")
_MOST_CHOICES = 12
_Values = Mapping[str, Sequence[ast.expr]]


def added_by(source: bytes) -> Iterator[str]:
    """Each as `a/b/`. Only the names that the file spells out count: not where the path starts, nor `..`."""
    if not _MAY_ADD.search(source):
        return
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return
    values: dict[str, list[ast.expr]] = defaultdict(list)
    added, nodes = [], list(ast.walk(tree))
    imported = {
        alias.asname or alias.name: f"{node.module}.{alias.name}"
        if isinstance(node, ast.ImportFrom)
        else alias.name
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }

    def meaning(node: ast.expr) -> str:
        first, dot, rest = ast.unparse(node).partition("[")[0].partition(".")
        return imported.get(first, first) + dot + rest

    for node in nodes:
        if isinstance(node, ast.Call) and node.args and meaning(node.func) in _ADDERS:
            added.append(node.args[-1])
        elif isinstance(node, ast.For):
            values[ast.unparse(node.target)].append(node.iter)
        elif isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign) and node.value:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            (added if meaning(target) == "sys.path" else values[ast.unparse(target)]).append(node.value)
    for node in added:
        for spelt in _spellings(node, values):
            parts: list[str] = []
            for part in re.findall(r"\.\.|\w[\w.-]*", spelt):
                parts = parts[:-1] if part == ".." else [*parts, part]
            yield "".join(f"{part}/" for part in parts)


def _spellings(node: ast.AST, values: _Values, steps: int = 4) -> list[str]:
    """The strings in an expression, joined as a path, for each value that its variables may have."""
    if isinstance(node, ast.Constant):
        return [node.value if isinstance(node.value, str) else ""]
    if isinstance(node, ast.List | ast.Tuple) and node.elts:
        return [spelt for each in node.elts for spelt in _spellings(each, values, steps)]
    if steps and isinstance(node, ast.Name | ast.Attribute) and (held := values.get(ast.unparse(node))):
        return [spelt for each in held[:_MOST_CHOICES] for spelt in _spellings(each, values, steps - 1)]
    joined = [""]
    for child in ast.iter_child_nodes(node):
        ends = dict.fromkeys(_spellings(child, values, steps))
        joined = [f"{start}/{end}" for end in ends for start in joined][:_MOST_CHOICES]
    return joined
