"""`def` and `class` statements, and what can be told of a block without walking it."""

import ast
import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence

from rlbake.check.python import calls, expressions, model_fields, spelling
from rlbake.check.python.classes import Class
from rlbake.check.python.frame import Frame
from rlbake.check.python.outline import Definition, nodes_in
from rlbake.check.python.signatures import Arguments
from rlbake.check.python.values import UNKNOWN, Foreign, Function, Instance, Lazy, Scope, Value, dotted

ANY_ARGUMENTS = Arguments(more_positional=True, more_keywords=True)
_STYLES = {"staticmethod": "staticmethod", "classmethod": "classmethod"} | dict.fromkeys(
    ("property", "cached_property", "setter", "getter", "deleter"), "property"
)
# These change neither the arguments that a function takes nor what it returns.
_TRANSPARENT = {
    *("abstractmethod", "override", "final", "lru_cache", "cache", "wraps", "no_type_check"),
    *("no_grad", "inference_mode", "enable_grad", "contextmanager", "asynccontextmanager"),
}
_KNOWN = {*_STYLES, *_TRANSPARENT, "overload"}
# A package's own definition of one of these is a copy for older Pythons.
_OFTEN_COPIED = {"cached_property", "contextmanager", "asynccontextmanager"}
_ABSENCE = {"ImportError", "ModuleNotFoundError", "PackageNotFoundError"}
_MISFIT = {"TypeError", "AttributeError", "ValueError", "Exception", "BaseException"}
_TESTS_OF_DATA = {
    f"builtins.{name}"
    for name in ("issubclass", "isinstance", "int", "float", "len", "hash", "iter", "list", "tuple")
}
_LONGEST_FOLLOWED = 40_000


def define(frame: Frame, node: Definition | ast.ClassDef) -> None:
    scope, module = frame.scope, frame.module
    if frame.observer:
        for expression in _evaluated_at_definition(node, module.postpones_annotations):
            # A bare name cannot be at fault, and working out its value may take another module's parse.
            if frame.observer.word or not isinstance(expression, (ast.Name, ast.Constant)):
                expressions.evaluate(frame, expression)
    value: Function | Class
    if isinstance(node, ast.ClassDef):
        # A module's classes are made once, by the walk that binds its names.
        value = Class(node, scope) if scope.function else module.classes.setdefault(node, Class(node, scope))
    else:
        if "overload" in (names := decorator_names(scope, node) if node.decorator_list else []):
            scope.bind(node.name, UNKNOWN)
            return
        value = _function(frame, node, names)
        if scope.function and "nonlocal " in value.text:
            for name in re.findall(r"\w+", " ".join(re.findall(r"nonlocal (.*)", value.text))):
                scope.bind(name, UNKNOWN)
    scope.bind(node.name, value)
    if frame.observer is None:
        return
    if scope.function is None:
        if isinstance(value, Class) and not frame.muted and (fault := model_fields.refused(value)):
            frame.fail(fault, node)
        frame.observer.define(frame, value)
    elif isinstance(value, Function):
        frame.inner.append((value, frame.muted))
    else:
        frame.inner += [(method, frame.muted) for method in value.methods]
        if not (frame.muted or frame.attempts):
            frame.observer.subclass(value)


def annotate(frame: Frame, annotation: ast.expr) -> None:
    """Outside functions, Python evaluates a variable's annotation."""
    if not (frame.module.postpones_annotations or isinstance(annotation, (ast.Name, ast.Constant))):
        expressions.evaluate(frame, annotation)


def decorator_names(scope: Scope, node: Definition) -> list[str]:
    """Of each decorator that is known by its name. Any other has an empty one, and its code is followed."""
    return [_known_as(scope, decorator) for decorator in node.decorator_list]


def _known_as(scope: Scope, decorator: ast.expr) -> str:
    if scope.function and isinstance(scope.names.get(dotted(decorator)), Function):
        return ""
    module = scope.module
    name = spelling.name_of(module, decorator)
    is_known = name in _OFTEN_COPIED or (name in _KNOWN and not spelling.is_home_made(module, decorator))
    return name if is_known else ""


def _function(frame: Frame, node: Definition, names: list[str]) -> Function:
    function = Function(
        node, frame.scope, None, next((_STYLES[n] for n in names if n in _STYLES), "function")
    )
    decorators = [
        expressions.later(frame, decorator)
        for name, decorator in zip(names, node.decorator_list, strict=True)
        if not name
    ]
    if not decorators:
        return function
    scope = frame.scope

    def decorated() -> Value:
        value: Value = function
        for decorator in reversed(decorators):
            value = calls.decorate(Frame(scope), decorator, value)
        return value

    return dataclasses.replace(function, decorated=Lazy(decorated))


