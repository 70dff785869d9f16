"""Ranks that fail together write the same pieces into one line: "KeyErrorKeyError: : 'a''a'"."""

import re

_TYPE = re.compile(r"(?:[a-z_]\w{0,40}\.){0,8}[A-Z]\w{0,60}?(?:Error|Exception)")
_SHORTEST_LINE = 12


def once(line: str) -> str:
    """The line as one rank wrote it. A line that is not such a mixture stays as it is."""
    if kind := _TYPE.match(line):
        rest = line[kind.end() :]
        if kind[0] in rest or rest.startswith(": :"):
            pieces = filter(None, (piece.strip(": ") for piece in rest.split(kind[0])))
            messages = {_unit(piece, ": ") for piece in pieces}
            if len(messages) <= 1:
                return f"{kind[0]}: {''.join(messages)}".strip()
    unit = _unit(line, " ")
    return unit if len(unit) >= _SHORTEST_LINE else line


def _unit(text: str, between: str) -> str:
    """The shortest text of which this is a repetition, with or without a separator."""
    for joint in ("", between):
        whole = text + joint
        period = (whole * 2).find(whole, 1)
        if 0 < period < len(whole):
            return whole[: period - len(joint)]
    return text
