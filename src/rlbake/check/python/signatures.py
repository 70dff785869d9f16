"""Whether a call's arguments fit a signature, in the words that Python will use if they do not."""

import ast
import re
from dataclasses import dataclass, field

from rlbake.check.python.faults import Fault
from rlbake.check.python.values import Function, Place, Value


@dataclass(slots=True)
class Arguments:
    positional: tuple[Value, ...] = ()
    keywords: dict[str, Value] = field(default_factory=dict)
    more_positional: bool = False
    """There is a `*something` of unknown length, after those that are listed."""
    more_keywords: bool = False
    optional: frozenset[str] = frozenset()
    """Those of `keywords` that are passed only under a condition."""

    def after(self, receiver: Value) -> "Arguments":
        positional = (receiver, *self.positional)
        return Arguments(positional, self.keywords, self.more_positional, self.more_keywords, self.optional)


@dataclass(slots=True)
class Parameter:
    name: str
    optional: bool
    positional: bool = True
    keyword: bool = True
    default: ast.expr | None = None
    annotation: ast.expr | None = None


@dataclass(slots=True)
class Signature:
    name: str
    symbol: str
    place: Place
    parameters: tuple[Parameter, ...]
    rest: str | None = None
    extra: str | None = None
    """The name of its `**` parameter."""
    implicit: int = 0
    """Leading parameters that Python counts in its messages and that are not listed here."""
    struct: bool = False
    model: bool = False
    """It is a pydantic model's, which words its refusals in its own way."""

    @classmethod
    def of(cls, function: Function) -> "Signature":
        known, key = function.module.signatures, function.node
        if key not in known:
            given = function.node.args
            leading = [*given.posonlyargs, *given.args]
            defaults = [*[None] * (len(leading) - len(given.defaults)), *given.defaults, *given.kw_defaults]
            parameters = tuple(
                Parameter(
                    name=node.arg,
                    optional=default is not None,
                    positional=index < len(leading),
                    keyword=index >= len(given.posonlyargs),
                    default=default,
                    annotation=node.annotation,
                )
                for index, (node, default) in enumerate(
                    zip(leading + given.kwonlyargs, defaults, strict=True)
                )
            )
            known[key] = cls(
                function.qualname,
                function.symbol.removesuffix(".__init__"),
                function.place,
                parameters,
                given.vararg.arg if given.vararg else None,
                given.kwarg.arg if given.kwarg else None,
            )
        return known[key]

    @property
    def leading(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.positional]

    def surplus(self, arguments: Arguments) -> dict[str, Value]:
        """The keyword arguments that no parameter is named for."""
        named = {parameter.name for parameter in self.parameters if parameter.keyword}
        return {name: value for name, value in arguments.keywords.items() if name not in named}

    def misfit(self, arguments: Arguments) -> Fault | None:
        leading, count = self.leading, len(arguments.positional)
        filled = [parameter.name for parameter in leading[:count]]
        if not self.extra and (surplus := tuple(self.surplus(arguments))):
            text = f"nexpected keyword argument '{surplus[0]}'"
            if surplus[0] in (parameter.name for parameter in leading):
                return self._by_position_only(surplus[0])
            return self._fault(
                f"U{text}" if self.struct else f"{self.name}() got an u{text}",
                f"has no parameter {' or '.join(surplus)}",
                surplus[0],
                rf"nexpected keyword argument '(?:{'|'.join(map(re.escape, surplus))})'",
                surplus,
            )
        for parameter in leading[:count]:
            if parameter.keyword and parameter.name in arguments.keywords:
                text = f"{self.name}() got multiple values for argument '{parameter.name}'"
                return self._fault(text, f"gets {parameter.name} by position and by name", parameter.name)
        if count > len(leading) and not self.rest:
            return self._too_many(count + self.implicit)
        absent = [
            parameter
            for parameter in self.parameters
            if not (parameter.optional or parameter.name in filled or parameter.name in arguments.keywords)
            and not (arguments.more_positional and parameter.positional)
            and not (arguments.more_keywords and parameter.keyword)
        ]
        return self._too_few(absent) if absent else None

    def _by_position_only(self, name: str) -> Fault:
        text = f"{self.name}() got some positional-only arguments passed as keyword arguments: '{name}'"
        symptom = rf"positional-only arguments passed as keyword arguments: '.*\b{name}\b"
        return self._fault(text, f"takes {name} only by position", name, symptom, (name,))

    def _too_many(self, given: int) -> Fault:
        most = len(self.leading) + self.implicit
        least = most - sum(parameter.optional for parameter in self.leading)
        takes = f"from {least} to {most}" if least < most else str(most)
        text = (
            f"{self.name}() takes {takes} positional argument{'' if takes == '1' else 's'} "
            f"but {given} {'was' if given == 1 else 'were'} given"
        )
        message = f"takes {takes} by position and is given {given}"
        return self._fault("Extra positional arguments provided" if self.struct else text, message)

    def _too_few(self, absent: list[Parameter]) -> Fault:
        absent = [parameter for parameter in absent if parameter.positional == absent[0].positional]
        *first, last = (f"'{parameter.name}'" for parameter in absent)
        names = f"{', '.join(first)}{',' if len(first) > 1 else ''} and {last}" if first else last
        style = "positional" if absent[0].positional else "keyword-only"
        text = f"{self.name}() missing {len(absent)} required {style} argument{'s' if first else ''}: {names}"
        if self.struct:
            text = f"Missing required argument '{absent[0].name}'"
        return self._fault(text, f"requires {names.replace(chr(39), '')}, which is not given", absent[0].name)

    def _fault(
        self, text: str, message: str, parameter: str = "", symptom: str = "", keywords: tuple[str, ...] = ()
    ) -> Fault:
        owner = self.place.module.owner
        if self.model and parameter:
            text, symptom = f"validation error for {self.name}", rf"validation errors? for {self.name}\b"
        return Fault(
            kind="signature",
            exception="ValidationError" if self.model and parameter else "TypeError",
            text=text,
            provider=self.place.module.package,
            symbol=f"{self.symbol}.{parameter}".rstrip("."),
            message=f"{self.name.removesuffix('.__init__')} of {owner} {message}",
            there=self.place,
            # Python before 3.10 leaves the class out of the name.
            symptom=symptom or re.escape(text.removeprefix(self.name.rpartition(".")[0] + ".")),
            keywords=keywords,
        )
