"""Walks statements: decides the branches that can be decided, and joins the others."""

import ast
from collections.abc import Callable, Sequence
from typing import Any

from rlbake.check.python import definitions, tuples, unpacking
from rlbake.check.python.classes import Class
from rlbake.check.python.frame import Attempt, Caught, Observer, Outcome, Raised, raises_again
from rlbake.check.python.imports import Imports
from rlbake.check.python.modules import Module
from rlbake.check.python.outline import Definition
from rlbake.check.python.passing import parameters, vague
from rlbake.check.python.raising import raised_by
from rlbake.check.python.values import (
    GATE,
    NONE,
    UNKNOWN,
    Const,
    Either,
    Function,
    Instance,
    Items,
    Lazy,
    Narrowed,
    Scope,
    Table,
    Unit,
    Unknown,
    Value,
    dotted,
    either,
    force,
    is_gate,
    unknown_from,
)

Names = dict[str, Value]


class Walker(Imports):
    def __init__(self, scope: Scope, observer: Observer | None = None, unit: Unit | None = None) -> None:
        super().__init__(scope, observer, unit)
        self.returns: list[Value] = []
        self.returns_at_gate = False
        self.assigned: list[tuple[str, Value]] = []  # to attributes of `self`
        self.inner: list[tuple[Function, bool]] = []
        """Nested functions, and whether each is behind a gate."""

    def bind_module(self) -> None:
        self.bind_class(self.module.outline.statements)

    def bind_class(self, body: list[ast.stmt]) -> None:
        self.binding = True
        self.block(body)

    def enter(self, function: Function, names: Names, observer: Observer | None = None) -> "Walker":
        """A walker at the start of the function."""
        prefix, calls = f"{function.qualname}.<locals>.", (*self.scope.calls, function.node)
        scope = Scope(function.module, names, function.scope, prefix, None, function, calls)
        return Walker(scope, observer, self.unit)

    def walk_function(self) -> bool:
        function = self.scope.function
        assert function
        with self.module.parsing():
            falls_through = self.block(self.module.outline.body(function.node))
            for inner, gated in self.inner:
                walker = self.enter(inner, parameters(inner, definitions.ANY_ARGUMENTS), self.observer)
                walker.doubt, walker.gated, walker.attempts = 1, gated, []
                walker.walk_function()
            return falls_through
        self.returns.append(UNKNOWN)
        return False

    def run(self, function: Function, names: Names) -> Outcome:
        if definitions.is_opaque(function):
            return Outcome()
        walker = self.enter(function, names)
        walker.in_call = True
        try:
            ends = [NONE] * walker.walk_function()
        except Raised as raised:
            return Outcome(fault=raised.fault)
        return Outcome(either([*walker.returns, *ends], walker.returns_at_gate))

    def stores(self, method: Function, name: str) -> list[Value]:
        """What a method assigns to `self.name`."""
        key = (method.node, "stores")
        if key not in self.module.definitions:
            walker = self.enter(method, parameters(method, definitions.arguments_of(method)))
            self.module.definitions[key] = []
            walker.walk_function()
            self.module.definitions[key] = walker.assigned
        return [value for field, value in self.module.definitions[key] if field == name] or [UNKNOWN]

    def block(self, body: Sequence[ast.stmt]) -> bool:
        """Whether the walk can come out at the end of `body`."""
        for index, node in enumerate(body):
            rule = _RULES.get(type(node))
            if rule and rule(self, node) is False:
                if self.observer:
                    self._dead(body[index + 1 :])
                return False
        return True

    def _dead(self, body: Sequence[ast.stmt]) -> None:
        """Dead code is still walked for what it refers to, which may be dead for the same reason."""
        if body:
            before = self.scope.names, self.may_have_left, self.left_at_gate, self.attempts
            self.scope.names, self.attempts = dict(self.scope.names), []
            with self.assuming(None, GATE):
                self.block(body)
            self.scope.names, self.may_have_left, self.left_at_gate, self.attempts = before
            self.scope.shared = True

    def _branch(self, body: Sequence[ast.stmt], names: Names) -> Names | None:
        self.scope.names = dict(names)
        return self.scope.names if self.block(body) else None

    def _join(self, ends: list[Names | None], gate: bool) -> bool:
        live = [names for names in ends if names is not None]
        if len(live) > 1:
            joined = dict(live[0])
            for names in live[1:]:
                for name, value in names.items():
                    held = joined.setdefault(name, value)
                    if held is not value:
                        joined[name] = either([_widened(held), _widened(value)], gate)
                    elif isinstance(value, Narrowed):
                        joined[name] = value.original
            live = [joined]
        self.scope.names, self.scope.shared = live[0] if live else self.scope.names, True
        return bool(live)

    def _if(self, node: ast.If) -> bool:
        if dotted(node.test).split(".")[-1] in ("TYPE_CHECKING", "MYPY"):
            self._bind_for_typing(node.body)
            return self.block(node.orelse)
        as_script = isinstance(node.test, ast.Compare) and dotted(node.test.left) == "__name__"
        if as_script and (self.binding or self.program.stack.closed):
            return self.block(node.orelse)
        verdict = UNKNOWN if as_script else self.truth(node.test)
        if isinstance(verdict, Const):
            taken, other = (node.body, node.orelse) if verdict.value else (node.orelse, node.body)
            if self.observer:
                self._dead(other)
            elif self.binding and self.scope.parent is None and not verdict.origin:
                self.module.perhaps.update(definitions.bound_in(other))
            elif self.binding and self.scope.owner:
                self.scope.names = dict.fromkeys(definitions.bound_in(other), UNKNOWN) | self.scope.names
            with self.assuming(node.test, verdict, verdict.value):
                return self.block(taken)
        before = self.scope.names | self._narrowed(node.test)
        with self.assuming(None, verdict):
            ends = [self._branch(node.body, before), self._branch(node.orelse, before)]
        return self._join(ends, is_gate(verdict))

    def _narrowed(self, test: ast.expr) -> Names:
        """The local names that `test` passes to a function, as `isinstance` and its like are used."""
        calls = (node for node in ast.walk(test) if isinstance(node, ast.Call))
        names = [argument.id for call in calls for argument in call.args if isinstance(argument, ast.Name)]
        held = self.scope.names if self.scope.function else {}
        return {
            name: Narrowed(original=_widened(value))
            for name in names
            if isinstance(value := held.get(name), Lazy | Either | Items | Narrowed)
            or (isinstance(value, Instance) and not value.is_self)
        }

    def _bind_for_typing(self, body: list[ast.stmt]) -> None:
        if self.binding and self.scope.parent is None:
            walker = Walker(Scope(self.module, self.module.for_typing, self.scope))
            walker.binding = walker.for_typing = True
            for statement in body:
                walker.block([statement])
                self.module.for_typing.update(walker.scope.names)
        elif self.binding:
            self.block(body)

    def _try(self, node: ast.Try) -> bool:
        before = self.scope.names
        self.scope.names = dict(before)
        attempt = Attempt(node.handlers, self.doubt)
        outer, self.attempts = self.attempts, [*self.attempts, attempt]
        taken, completes = None, False
        try:
            completes = self.block(node.body)
        except Caught as caught:
            if caught.attempt is not attempt:
                raise
            taken = caught.handler
        finally:
            self.attempts = outer
        if taken:
            return self._handled(node, taken) and self.block(node.finalbody)
        # A handler of ImportError, or of any error around nothing but imports, is there for other versions.
        asks = definitions.only_imports(node.body)
        after_body = self.scope.names
        with self.assuming(None, GATE if attempt.undecided else Const(True)):
            ends = [self._branch(node.orelse, after_body) if completes else None]
        gate = attempt.undecided
        for handler in node.handlers:
            fallback = asks or definitions.catches_absence(handler)
            if fallback and not (attempt.undecided or handler in attempt.touched):
                if self.observer:
                    self._dead(handler.body)
                elif self.binding and self.scope.parent is None:
                    self.module.perhaps.update(definitions.bound_in(handler.body))
                continue
            left = self.left_at_gate
            with self.assuming(None, GATE if fallback or definitions.catches_misfit(handler) else UNKNOWN):
                caught_as = {handler.name: UNKNOWN} if handler.name else {}
                ends.append(self._branch(handler.body, after_body | before | caught_as))
            self.left_at_gate = left or (attempt.undecided and self.left_at_gate)
            gate = gate or (fallback and not raises_again(handler))
        return self._join(ends, gate) and self.block(node.finalbody)

    def _handled(self, node: ast.Try, handler: ast.ExceptHandler) -> bool:
        if self.observer:
            self._dead([*node.body, *node.orelse])
        elif self.binding and self.scope.parent is None:
            self.module.perhaps.update(definitions.bound_in([*node.body, *node.orelse]))
        if handler.name:
            self.scope.bind(handler.name, UNKNOWN)
        return self.block(handler.body)

    def _with(self, node: ast.With | ast.AsyncWith) -> bool:
        caught: list[ast.expr] = []
        for item in node.items:
            manager = self._consider(item.context_expr)
            if item.optional_vars:
                unpacking.check_yielded(self, item.optional_vars, item.context_expr, entered=True)
                self.assign(item.optional_vars, self.entered(manager) if type(node) is ast.With else UNKNOWN)
            if isinstance(call := item.context_expr, ast.Call) and dotted(call.func).endswith(
                ("suppress", "raises")
            ):
                caught += call.args
        if caught:
            return self._try(
                ast.Try(node.body, [ast.ExceptHandler(ast.Tuple(caught), None, [ast.Pass()])], [], [])
            )
        return self.block(node.body)

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While) -> bool:
        for name in definitions.changed_in(node) & self.scope.names.keys():
            held = self.scope.names[name]
            self.scope.bind(name, held if isinstance(held, Instance | Unknown) else vague(held))
        if isinstance(node, ast.While):
            source = unknown_from(self.truth(node.test))
        else:
            source = unknown_from(self._consider(node.iter))
            unpacking.check_yielded(self, node.target, node.iter)
            self.assign(node.target, source)
        before, flags, returned = self.scope.names, (self.may_have_left, self.left_at_gate), len(self.returns)
        with self.assuming(None, UNKNOWN):
            self._branch(node.body, before)
            inside = self.scope.names
            end = self._branch(node.orelse, before | inside)
        if len(self.returns) == returned:
            self.may_have_left, self.left_at_gate = flags
        return self._join([inside, end, before], False)

    def _match(self, node: ast.Match) -> bool:
        subject = unknown_from(force(self.evaluate(node.subject)))
        before = self.scope.names | self._narrowed(ast.Call(node.subject, [node.subject], []))
        ends: list[Names | None] = [before]
        for case in node.cases:
            captured = (getattr(part, "name", None) for part in ast.walk(case.pattern))
            with self.assuming(None, subject):
                ends.append(self._branch(case.body, before | dict.fromkeys(filter(None, captured), UNKNOWN)))
        return self._join(ends, subject.gate)

    def _consider(self, node: ast.expr) -> Value:
        """Evaluate `node` now if that can raise or change something that matters here, else when needed."""
        return self.evaluate(node) if self.eager or self.scope.function else self.later(node)

    def _expression(self, node: ast.Expr) -> None:
        self._consider(node.value)

    def _assign(self, node: ast.Assign | ast.AnnAssign) -> None:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        if node.value is None:
            if self.scope.owner or self.for_typing:
                self.assign(targets[0], UNKNOWN)
            return
        if isinstance(targets[0], ast.Tuple | ast.List):
            self.unpacked = node.value.value if isinstance(node.value, ast.Await) else node.value
        value = self._consider(node.value)
        if isinstance(node.value, ast.Name) and isinstance(value, Table | Items):
            self.forget(node.value.id)  # Two names for one container: a change through either is missed.
            value = self.scope.names.get(node.value.id, value)
        for target in targets:
            if self.observer and isinstance(target, ast.Tuple | ast.List):
                unpacking.check(self, target, node.value, value)
            self.assign(target, value)

    def assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self.scope.bind(target.id, value)
        elif isinstance(target, ast.Tuple | ast.List):
            stars = [index for index, part in enumerate(target.elts) if isinstance(part, ast.Starred)]
            for index, part in enumerate(target.elts):
                position = index - len(target.elts) if stars and index > stars[0] else index
                if isinstance(part, ast.Starred):
                    self.assign(part.value, UNKNOWN)
                else:
                    self.assign(part, tuples.part(value, position))
        elif isinstance(target, ast.Attribute):
            self._assign_attribute(target, value)
        elif isinstance(target, ast.Subscript):
            base, key = self._consider(target.value), self._consider(target.slice)
            if isinstance(target.value, ast.Name) and target.value.id in self.scope.names:
                if isinstance(base, Table) and isinstance(key, Const):
                    self.scope.bind(target.value.id, Table(base.entries | {key.value: value}, base.complete))
                else:
                    self.forget(target.value.id)

    def _assign_attribute(self, target: ast.Attribute, value: Value) -> None:
        base = self._consider(target.value)
        if isinstance(base, Instance) and base.is_self:
            self.assigned.append((target.attr, either([value, GATE]) if self.muted else value))
        onto = force(base) if self.observer else None
        if self.observer and isinstance(onto, Class | Module) and isinstance(given := force(value), Function):
            self.observer.graft(self, onto, target.attr, given)

    def _augment(self, node: ast.AugAssign) -> None:
        parts = [self._consider(node.value), self._consider(node.target)]
        if isinstance(node.target, ast.Name):
            self.scope.bind(node.target.id, Lazy(lambda: unknown_from(*map(force, parts))))

    def _delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Subscript) and isinstance(target.value, ast.Name):
                self.forget(target.value.id)

    def _nonlocal(self, node: ast.Nonlocal | ast.Global) -> None:
        for name in node.names:
            self.scope.bind(name, UNKNOWN)

    def _leave(self, node: ast.Return | ast.Break | ast.Continue) -> bool:
        if isinstance(node, ast.Return):
            self.returns.append(self.evaluate(node.value) if node.value else NONE)
            self.returns_at_gate = self.returns_at_gate or self.gated
        self.may_have_left = self.may_have_left or bool(self.doubt)
        self.left_at_gate = self.left_at_gate or self.gated
        return False

    def _raise(self, node: ast.Raise) -> bool:
        if self.observer or self.attempts or self.certain:
            self.fail(raised_by(self, node.exc, self.decided), node)
        return self.scope.function is None and not self.doubt

    def _assert(self, node: ast.Assert) -> bool:
        if self.eager or self.scope.function:
            verdict = self.truth(node.test)
            if isinstance(verdict, Const) and not verdict.value and verdict.origin:
                error = ast.Call(
                    ast.Name("AssertionError"), [node.msg] if node.msg else [], [], lineno=node.lineno
                )
                self.fail(raised_by(self, error, [(node.test, verdict)]), node)
                return self.scope.function is None
            for name in self._narrowed(node.test):
                self.scope.bind(name, UNKNOWN)
        return True

    def _define(self, node: Definition | ast.ClassDef) -> None:
        definitions.define(self, node)


def _widened(value: Value) -> Value:
    return value.original if isinstance(value, Narrowed) else value


_RULES: dict[type[ast.stmt], Callable[[Walker, Any], bool | None]] = {
    ast.Expr: Walker._expression,
    ast.If: Walker._if,
    ast.Match: Walker._match,
    ast.AugAssign: Walker._augment,
    ast.Delete: Walker._delete,
    ast.Nonlocal: Walker._nonlocal,
    ast.Raise: Walker._raise,
    ast.Assert: Walker._assert,
    ast.Import: Walker.import_statement,
    ast.ImportFrom: Walker.import_from,
    **dict.fromkeys((ast.Assign, ast.AnnAssign), Walker._assign),
    **dict.fromkeys((ast.Try, ast.TryStar), Walker._try),
    **dict.fromkeys((ast.With, ast.AsyncWith), Walker._with),
    **dict.fromkeys((ast.For, ast.AsyncFor, ast.While), Walker._loop),
    **dict.fromkeys((ast.Return, ast.Break, ast.Continue), Walker._leave),
    **dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef), Walker._define),
}
