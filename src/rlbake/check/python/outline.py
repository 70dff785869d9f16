"""Parses a module with the bodies of its functions and classes left for later.

Most of a large package is bodies that a check never enters, and parameters of functions that it never calls.
Finding them with a regular expression is quicker than parsing them, and all their syntax trees would not fit
in memory. If the expression is misled, the outline does not parse, and the whole text is parsed instead.
"""

import array
import ast
import functools
import io
import itertools
import re
import tokenize
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from rlbake.check.python.parser import Parser

Definition = ast.FunctionDef | ast.AsyncFunctionDef

_WORDS_ONLY = re.sub(rb"\W", b" ", bytes(range(256)))
_PLAIN_FIELDS = {"ctx", "op", "ops", "attr", "arg", "name", "module", "level", "type_comment", "conversion"}
_STRING = (
    r'"""(?:[^"\\]++|\\.|"(?!""))*+"""'
    r"|'''(?:[^'\\]++|\\.|'(?!''))*+'''"
    r'|"(?:[^"\\\n]++|\\.)*+"'
    r"|'(?:[^'\\\n]++|\\.)*+'"
    r"|#[^\n]*+"
)


def _bracketed(depth: int) -> str:
    inner = f"|{_bracketed(depth - 1)}" if depth else ""
    return rf"""[(\[{{](?:[^()\[\]{{}}"'#]++|{_STRING}{inner})*+[)\]}}]"""


_UP_TO_DEFINITION = re.compile(
    rf"""(?:[^"'#\n]++|{_STRING}|\n(?! *+(?:async )?def |class ))*+\n(?:( *+)(?:async )?def |class )""", re.S
)
_HEADER = re.compile(
    rf"""((?:[^()\[\]{{}}"'#:\n]++|{_bracketed(5)}|(?!#)(?:{_STRING}))++:)[ ]*+(?:#[^\n]*+)?(?=\n)""", re.S
)
_NAME = re.compile(r"\w+(?=\()")
_SHORTEST_DEFERRED = 30
_ANY_CALL = ast.parse("def _(*arguments, **keywords): pass").body[0]
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")
_Span = tuple[int, int]


@functools.cache
def _body(indent: int) -> re.Pattern[str]:
    return re.compile(rf"""(?:[^"'#\n\\]++|\\.|{_STRING}|\n(?= {{{indent + 1}}}| *+[\n#]))*+""", re.S)


def _statement(parse: Callable[[str], list[ast.stmt]], line: int, text: str) -> Any:
    """The one statement in `text`, which starts on `line`."""
    # Blank lines are the quickest way to number its lines, unless it is short and far down a long file.
    if line < 5 * len(text):
        (statement,) = parse("\n" * (line - 1) + text)
        return statement
    return ast.increment_lineno(parse(text)[0], line - 1)


def _block(parse: Callable[[str], list[ast.stmt]], header: str, line: int, text: str) -> list[ast.stmt]:
    """The statements of an indented block whose header is on `line`."""
    return list(_statement(parse, line, header + text).body)


def _functions_in(statements: list[ast.stmt]) -> Iterator[Any]:
    for node in statements:
        if type(node) is ast.FunctionDef:
            yield node
        if "body" in node._fields or isinstance(node, ast.Match):
            for field in _BLOCKS:
                yield from _functions_in(getattr(node, field, []))


@functools.lru_cache(maxsize=300)
def _function_body(parser: Parser, line: int, text: str) -> list[ast.stmt]:
    return _block(parser.parse, "def _():", line, text)


class ClassDef(ast.ClassDef):
    """A class at the top level, whose body is parsed when it is first asked for."""

    source: Callable[[], str]
    parse_body: Callable[[], list[ast.stmt]]

    def __getattr__(self, name: str) -> list[ast.stmt]:
        if name != "body":
            raise AttributeError(name)
        self.body = self.parse_body()
        return self.body


class _FromHeader:
    """Not `__getattr__`, which Python would not ask for `returns`: the base class has that as None."""

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, node: Any, _: object) -> Any:
        if node is None:
            return None
        node.args, node.returns = node.outline.header(node)
        return getattr(node, self._name)


class FunctionDef(ast.FunctionDef):
    """A function whose parameters and annotations are parsed when they are first asked for."""

    outline: "Outline"
    args: Any = _FromHeader()
    returns: Any = _FromHeader()


