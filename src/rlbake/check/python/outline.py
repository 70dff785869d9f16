"""Parses a module with its function bodies left for later.

Most of a large package is the bodies of functions that a check never enters. Finding them with a regular
expression is quicker than parsing them, and all their syntax trees would not fit in memory. If the
expression is misled, the outline does not parse, and the whole file is parsed instead.
"""

import ast
import functools
import io
import re
import sys
import tokenize
import warnings
from dataclasses import dataclass, field

Definition = ast.FunctionDef | ast.AsyncFunctionDef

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
    rf"""(?:[^"'#\n]++|{_STRING}|\n(?! *+(?:async )?def ))*+\n( *+)(?:async )?def """, re.S
)
_TYPE_PARAMETERS = re.compile(r"(?m)^( *(?:async def|def|class|type) )(\w+)\[(?:[^\[\]\n]|\[[^\]\n]*\])*\]")
_HEADER = re.compile(rf"""(?:[^()\[\]{{}}"'#:\n]++|{_bracketed(5)})++:[ ]*+(?:#[^\n]*+)?(?=\n)""", re.S)


@functools.cache
def _body(indent: int) -> re.Pattern[str]:
    return re.compile(rf"""(?:[^"'#\n\\]++|\\.|{_STRING}|\n(?= {{{indent + 1}}}| *+[\n#]))*+""", re.S)


def _tree(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError:
        if sys.version_info >= (3, 12):
            raise
        # Python 3.11 can still read a file whose only new syntax is type aliases and type parameters.
        text = _TYPE_PARAMETERS.sub(lambda found: f"{found[1]}{found[2]}", text)
        return ast.parse(re.sub(r"(?m)^( *)type (?=\w+ =)", r"\1", text))


def parse(text: str) -> list[ast.stmt]:
    with warnings.catch_warnings(action="ignore"):
        try:
            return _tree(text).body
        except (ValueError, RecursionError, MemoryError) as error:
            raise SyntaxError(str(error)) from None


@functools.lru_cache(maxsize=1000)
def _parsed_body(line: int, text: str) -> list[ast.stmt]:
    (wrapper,) = parse("\n" * (line - 1) + "def _():" + text)
    assert isinstance(wrapper, ast.FunctionDef)
    return wrapper.body


@dataclass
class Outline:
    text: str
    statements: list[ast.stmt]
    deferred: dict[int, tuple[int, int]] = field(default_factory=dict)
    """For the line on which a function's header ends, where its body lies in `text`."""

    def _span(self, node: Definition) -> tuple[int, int] | None:
        return self.deferred.get(node.body[0].lineno) if isinstance(node.body[0], ast.Pass) else None

    def body_text(self, node: Definition) -> str:
        if span := self._span(node):
            return self.text[span[0] : span[1]]
        return "\n".join(self.lines[node.body[0].lineno - 1 : node.end_lineno])

    def body(self, node: Definition) -> list[ast.stmt]:
        """Raises SyntaxError."""
        if not self._span(node):
            return node.body
        return _parsed_body(node.body[0].lineno, self.body_text(node))

    @functools.cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")


def decode(source: bytes) -> str:
    """Raises SyntaxError."""
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(source).readline)
        return source.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except (UnicodeError, LookupError) as error:
        raise SyntaxError(str(error)) from None


def outline(text: str) -> Outline:
    """Raises SyntaxError."""
    padded = f"\n{text}"  # so that a definition on the first line follows a line end too
    kept, deferred = [], {}
    done = position = line = 0
    while found := _UP_TO_DEFINITION.match(padded, position):
        position = found.end()
        header = _HEADER.match(padded, position)
        body = header and _body(len(found[1])).match(padded, header.end())
        if body and body[0].strip():
            start, position = body.span()
            line += padded.count("\n", done, start)
            deferred[line] = (start - 1, position - 1)
            breaks = padded.count("\n", start, position)
            colon = padded.rindex("\n", 0, start) + 1
            colon += len(re.sub(r":\s*#.*$", ":", padded[colon:start]))
            kept += [padded[done:colon], " pass", "\n" * breaks]
            line, done = line + breaks, position
    try:
        return Outline(text, parse("".join([*kept, padded[done:]])[1:]), deferred)
    except SyntaxError:
        return Outline(text, parse(text))