def _evaluated_at_definition(node: Definition | ast.ClassDef, postponed: bool) -> Iterator[ast.expr]:
    yield from node.decorator_list
    if isinstance(node, ast.ClassDef):
        yield from (*node.bases, *(keyword.value for keyword in node.keywords))
        return
    given = node.args
    yield from filter(None, (*given.defaults, *given.kw_defaults))
    if not postponed:
        parameters = (*given.posonlyargs, *given.args, *given.kwonlyargs)
        yield from filter(None, (node.returns, *(parameter.annotation for parameter in parameters)))


def arguments_of(function: Function, of: Class | None = None, exact: bool = False) -> Arguments:
    """Any arguments, after `self` if it is a method."""
    cls = of or function.scope.owner
    styles = set(decorator_names(function.scope, function.node))
    on_class = function.node.name in ("__new__", "__init_subclass__", "__class_getitem__")
    if cls is None or on_class or styles & {"staticmethod", "classmethod"}:
        return ANY_ARGUMENTS
    return ANY_ARGUMENTS.after(Instance(cls, exact, is_self=True))


def is_opaque(function: Function) -> bool:
    """Whether its body says nothing of what a call returns: a generator, or a placeholder for subclasses."""
    text = function.text
    abstract = "abstractmethod" in decorator_names(function.scope, function.node)
    yields = "yield" in text and re.search(r"(?m)^ *(?:[\w, ]+= *\(?)?yield\b", text)
    return bool(abstract or yields or len(text) > _LONGEST_FOLLOWED)


def bound_in(body: Sequence[ast.AST]) -> Iterator[str]:
    for node in nodes_in(*body):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, (Definition, ast.ClassDef)):
            yield node.name


def changed_in(loop: ast.stmt) -> set[str]:
    """The names that a loop may rebind, or whose containers it may change."""
    names = set()
    for node in nodes_in(loop):
        kind = type(node)
        if kind is ast.Name and type(node.ctx) is not ast.Load:
            names.add(node.id)
        elif (kind is ast.Subscript and type(node.ctx) is not ast.Load) or (
            kind is ast.Attribute and node.attr in ("append", "extend", "add", "update", "pop")
        ):
            names.add(dotted(node.value))
    return names


def looks_up_each(loop: ast.For | ast.AsyncFor) -> bool:
    """Whether every turn is taken, and may ask for an attribute or a module under a name that it computes."""
    nodes = nodes_in(*loop.body)
    called = {dotted(node.func).rpartition(".")[2] for node in nodes if type(node) is ast.Call}
    leaves = not {ast.Break, ast.Return}.isdisjoint(map(type, nodes))
    return not (leaves or called.isdisjoint(("getattr", "import_module")))


def passed_in(test: ast.expr) -> list[str]:
    """The names that are arguments of its calls."""
    made = (node for node in nodes_in(test) if type(node) is ast.Call)
    return [argument.id for call in made for argument in call.args if type(argument) is ast.Name]


def only_imports(body: Sequence[ast.stmt]) -> bool:
    return any(isinstance(node, (ast.Import, ast.ImportFrom)) for node in body) and not any(
        isinstance(node, ast.Call) for node in nodes_in(*body)
    )


def only_tries_data(body: Sequence[ast.stmt], scope: Scope) -> bool:
    """What `int` or `issubclass` raises for a function's argument tells of the data, and not of a release."""
    nodes = nodes_in(*body)
    asked = [node for node in nodes if type(node) is ast.Call]
    looks_further = not {ast.Attribute, ast.Import, ast.ImportFrom}.isdisjoint(map(type, nodes))
    if looks_further or not (asked and scope.function):
        return False
    given = {parameter.arg for parameter in scope.function.node.args.args}
    subjects = (node.args[0] if node.args else node for node in asked)
    if not all(dotted(each.value if isinstance(each, ast.Subscript) else each) in given for each in subjects):
        return False
    callees = (expressions.evaluate(Frame(scope), node.func) for node in asked)
    return all(isinstance(callee, Foreign) and callee.name in _TESTS_OF_DATA for callee in callees)


def catches_absence(caught: Iterable[str]) -> bool:
    return not _ABSENCE.isdisjoint(caught)


def catches_misfit(caught: Iterable[str]) -> bool:
    """Whether a handler of these may hold the other spelling of what its `try` block does."""
    return not _MISFIT.isdisjoint(caught)
