"""Follows calls: checks their arguments, and works out what they return or certainly raise."""

import ast
import dataclasses
import re
from collections.abc import Mapping, Sequence

from rlbake.check.python import indirect_calls, instances, intrinsics, registries, tuples
from rlbake.check.python.attributes import attribute
from rlbake.check.python.classes import Class
from rlbake.check.python.expressions import Expressions
from rlbake.check.python.faults import Fault
from rlbake.check.python.frame import Outcome
from rlbake.check.python.modules import Module
from rlbake.check.python.passing import changed, outcome_key, parameters, plain_value, typed, unless_mutable
from rlbake.check.python.replacing import is_replaced
from rlbake.check.python.signatures import Arguments, Signature
from rlbake.check.python.values import (
    GATE,
    UNKNOWN,
    Awaitable,
    Bound,
    Const,
    Foreign,
    Function,
    Instance,
    Items,
    Lazy,
    Method,
    Super,
    Table,
    Unknown,
    Value,
    dotted,
    force,
    unknown_from,
    without_none,
)

_DEEPEST = 7
_SHORT = 1600
_RETURNS_TUPLE = re.compile(r"return (?:\(|[\w.]+, )")
_REFUSES = re.compile(r"\n {4,8}if [^\n]*\b(?:None|not)\b[^\n]*:\n +raise (?:Value|Type)Error")
_READING_METHODS = ("get", "keys", "items", "values", "copy", "index", "count")
_READING_FUNCTIONS = {
    Foreign(f"builtins.{name}") for name in ("len", "print", "list", "tuple", "sorted", "str")
}
_LOGS = re.compile(r"log(?:ger|ging)?\.(?:debug|info|warning|error)$", re.I)
_CHECKS_VERSIONS = re.compile(r"version|require|check|ensure|_available$", re.I)


