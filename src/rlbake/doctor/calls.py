"""A call that Python refused, as its TypeError describes it, and whether a definition would accept it."""

import ast
import re
from dataclasses import dataclass, replace

from rlbake.doctor.evidence import Failure
from rlbake.doctor.names import PASSED_THROUGH

Function = ast.FunctionDef | ast.AsyncFunctionDef

# A decorator's line, which only hands a call on.
FORWARDS = re.compile(r"\((?:self, )?\*args, \*\*kwargs\)$")
_CALLEE = r"(?:(?P<owner>\w{1,80})\.)?(?P<function>\w{1,80})\(\) "
_REFUSALS = (
    re.compile(_CALLEE + r"got an unexpected keyword argument '?(?P<keyword>\w{1,100})"),
    re.compile(_CALLEE + r"missing \d+ required [\w-]+ arguments?: '(?P<omitted>\w{1,100})'"),
    re.compile(_CALLEE + r"takes (?:from \d+ to )?\d+ positional arguments? but (?P<given>\d{1,2}) "),
    # msgspec's classes, such as vLLM's SamplingParams, do not name themselves.
    re.compile(r"Unexpected keyword argument '(?P<keyword>\w{1,100})'"),
)
# pydantic, which vLLM's configs use, gives the class, the keyword and the reason a line each.
_VALIDATED = re.compile(r"validation errors? for (\w{1,80}) (\w{1,100}) Unexpected keyword argument")
_UNPACKED = re.compile(r"values to unpack \(expected (\d{1,2})\b")
_ASSIGNED_FROM = re.compile(r"[^=]*[,)][^=]*= ?(?:await )?([a-z_]\w{2,80})\(")
_CONSTRUCTED = re.compile(r"\b([A-Z]\w{2,80})\(")


@dataclass(frozen=True)
class Call:
    """One of the last four fields says what was refused. With `omitted`, `given` is too few."""

    owner: str
    """The class, or nothing for a plain function."""
    function: str
    keyword: str = ""
    omitted: str = ""
    given: int = 0
    """The number of positional arguments, with `self`."""
    unpacked: int = 0
    """The number of results that the caller expects."""

    def on(self, name: str) -> "Call":
        """The same call of a base class's method."""
        return replace(self, owner=name) if self.owner else self

    @property
    def callee(self) -> str:
        return self.owner if self.function == "__init__" else f"{self.owner}.{self.function}".lstrip(".")

    @property
    def symbol(self) -> str:
        return f"{self.callee}.{self.keyword or self.omitted}".rstrip(".")

    @property
    def words(self) -> str:
        if self.keyword:
            return f"{self.callee}({self.keyword}=...)"
        if self.unpacked:
            return f"{self.callee}() with {self.unpacked} results"
        if self.omitted and not self.given:
            return f"{self.callee}() without {self.omitted}"
        return f"{self.callee}() with {self.given - bool(self.owner)} positional arguments"

    def fits(self, function: Function) -> bool:
        if self.unpacked:
            results = [node.value for node in ast.walk(function) if isinstance(node, ast.Return)]
            return any(not isinstance(r, ast.Tuple) or len(r.elts) == self.unpacked for r in results)
        arguments = function.args
        positional = [*arguments.posonlyargs, *arguments.args]
        if self.given:
            is_enough = not self.omitted or self.given >= len(positional) - len(arguments.defaults)
            return is_enough and (bool(arguments.vararg) or self.given <= len(positional))
        if self.omitted:
            required = positional[: len(positional) - len(arguments.defaults)]
            defaults = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
            required += [parameter for parameter, default in defaults if default is None]
            return all(parameter.arg != self.omitted for parameter in required)
        if any(parameter.arg == self.keyword for parameter in (*positional, *arguments.kwonlyargs)):
            return True
        # An old name lives on in a decorator that renames it, or is taken out of **kwargs.
        searched = [function] if arguments.kwarg else function.decorator_list
        nodes = (node for part in searched for node in ast.walk(part))
        return any(isinstance(node, ast.Constant) and node.value == self.keyword for node in nodes)


def decoder_file(failure: Failure) -> str:
    """The file of transformers that called an attention layer. Its own layer would not refuse that call."""
    caller = next((f for f in reversed(failure.frames) if f.top_level not in PASSED_THROUGH), None)
    return (
        caller.path if caller and caller.top_level == "transformers" and "self_attn(" in caller.text else ""
    )


def refused(failure: Failure) -> Call | None:
    if validated := _VALIDATED.search(failure.text):
        return Call(validated[1], "__init__", validated[2])
    if (count := _UNPACKED.search(failure.headline)) and (called := _ASSIGNED_FROM.match(failure.code)):
        return Call("", called[1], unpacked=int(count[1]))
    found = next(filter(None, (pattern.search(failure.headline) for pattern in _REFUSALS)), None)
    if found is None:
        return None
    parts = found.groupdict("")
    owner, function = parts.get("owner", ""), parts.get("function", "__init__")
    # Before Python 3.10 the message does not name the class, but the line of the call may.
    if not owner and function == "__init__":
        callers = (frame.text for frame in reversed(failure.frames) if not FORWARDS.search(frame.text))
        constructed = _CONSTRUCTED.findall(next(callers, failure.code))
        if not constructed:
            return None
        owner = constructed[-1]
    return Call(
        owner, function, parts.get("keyword", ""), parts.get("omitted", ""), int(parts.get("given", 0))
    )
