"""Parses a module with the bodies of its functions and classes left for later.

Most of a large package is bodies that a check never enters. Finding them with a regular expression is
quicker than parsing them, and all their syntax trees would not fit in memory. If the expression is misled,
the outline does not parse, and the whole text is parsed instead.
"""

import ast
import functools
import io
import re
import tokenize
from collections.abc import Callable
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
_HEADER = re.compile(rf"""((?:[^()\[\]{{}}"'#:\n]++|{_bracketed(5)})++:)[ ]*+(?:#[^\n]*+)?(?=\n)""", re.S)


@functools.cache
def _body(indent: int) -> re.Pattern[str]:
    return re.compile(rf"""(?:[^"'#\n\\]++|\\.|{_STRING}|\n(?= {{{indent + 1}}}| *+[\n#]))*+""", re.S)


def _block(parse: Callable[[str], list[ast.stmt]], header: str, line: int, text: str) -> list[ast.stmt]:
    """The statements of an indented block whose header is on `line`."""
    # Blank lines are the quickest way to number a block's lines, unless it is short and far down a long file.
    wrapper: Any
    if line < 5 * len(text):
        (wrapper,) = parse("\n" * (line - 1) + header + text)
    else:
        wrapper = ast.increment_lineno(parse(header + text)[0], line - 1)
    return list(wrapper.body)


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


class Outline:
    def __init__(
        self, parser: Parser, text: str, parsing: Callable[[], AbstractContextManager[None]]
    ) -> None:
        """`parsing` gives the context that takes a SyntaxError."""
        self._parser, self._parsing = parser, parsing
        self._text = text
        self._deferred: dict[int, tuple[int, int]] = {}
        """For the line on which a header ends, where its body lies in the text."""
        self.statements: list[ast.stmt] = []
        try:
            shortened, spans = self._shortened(0, len(text), 1)
            self.statements = parser.parse_here(shortened)
        except SyntaxError:
            with parsing():
                self.statements = parser.parse(text)
            return
        self._deferred = spans
        for node in self.statements:
            if isinstance(node, ast.ClassDef) and (span := self._span(node)):
                self._defer(node, span)

    def _shortened(self, position: int, end: int, line: int) -> tuple[str, dict[int, tuple[int, int]]]:
        """This part of the text with `pass` for each body, and where those bodies are."""
        text, done = self._text, position
        kept, spans = [], {}
        while found := _UP_TO_DEFINITION.match(text, position, end):
            position = found.end()
            header = _HEADER.match(text, position, end)
            body = header and _body(len(found[1] or "")).match(text, header.end(), end)
            if header and body and body[0].strip():
                start, position = body.span()
                line += text.count("\n", done, start)
                spans[line] = start, position
                breaks = text.count("\n", start, position)
                kept += [text[done : header.end(1)], " pass", "\n" * breaks]
                line, done = line + breaks, position
        return "".join([*kept, text[done:end]]), spans

    def _defer(self, node: Any, span: tuple[int, int]) -> None:
        line = node.body[0].lineno
        node.__class__ = ClassDef
        node.source = lambda: self._text[span[0] : span[1]]
        node.parse_body = lambda: self._class_body(line, span)
        del node.body

    def _class_body(self, line: int, span: tuple[int, int]) -> list[ast.stmt]:
        shortened, spans = self._shortened(*span, line)
        try:
            body = _block(self._parser.parse_here, "class _:", line, shortened)
        except SyntaxError:
            with self._parsing():
                return _block(self._parser.parse, "class _:", line, self._text[span[0] : span[1]])
            return []
        self._deferred |= spans
        return body

    def _span(self, node: Definition | ast.ClassDef) -> tuple[int, int] | None:
        return self._deferred.get(node.body[0].lineno) if isinstance(node.body[0], ast.Pass) else None

    def body_text(self, node: Definition | ast.ClassDef) -> str:
        if isinstance(node, ClassDef):
            return node.source()
        if span := self._span(node):
            return self._text[span[0] : span[1]]
        return "\n".join(self.lines[node.body[0].lineno - 1 : node.end_lineno])

    def body(self, node: Definition) -> list[ast.stmt]:
        """Raises SyntaxError."""
        if not self._span(node):
            return node.body
        return _function_body(self._parser, node.body[0].lineno, self.body_text(node))

    @functools.cached_property
    def lines(self) -> list[str]:
        return self._text.split("\n")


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
        return source.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except (UnicodeError, LookupError) as error:
        raise SyntaxError(str(error)) from None
