"""Uses of a returned tuple that no longer fit it: unpacking, indexing, and testing it as a flag."""

import ast
import dataclasses
import re

from rlbake.check.python.faults import Fault
from rlbake.check.python.modules import Module
from rlbake.check.python.values import (
    Awaitable,
    Const,
    Either,
    Function,
    Items,
    Lazy,
    Place,
    Value,
    dotted,
    either,
    force,
    options,
    unknown_from,
    without_none,
)


def received(value: Value, function: Function, call: Place) -> Value:
    """What `function` returned, marked as having come from another package at `call`."""
    value = force(value)
    if isinstance(value, Items) and value.written and value.written.module.owner is not call.module.owner:
        return dataclasses.replace(value, returned_by=function, received=call)
    if isinstance(value, Either):
        return Either(tuple(received(option, function, call) for option in value.options), value.gate)
    if isinstance(value, Awaitable):
        return Awaitable(received(value.result, function, call))
    return value


def _returned(user: Module, value: Value) -> list[Items]:
    """The tuples that `value` may be, if it is certainly one that another package returned."""
    possible = options(without_none(value))
    found = [
        option
        for option in possible
        if isinstance(option, Items)
        and option.returned_by
        and option.returned_by.module.owner is not user.owner
    ]
    return found if len(found) == len(possible) else []


def _fault(found: list[Items], exception: str, text: str, use: str, symptom: str = "") -> Fault:
    function = found[0].returned_by
    assert function
    lengths = " or ".join(map(str, sorted({len(option.items) for option in found})))
    message = f"{function.qualname} of {function.module.owner} returns {lengths} values, and {use}"
    package = function.module.package
    return Fault(
        "return-arity", exception, text, package, function.symbol, message, found[0].written, symptom
    )


def unpack_fault(user: Module, value: Value, targets: list[ast.expr]) -> Fault | None:
    starred = any(isinstance(target, ast.Starred) for target in targets)
    wanted = len(targets) - starred
    found = _returned(user, value)
    lengths = [len(option.items) for option in found]
    if not found or any(length == wanted or (starred and length > wanted) for length in lengths):
        return None
    expected = f"at least {wanted}" if starred else str(wanted)
    use = f"{expected} are unpacked"
    if lengths[0] > wanted:
        text = f"too many values to unpack (expected {wanted})"
        return _fault(found, "ValueError", text, use, re.escape(text[:-1]) + r"\b")
    return _fault(
        found, "ValueError", f"not enough values to unpack (expected {expected}, got {lengths[0]})", use
    )


def index_fault(user: Module, value: Value, index: Value) -> Fault | None:
    if not (isinstance(index, Const) and type(index.value) is int and index.value > 0):
        return None
    found = _returned(user, value)
    if not found or any(option.kind is not tuple or len(option.items) > index.value for option in found):
        return None
    return _fault(found, "IndexError", "tuple index out of range", f"the one at index {index.value} is read")


def truth_fault(user: Module, value: Value, node: ast.expr) -> Fault | None:
    """A tuple is always true, so a flag that became `(flag, detail)` takes the wrong branch in silence."""
    if not isinstance(value, (Items, Either)):
        return None
    found = _returned(user, value)
    if len(found) < len(options(value)) or any(o.kind is not tuple or len(o.items) < 2 for o in found):
        return None
    name = re.escape(dotted(node))
    if name and re.search(rf"\b{name}\[|= *{name}$|(?:\*| in |len\(){name}\b", user.text, re.M):
        return None  # It is taken apart as well, so the test is only a precaution.
    fault = _fault(found, "", "", f"{user.path}:{node.lineno} tests them as a flag, which is always true")
    return dataclasses.replace(fault, here=found[0].received)


def part(value: Value, index: int) -> Value:
    """What unpacking gives at `index`."""

    def item(option: Value) -> Value:
        if isinstance(option, Items) and -len(option.items) <= index < len(option.items):
            return option.items[index]
        return unknown_from(option)

    def chosen() -> Value:
        whole = without_none(value)
        return either(map(item, options(whole)), isinstance(whole, Either) and whole.gate)

    return Lazy(chosen)
