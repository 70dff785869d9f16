"""Evaluates expressions."""

import ast
import builtins
import operator
from collections.abc import Callable, Sequence
from typing import Any

from rlbake.check.python import intrinsics, operators, tuples
from rlbake.check.python.attributes import Alias, attribute, settled, unpatched
from rlbake.check.python.classes import Class
from rlbake.check.python.faults import Fault
from rlbake.check.python.frame import Frame
from rlbake.check.python.modules import Module
from rlbake.check.python.replacing import is_read_first
from rlbake.check.python.values import (
    UNKNOWN,
    Awaitable,
    Bound,
    Const,
    Either,
    Foreign,
    Function,
    Items,
    Lazy,
    Scope,
    Table,
    Unit,
    Value,
    dotted,
    either,
    force,
    is_gate,
    origins,
    unknown_from,
)

METHOD = "."
"""The module of a unit that stands for every method of one name."""
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {ast.Add: operator.add, ast.USub: operator.neg}
_LONGEST_LOOP = 8


class Expressions(Frame):
    def evaluate(self, node: ast.expr) -> Value:
        rule = _RULES.get(type(node))
        return rule(self, node) if rule else self._anything(node)

    def call_expression(self, node: ast.Call) -> Value:
        raise NotImplementedError

    def assign(self, target: ast.expr, value: Value) -> None:
        raise NotImplementedError

    def later(self, node: ast.expr) -> Value:
        """`node`, evaluated only if its value is ever needed."""
        if isinstance(node, ast.Constant):
            return Const(node.value)
        scope = self.scope.snapshot()
        return Lazy(lambda: self.program.walker(scope).evaluate(node))

    def derived(self, compute: Callable[[], Value], *operands: Value) -> Value:
        """`compute()`, put off if that spares working out one of its operands."""
        return Lazy(compute) if any(isinstance(operand, Lazy) for operand in operands) else compute()

    def _anything(self, node: ast.expr) -> Value:
        parts = [self.evaluate(child) for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        return unknown_from(*parts)

    def _constant(self, node: ast.Constant) -> Value:
        return Const(node.value)

    def _name(self, node: ast.Name) -> Value:
        name = node.id
        scope: Scope | None = self.scope
        while scope is not None:
            if name in scope.names and (scope is self.scope or scope.owner is None):
                value = scope.names[name]
                if scope.parent is None:
                    if name in self.module.rebound:
                        return intrinsics.as_assigned(name, self.module.text)
                    return self.noted(settled(self.module, name, value))
                outer = scope is not self.scope and isinstance(value, Table | Items)
                return settled(self.module, name, value) if outer else value
            scope = scope.parent
        if name in ("__name__", "__package__"):
            return Const(self.module.absolute(None, 1) if name == "__package__" else self.module.name)
        if hasattr(builtins, name):
            return Foreign(f"builtins.{name}")
        found = self.module.own(name) if self.module.stars else None
        return self.noted(found) if found else UNKNOWN

    def noted(self, value: Value) -> Value:
        """Tell the observer if `value` is a definition, which this code may then run."""
        if self.observer is None:
            return value
        value = force(value)
        for option in value.options if isinstance(value, Either) else (value,):
            definition = option.function if isinstance(option, Bound) else option
            if isinstance(definition, Function | Class):
                self.refer(Unit(definition.module.name, definition.qualname))
        return value

    def _attribute(self, node: ast.Attribute) -> Value:
        base = self.evaluate(node.value)
        self.refer(Unit(METHOD, node.attr))
        return self.attribute(base, node.attr, node)

    def attribute(self, base: Value, name: str, node: ast.expr) -> Value:
        module = self.module
        if not self.eager:
            return Lazy(lambda: _or_unknown(attribute(module, base, name)))
        found = attribute(module, base, name, self.certain)
        if found is UNKNOWN and self.observer and isinstance(holder := force(base), Module | Class):
            original = unpatched(module, holder, name)
            if isinstance(original, Fault) and is_read_first(self.scope, name, node.lineno):
                found = original
        if isinstance(found, Fault):
            self.fail(found, node)
            return UNKNOWN
        if isinstance(force(base), Module):
            if isinstance(child := force(found), Module):
                self.refer(Unit(child.name), imports=True)
            return self.noted(found)
        return found

    def _sequence(self, node: ast.Tuple | ast.List | ast.Set) -> Value:
        items: list[Value] = []
        known = True
        for element in node.elts:
            if isinstance(element, ast.Starred):
                spread = force(self.evaluate(element.value))
                items += spread.items if isinstance(spread, Items) else ()
                known = known and isinstance(spread, Items)
            else:
                items.append(self.evaluate(element))
        kind = {ast.Tuple: tuple, ast.List: list, ast.Set: set}[type(node)]
        return Items(tuple(items), kind, self.place(node)) if known else UNKNOWN

    def _dict(self, node: ast.Dict) -> Value:
        entries: dict[Any, Value] = {}
        complete = True
        for key_node, value_node in zip(node.keys, node.values, strict=True):
            key = key_node and force(self.evaluate(key_node))
            # A function that is listed under a name is a backend, which a run may or may not choose.
            listed = self.scope.function is None and isinstance(value_node, ast.Name)
            with self.assuming(None, UNKNOWN if listed else Const(True)):
                value = self.evaluate(value_node)
            if key is None and isinstance(spread := force(value), Table):
                entries |= spread.entries
                complete = complete and spread.complete
            elif isinstance(key, Const):
                entries[key.value] = value
            else:
                complete = False
        return Table(entries, complete)

    def _subscript(self, node: ast.Subscript) -> Value:
        if dotted(node.value).split(".")[-1] in ("Union", "Optional"):
            self._anything(node)
            return Alias(self.scope.snapshot(), node)
        base, index = self.evaluate(node.value), self.evaluate(node.slice)
        if self.observer and (fault := tuples.index_fault(self.module, base, force(index))):
            self.fail(fault, node)
        return self.derived(lambda: operators.item_of(force(base), force(index)), base, index)

    def _slice(self, node: ast.Slice) -> Value:
        parts = [self.evaluate(part) if part else Const(None) for part in (node.lower, node.upper, node.step)]
        return self.derived(lambda: intrinsics.compute(slice, parts), *parts)

    def _operation(self, node: ast.BinOp | ast.UnaryOp) -> Value:
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return self.truth(node)
        nodes = [node.left, node.right] if isinstance(node, ast.BinOp) else [node.operand]
        parts = [self.evaluate(part) for part in nodes]
        may_be_union = isinstance(node.op, ast.BitOr) and self.scope.parent is None
        if may_be_union and isinstance(force(parts[0]), Class | Alias):
            return Alias(self.scope.snapshot(), node)
        if isinstance(node.op, ast.BitOr) and any(isinstance(part, Table) for part in parts):
            return operators.merged(*parts)
        if function := _OPERATORS.get(type(node.op)):
            return self.derived(lambda: intrinsics.compute(function, parts), *parts)
        return unknown_from(*parts)

    def _text(self, node: ast.JoinedStr) -> Value:
        parts = [
            self.evaluate(part.value if isinstance(part, ast.FormattedValue) else part)
            for part in node.values
        ]
        return Lazy(lambda: intrinsics.compute(lambda *pieces: "".join(map(str, pieces)), parts))

    def _compare(self, node: ast.Compare) -> Value:
        sides = [self.evaluate(side) for side in (node.left, *node.comparators)]
        pairs = list(zip(node.ops, sides, sides[1:], strict=False))
        program = self.program
        return Lazy(lambda: operators.all_of([operators.compared(program, *pair) for pair in pairs]))

    def _boolean(self, node: ast.BoolOp) -> Value:
        return self._short_circuit(node.values, isinstance(node.op, ast.And))[0]

    def _short_circuit(
        self, nodes: Sequence[ast.expr], goes_on: bool, tested: bool = False
    ) -> tuple[Value, Value]:
        """The value and the truth of `a and b ...` (which goes on while true) or `a or b ...`."""
        if tested:
            first = verdict = self.truth(nodes[0])
        else:
            first = self.evaluate(nodes[0])
            if len(nodes) == 1:
                return first, UNKNOWN
            verdict = self._truth_of(nodes[0], first)
        if len(nodes) == 1:
            return first, verdict
        if isinstance(verdict, Const) and verdict.value != goes_on and self.observer is None:
            return first, verdict
        with self.assuming(None, verdict, goes_on):
            rest, rest_verdict = self._short_circuit(nodes[1:], goes_on, tested)
        if isinstance(verdict, Const):
            if verdict.value != goes_on:
                return first, verdict
            if isinstance(rest_verdict, Const):
                rest_verdict = Const(rest_verdict.value, origins([verdict, rest_verdict]))
            return rest, rest_verdict
        if isinstance(rest_verdict, Const) and rest_verdict.value != goes_on:
            return rest, rest_verdict
        return either([verdict, rest], is_gate(verdict)), unknown_from(verdict, rest_verdict)

    def truth(self, node: ast.expr) -> Value:
        """A constant bool, or else unknown."""
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            verdict = self.truth(node.operand)
            return Const(not verdict.value, verdict.origin) if isinstance(verdict, Const) else verdict
        if isinstance(node, ast.BoolOp):
            return self._short_circuit(node.values, isinstance(node.op, ast.And), tested=True)[1]
        return self._truth_of(node, self.evaluate(node))

    def _truth_of(self, node: ast.expr, value: Value) -> Value:
        value = force(value)
        if self.observer and (fault := tuples.truth_fault(self.module, value, node)):
            self.fail(fault, node)
            return unknown_from(Const(None, frozenset([fault.provider])))
        verdict = operators.truth_of(value)
        if isinstance(verdict, Const):
            return verdict
        if isinstance(node, ast.Compare):
            sides = (node.left, *node.comparators)
            return unknown_from(verdict, *(unknown_from(self._by_name(side)) for side in sides))
        guess = self._by_name(node)
        return guess if isinstance(guess, Const) else unknown_from(verdict, guess)

    def _by_name(self, node: ast.expr) -> Value:
        return intrinsics.by_name(self.program, dotted(node.func if isinstance(node, ast.Call) else node))

    def _choice(self, node: ast.IfExp) -> Value:
        verdict = self.truth(node.test)
        values = []
        for wanted, branch in ((True, node.body), (False, node.orelse)):
            live = not isinstance(verdict, Const) or verdict.value == wanted
            if live or self.observer:
                with self.assuming(None, verdict, wanted):
                    value = self.evaluate(branch)
                values += [value] * live
        return either(values, is_gate(verdict))

    def _await(self, node: ast.Await) -> Value:
        value = self.evaluate(node.value)
        return Lazy(lambda: found.result if isinstance(found := force(value), Awaitable) else UNKNOWN)

    def _walrus(self, node: ast.NamedExpr) -> Value:
        value = self.evaluate(node.value)
        self.scope.bind(node.target.id, value)
        return value

    def _inside(self, names: dict[str, Value], compute: Callable[[], Value]) -> Value:
        outer = self.scope
        self.scope = Scope(self.module, names, outer, outer.prefix, None, outer.function, outer.calls)
        try:
            with self.assuming(None, UNKNOWN):
                return compute()
        finally:
            self.scope = outer

    def _lambda(self, node: ast.Lambda) -> Value:
        if self.observer:
            parameters = {part.arg: UNKNOWN for part in ast.walk(node.args) if isinstance(part, ast.arg)}
            self._inside(dict(parameters), lambda: self.evaluate(node.body))
        return UNKNOWN

    def _comprehension(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> Value:
        first, *others = node.generators
        source = self.evaluate(first.iter)
        results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]

        def turn(item: Value) -> Value:
            self.assign(first.target, item)
            for generator in others:
                self.evaluate(generator.iter)
                self.assign(generator.target, UNKNOWN)
            tests = [self.truth(test) for generator in node.generators for test in generator.ifs]
            with self.assuming(None, unknown_from(*tests)):
                return [self.evaluate(result) for result in results][-1]

        source = force(source)
        plain = not (others or first.ifs or isinstance(node, ast.DictComp | ast.SetComp))
        if plain and isinstance(source, Items) and 0 < len(source.items) <= _LONGEST_LOOP:
            items = (self._inside({}, lambda item=item: turn(item)) for item in source.items)  # type: ignore[misc]
            return Items(tuple(items), list)
        if self.observer:
            self._inside({}, lambda: turn(unknown_from(source)))
        return unknown_from(source)


def _or_unknown(found: Value | Fault) -> Value:
    return UNKNOWN if isinstance(found, Fault) else found


_RULES: dict[type[ast.expr], Callable[[Expressions, Any], Value]] = {
    ast.Constant: Expressions._constant,
    ast.Name: Expressions._name,
    ast.Attribute: Expressions._attribute,
    ast.Call: lambda frame, node: frame.call_expression(node),
    ast.Dict: Expressions._dict,
    ast.Subscript: Expressions._subscript,
    ast.Slice: Expressions._slice,
    ast.JoinedStr: Expressions._text,
    ast.Compare: Expressions._compare,
    ast.BoolOp: Expressions._boolean,
    ast.IfExp: Expressions._choice,
    ast.Await: Expressions._await,
    ast.NamedExpr: Expressions._walrus,
    ast.Lambda: Expressions._lambda,
    **dict.fromkeys((ast.Tuple, ast.List, ast.Set), Expressions._sequence),
    **dict.fromkeys((ast.BinOp, ast.UnaryOp), Expressions._operation),
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp), Expressions._comprehension),
}
