"""The globals that a module hands to code which may add attributes to them."""

import ast
from collections.abc import Iterator, Sequence

from rlbake.check.python.outline import nodes_in, own_nodes


def passed_on_import(statements: Sequence[ast.stmt]) -> Iterator[str]:
    """In a call at the top level whose result is not used."""
    for node in statements:
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            parts = nodes_in(node.value)
            read = {id(part.value) for part in parts if isinstance(part, ast.Attribute)}
            read |= {id(part.func) for part in parts if isinstance(part, ast.Call)}
            yield from (part.id for part in parts if isinstance(part, ast.Name) and id(part) not in read)


def given_computed_names(body: Sequence[ast.stmt], hidden: frozenset[str] = frozenset()) -> Iterator[str]:
    """By `setattr`. `hidden` are the variables of the functions around `body`."""
    for node in own_nodes(body):
        match node:
            case ast.Call(ast.Name("setattr"), [ast.Name(subject), name, _]):
                if not isinstance(name, ast.Constant) and subject not in hidden:
                    yield subject
            case ast.ClassDef():
                yield from given_computed_names(node.body, hidden)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                stored = (n for n in own_nodes(node.body) if isinstance(n, ast.Name))
                own = {n.id for n in stored if isinstance(n.ctx, ast.Store)}
                own |= {n.arg for n in nodes_in(node.args) if isinstance(n, ast.arg)}
                yield from given_computed_names(node.body, hidden | own)