class Calls(Expressions):
    unpacked: ast.expr | None = None
    """The call whose result is about to be unpacked."""

    def run(self, function: Function, names: dict[str, Value]) -> Outcome:
        raise NotImplementedError

    def import_module(self, name: str, node: ast.expr | ast.stmt | ast.alias) -> Value:
        raise NotImplementedError

    def call_expression(self, node: ast.Call) -> Value:
        callee = self.evaluate(node.func)
        arguments = self._arguments(node)
        forwards = arguments.keywords and any(keyword.arg is None for keyword in node.keywords)
        spreads = forwards or any(isinstance(argument, ast.Starred) for argument in node.args)
        if self.eager or spreads:
            result = self.call(force(callee), arguments, node)
        else:
            scope = self.scope.snapshot()
            result = Lazy(lambda: self.program.walker(scope).call(force(callee), arguments, node))
        self._forget_changed(node, callee, arguments)
        return result

    def _arguments(self, node: ast.Call) -> Arguments:
        positional: list[Value] = []
        keywords: dict[str, Value] = {}
        more_positional = more_keywords = False
        for argument in node.args:
            if isinstance(argument, ast.Starred):
                spread = force(self.evaluate(argument.value))
                more_positional = more_positional or not isinstance(spread, Items)
                positional += spread.items if isinstance(spread, Items) and not more_positional else ()
            else:
                positional += [self.evaluate(argument)][more_positional:]
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            if keyword.arg:
                keywords[keyword.arg] = value
            elif isinstance(table := force(value), Table):
                keywords |= {key: entry for key, entry in table.entries.items() if isinstance(key, str)}
                more_keywords = more_keywords or not table.complete
            else:
                more_keywords = True
        return Arguments(tuple(positional), keywords, more_positional, more_keywords)

    def _forget_changed(self, node: ast.Call, callee: Value, arguments: Arguments) -> None:
        """A list or dict is no longer known once a call may have changed it."""
        if isinstance(node.func, ast.Attribute) and isinstance(subject := node.func.value, ast.Name):
            held = self.scope.names.get(subject.id)
            if isinstance(held, Table) and node.func.attr not in _READING_METHODS:
                self.scope.bind(subject.id, changed(held, node.func.attr, arguments))
            elif node.func.attr not in _READING_METHODS:
                self.forget(subject.id)
        logs = _LOGS.search(dotted(node.func))
        if not (logs or (isinstance(callee, Foreign) and callee in _READING_FUNCTIONS)):
            for argument in (*node.args, *(keyword.value for keyword in node.keywords if keyword.arg)):
                if isinstance(argument, ast.Name):
                    self.forget(argument.id)

    def forget(self, name: str) -> None:
        held = self.scope.names.get(name)
        if self.scope.function and held is not None and not isinstance(held, Unknown | Instance | Const):
            self.scope.bind(name, self.derived(lambda: unless_mutable(force(held)), held))

    def call(self, callee: Value, arguments: Arguments, node: ast.Call) -> Value:
        callee = without_none(callee)
        if isinstance(callee, Foreign):
            return self._call_foreign(callee.name, arguments, node)
        if isinstance(callee, Method):
            return Lazy(lambda: intrinsics.call_method(callee, arguments))
        if isinstance(callee, Class):
            return self._instantiate(callee, arguments, node)
        if isinstance(callee, Bound):
            return self._call_function(
                callee.function, arguments.after(callee.receiver), node, callee.receiver
            )
        if isinstance(callee, Function):
            return self._call_function(callee, arguments, node)
        if self.observer and (method := instances.special(callee, "__call__")):
            self._call_function(method, arguments.after(callee), node, callee)
        return unknown_from(callee, *arguments.positional)

    def entered(self, manager: Value) -> Value:
        """What `with manager as name` binds."""

        def bound() -> Value:
            method = instances.special(force(manager), "__enter__")
            return (
                manager if method and re.findall(r"\breturn\b.*", method.text) == ["return self"] else UNKNOWN
            )

        return Lazy(bound)

    def _call_foreign(self, name: str, arguments: Arguments, node: ast.Call) -> Value:
        given = arguments.positional
        if name == "builtins.super":
            return self._super(given)
        if name in ("builtins.getattr", "builtins.hasattr") and len(given) >= 2:
            return self._probe(name.endswith("hasattr"), given, node)
        if name == "builtins.vars" and given:
            return self.attribute(given[0], "__dict__", node)
        if (indirect := indirect_calls.follow(self, name, arguments, node)) is not None:
            return indirect
        module = self.module
        if self.attempts:
            result = intrinsics.call_foreign(module, name, arguments)
            if isinstance(result, Fault):
                self.fail(result, node)
            return GATE if isinstance(result, Fault) else result
        if name == "builtins.dict":
            return _or_gate(intrinsics.call_foreign(module, name, arguments))
        return Lazy(lambda: _or_gate(intrinsics.call_foreign(module, name, arguments)))

    def _super(self, given: Sequence[Value]) -> Value:
        function = self.scope.function
        if len(given) == 2 and isinstance(after := force(given[0]), Class):
            return Super(after, force(given[1]))
        if given or not (function and function.scope.owner and function.node.args.args):
            return UNKNOWN
        return Super(
            function.scope.owner, force(self.scope.names.get(function.node.args.args[0].arg, UNKNOWN))
        )

    def _probe(self, asks: bool, given: Sequence[Value], node: ast.Call) -> Value:
        subject, name = force(given[0]), force(given[1])
        if not (isinstance(name, Const) and isinstance(name.value, str) and name.value.isidentifier()):
            return GATE if asks else UNKNOWN
        if len(given) == 2 and not asks:
            return self.attribute(subject, name.value, node)
        found = attribute(self.module, subject, name.value)
        if isinstance(found, Fault):
            return Const(False) if asks else given[2]
        found = force(found)
        if isinstance(found, Function | Bound | Class | Module | Const):
            return Const(True) if asks else found
        # A helper that asks this of whatever it is given is looking at data, not at a version.
        about_code = isinstance(
            subject, Module | Class | Foreign | Instance if asks else Module | Class | Foreign
        )
        return GATE if about_code or (asks and self.observer) else UNKNOWN

    def _instantiate(self, cls: Class, arguments: Arguments, node: ast.Call) -> Value:
        crosses = any(entry.module.owner is not self.module.owner for entry in cls.classes)
        if self.observer is None or crosses:
            constructor = cls.constructor()
            if isinstance(constructor, Function):
                instance = Instance(cls, exact=True)
                self._call_function(constructor, arguments.after(instance), node)
            elif constructor and (fault := constructor.misfit(arguments)):
                own = cls.module.owner is self.module.owner
                self.fail(instances.of_base(cls, fault) if own else fault, node)
            if self.observer and (abstract := next(cls.unimplemented(), None)):
                self.fail(instances.abstract_fault(cls, abstract), node)
        if cls.is_named_tuple and isinstance(fields := cls.constructor(), Signature):
            return Items((UNKNOWN,) * len(fields.parameters), tuple, self.place(node))
        remade = any("__new__" in entry.scope.names or not entry.is_plain for entry in cls.classes)
        return UNKNOWN if remade else Instance(cls, exact=True)

    def _call_function(
        self, function: Function, arguments: Arguments, node: ast.Call, receiver: Value | None = None
    ) -> Value:
        crosses = function.module.owner is not self.module.owner
        if self.eager or node.keywords or arguments.positional:
            fault = self._fault_of_call(function, arguments, crosses)
            if fault and not (
                self.may_be_overridden(function, receiver) or is_replaced(self.module, function, node)
            ):
                self.fail(fault, node)
                return UNKNOWN
        place = self.place(node)

        unpacked = node is self.unpacked

        def result() -> Value:
            if not (_is_short(function) or (crosses and (unpacked or _RETURNS_TUPLE.search(function.text)))):
                return typed(function, UNKNOWN)
            value = self.interpret(function, arguments.positional, arguments.keywords, arguments).value
            if force(value) is not UNKNOWN and self.may_be_overridden(function, receiver):
                value = unknown_from(force(value))
            elif crosses:
                value = tuples.received(value, function, place)
            return typed(function, force(value))

        return Lazy(result)

    def _fault_of_call(self, function: Function, arguments: Arguments, crosses: bool) -> Fault | None:
        if self.attempts and not (self.observer and crosses) and _is_short(function):
            fault = self.interpret(function, arguments.positional, arguments.keywords, arguments).fault
            return fault if fault and (self.observer is None or fault.kind in ("raise", "version")) else None
        if self.observer and not (crosses or instances.forwards_to_base(function, arguments)):
            at_import = self.scope.function is None and _CHECKS_VERSIONS.search(function.node.name)
            if not at_import:
                return None
        if self.observer and (fault := registries.clash(function, arguments)):
            return fault
        signature = Signature.of(function)
        if function.decorated is None:
            if fault := signature.misfit(arguments):
                return fault
            looks_inside = signature.extra and signature.surplus(arguments)
            if not (looks_inside or (self.observer and _may_refuse(function, crosses))):
                return None
        plain = dataclasses.replace(
            arguments,
            positional=tuple(map(plain_value, arguments.positional)),
            keywords={name: plain_value(value) for name, value in arguments.keywords.items()},
        )
        fault = self.interpret(function, plain.positional, plain.keywords, plain).fault
        if fault is None or self.observer is None:
            return fault
        if fault.kind == "signature":
            own = (
                fault.there
                and fault.there.module is function.module
                and fault.there.line == function.node.lineno
            )
            return fault if own or set(fault.keywords) & set(arguments.keywords) else None
        # A decorator may supply what is missing, as a compiler's does.
        if fault.kind == "refusal" and crosses and function.decorated is None:
            name = function.qualname.removesuffix(".__init__")
            message = f"{name} of {function.module.owner} refuses these arguments"
            return dataclasses.replace(
                fault, kind="behaviour", symbol=_public_name(function), message=message
            )
        return fault if fault.kind == "version" and self.scope.function is None else None

    def may_be_overridden(self, function: Function, receiver: Value | None) -> bool:
        """Whether a call of this method may land in a subclass's, or in one assigned over it."""
        if not isinstance(receiver, Instance) or function.node.name == "__init__":
            return False
        name = function.node.name
        if any(entry.field(name) for entry in receiver.of.classes):
            return True
        if receiver.exact or (receiver.is_self and self.observer):
            return False
        owners = {owner for owner in (function.module.owner, self.module.owner) if owner}
        inherited = sum(name in entry.scope.names for entry in receiver.of.classes)
        return sum(owner.definitions[name] for owner in owners) > inherited

    def decorate(self, decorator: Value, subject: Value) -> Value:
        decorator = force(decorator)
        if isinstance(decorator, Bound):
            return self.interpret(decorator.function, (decorator.receiver, subject), {}).value
        if isinstance(decorator, Function):
            return self.interpret(decorator, (subject,), {}).value
        return subject if decorator == Foreign("builtins.identity") else UNKNOWN

    def interpret(
        self,
        function: Function,
        positional: Sequence[Value],
        keywords: Mapping[str, Value],
        spread: Arguments | None = None,
    ) -> Outcome:
        """What calling `function` returns or certainly raises. `spread` says if there are more arguments."""
        arguments = dataclasses.replace(
            spread or Arguments(), positional=tuple(positional), keywords=dict(keywords)
        )
        program = self.program
        while function.decorated is not None:
            if not isinstance(wrapper := force(function.decorated), Function):
                return Outcome()
            function = wrapper
        signature = Signature.of(function)
        if fault := signature.misfit(arguments):
            return Outcome(fault=fault)
        key = outcome_key(function, arguments)
        if key in program.outcomes:
            known: Outcome = program.outcomes[key]
            return known
        if len(self.scope.calls) >= _DEEPEST or self.scope.calls.count(function.node) > 1:
            return Outcome()
        if key:
            program.outcomes[key] = Outcome()
        outcome = self.run(function, parameters(function, arguments))
        if isinstance(function.node, ast.AsyncFunctionDef):
            outcome = Outcome(Awaitable(outcome.value))
        if key:
            program.outcomes[key] = outcome
        return outcome


def _public_name(function: Function) -> str:
    """The name that its package's documentation would give it."""
    name = function.qualname.removesuffix(".__init__")
    top = function.module.program.module(function.module.name.partition(".")[0])
    exported = top is not None and name.partition(".")[0] in top.scope.names
    return f"{top.name if top and exported else function.module.name}.{name}"


def _is_short(function: Function) -> bool:
    """Whether it is a helper, as gates are. A long function seldom returns anything that can be known."""
    text = function.text
    return (
        len(text) <= _SHORT or len(text.rpartition('"""')[2]) <= _SHORT or "available" in function.node.name
    )


def _may_refuse(function: Function, crosses: bool) -> bool:
    """Whether it may raise on sight of its arguments or, if it is this package's own, of a version."""
    return bool(_REFUSES.search(function.text)) if crosses else "raise " in function.text


def _or_gate(result: Value | Fault) -> Value:
    return GATE if isinstance(result, Fault) else result