class Outline:
    def __init__(
        self, parser: Parser, text: str, parsing: Callable[[], AbstractContextManager[None]], walked: bool
    ) -> None:
        """`parsing` gives the context that takes a SyntaxError."""
        self._parser, self._parsing = parser, parsing
        self._text = text
        self.walked = walked
        """Every definition will be looked at, so that leaving its parameters for later would cost time."""
        self._deferred: dict[int, _Span] = {}
        """For the line on which a header ends, where its body lies in the text."""
        self._headers: dict[int, _Span] = {}
        """For the line on which a function starts, where its header lies, from the name to the colon."""
        self._with_headers: list[Any] = []
        self.statements: list[ast.stmt] = []
        try:
            self.statements = self._outlined(0, len(text), 1, parser.parse_here)
        except SyntaxError:
            with parsing():
                self.statements = parser.parse(text)
            return
        for node in self.statements:
            if isinstance(node, ast.ClassDef) and (span := self._span(node)):
                self._defer(node, span)

    def _outlined(
        self, position: int, end: int, line: int, parse: Callable[[str], list[ast.stmt]]
    ) -> list[ast.stmt]:
        """This part of the text, with `pass` for each body. Raises SyntaxError."""
        text, done = self._text, position
        kept, bodies, headers = [], {}, {}
        while found := _UP_TO_DEFINITION.match(text, position, end):
            position = found.end()
            header = _HEADER.match(text, position, end)
            body = header and _body(len(found[1] or "")).match(text, header.end(), end)
            if not (header and body and body[0].strip()):
                continue
            kept.append(text[done:position])
            line += kept[-1].count("\n")
            written, inside = header[1], header[1].count("\n")
            is_long = len(written) > _SHORTEST_DEFERRED and text.endswith(("\ndef ", "  def "), 0, position)
            if is_long and (name := _NAME.match(written)):
                headers[line] = header.span(1)
                written = written if self.walked else name[0] + "(" + "\n" * inside + "):"
            bodies[line + inside] = body.span()
            breaks = body[0].count("\n")
            kept += [written, " pass", "\n" * breaks]
            line, done = line + inside + breaks, (position := body.end())
        statements = parse("".join([*kept, text[done:end]]))
        self._deferred |= bodies
        self._headers |= headers
        self._with_headers += [node for node in _functions_in(statements) if node.lineno in headers]
        if not self.walked:
            self.forget_headers()
        return statements

    def forget_headers(self) -> None:
        """They are two fifths of the trees, and few are needed once a walk is over."""
        self.walked = False
        for node in self._with_headers:
            node.__class__, node.outline = FunctionDef, self
            del node.args, node.returns
        self._with_headers.clear()

    def header(self, node: FunctionDef) -> tuple[ast.arguments, ast.expr | None]:
        start, end = self._headers[node.lineno]
        parsed: Any = _ANY_CALL
        with self._parsing():
            parsed = _statement(self._parser.parse, node.lineno, f"def {self._text[start:end]} pass")
        if self.walked:
            self._with_headers.append(node)
        return parsed.args, parsed.returns

    def _defer(self, node: Any, span: _Span) -> None:
        line = node.body[0].lineno
        node.__class__ = ClassDef
        node.source = lambda: self._text[span[0] : span[1]]
        node.parse_body = lambda: self._class_body(line, span)
        del node.body

    def _class_body(self, line: int, span: _Span) -> list[ast.stmt]:
        try:
            return self._outlined(
                *span, line, functools.partial(_block, self._parser.parse_here, "class _:", line)
            )
        except SyntaxError:
            with self._parsing():
                return _block(self._parser.parse, "class _:", line, self._text[span[0] : span[1]])
            return []

    def _span(self, node: Definition | ast.ClassDef) -> _Span | None:
        return self._deferred.get(node.body[0].lineno) if isinstance(node.body[0], ast.Pass) else None

    def body_text(self, node: Definition | ast.ClassDef) -> str:
        if isinstance(node, ClassDef):
            return node.source()
        if span := self._span(node):
            return self._text[span[0] : span[1]]
        return self.between(node.body[0].lineno, node.end_lineno or 0)

    def body(self, node: Definition) -> list[ast.stmt]:
        """Raises SyntaxError."""
        if not self._span(node):
            return node.body
        return _function_body(self._parser, node.body[0].lineno, self.body_text(node))

    def between(self, first: int, last: int) -> str:
        """These lines of the text, counted from 1."""
        starts = self._line_starts
        return self._text[starts[first - 1] : starts[last] - 1] if 0 < first <= last < len(starts) else ""

    @functools.cached_property
    def _line_starts(self) -> Sequence[int]:
        lengths = map((1).__add__, map(len, self._text.split("\n")))
        return array.array("I", itertools.accumulate(lengths, initial=0))


def nodes_in(*roots: ast.AST) -> list[Any]:
    """What `ast.walk` gives, less operators and contexts, in a third of its time."""
    nodes: list[Any] = list(roots)
    for node in nodes:
        kind: Any = type(node)
        for field in _inner_fields(kind):
            inner = getattr(node, field, None)
            if type(inner) is list:
                nodes += filter(None, inner)
            elif inner is not None:
                nodes.append(inner)
    return nodes


def own_nodes(body: Sequence[ast.stmt]) -> list[ast.AST]:
    """The nodes of one scope. A definition is among them, and what it holds is not."""
    nodes: list[ast.AST] = list(body)
    for node in nodes:
        if not isinstance(node, (Definition, ast.ClassDef, ast.Lambda)):
            nodes += ast.iter_child_nodes(node)
    return nodes


@functools.cache
def _inner_fields(kind: Any) -> tuple[str, ...]:
    if kind in (ast.Name, ast.Constant, ast.alias, ast.MatchSingleton):
        return ()
    return tuple(field for field in getattr(kind, "_fields", ()) if field not in _PLAIN_FIELDS)


def words_in(text: str) -> list[str]:
    """Its ASCII words, several times quicker than a regular expression finds them."""
    return text.encode("ascii", "replace").translate(_WORDS_ONLY).decode().split()


def decode(source: bytes) -> str:
    """Raises SyntaxError."""
    try:
        encoding = "ascii" if source.isascii() else tokenize.detect_encoding(io.BytesIO(source).readline)[0]
        text = source.decode(encoding)
        return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    except (UnicodeError, LookupError) as error:
        raise SyntaxError(str(error)) from None
