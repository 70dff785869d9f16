"""Functions that import, call or replace what they are given."""

import ast
import re

from rlbake.check.python import calls, imports, statements
from rlbake.check.python.classes import Class
from rlbake.check.python.frame import Frame
from rlbake.check.python.modules import Module
from rlbake.check.python.parameters import parameters
from rlbake.check.python.signatures import Arguments
from rlbake.check.python.values import UNKNOWN, Awaitable, Const, Function, Instance, Lazy, Value, force

_BRANCHES = re.compile(r"(?m)^ *(?:if|try|for|while|match)\b| else ")


def follow(frame: Frame, name: str, arguments: Arguments, node: ast.Call) -> Value | None:
    """The result of the call. None if `name` is not such a function."""
    given, keywords = arguments.positional, arguments.keywords
    if not given:
        return None
    if name == "importlib.import_module":
        return _imported(frame, _text(given[0]), [*given[1:], keywords.get("package", UNKNOWN)][0], node)
    if name == "builtins.__import__" and len(given) == 1 and not keywords:
        _imported(frame, _text(given[0]), UNKNOWN, node)
        return UNKNOWN
    if name == "asyncio.run":
        return Lazy(lambda: found.result if isinstance(found := force(given[0]), Awaitable) else UNKNOWN)
    if name == "asyncio.to_thread":
        rest = Arguments(given[1:], keywords, arguments.more_positional, arguments.more_keywords)
        return Awaitable(calls.call_value(frame, force(given[0]), rest, node))
    if frame.observer is None:
        return None
    if name == "functools.partial":
        frame.put_off = node
        calls.call_value(frame, force(given[0]), Arguments(given[1:], keywords, True, True), node)
    elif name == "dataclasses.replace" and isinstance(subject := force(given[0]), Instance) and subject.exact:
        calls.call_value(frame, subject.of, Arguments((), keywords, False, True), node)
    elif name == "builtins.setattr" and len(given) == 3:
        onto, function = force(given[0]), force(given[2])
        if isinstance(onto, (Class, Module)) and isinstance(function, Function) and _text(given[1]):
            frame.observer.patch(frame, onto, _text(given[1]), function)
    return None


def follow_patcher(frame: Frame, helper: Function, arguments: Arguments) -> None:
    """A package's own helper that assigns a function to a class or a module, both of which it is given."""
    if len(arguments.positional) < 3 or frame.muted or helper.node in frame.scope.calls:
        return
    if helper.decorated is None and "setattr(" in helper.text and not _BRANCHES.search(helper.text):
        given = list(map(force, arguments.positional))
        if {Class, Module} & set(map(type, given)) and Function in map(type, given):
            inside = frame.enter(helper, parameters(helper, arguments), frame.observer)
            inside.doubt, inside.attempts = frame.doubt, frame.attempts
            statements.walk_function(inside)


def _text(value: Value) -> str:
    value = force(value)
    return value.value if isinstance(value, Const) and isinstance(value.value, str) else ""


def _imported(frame: Frame, name: str, package: Value, node: ast.Call) -> Value:
    if name.startswith(".") and not name.startswith("..") and _text(package):
        name = _text(package) + name
    return imports.import_module(frame, name, node) if name[:1].isalpha() else UNKNOWN
