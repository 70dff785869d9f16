"""Bytes to lines: whatever the line ending, a bounded piece at a time."""

import re
from collections.abc import Iterator
from typing import IO

import webencodings

from rlbake.base.errors import InputError

MAX_BYTES = 1 << 30
MAX_LINE = 1 << 14
_CHUNK = 1 << 20

WHAT_TO_PASTE = (
    "Paste the output of `pip freeze` (or `pip list`, `conda list`, or a collect_env script) "
    "and the whole traceback, as text.\nOr examine an environment itself: rlbake doctor --python PATH"
)

_LINE_END = re.compile(r"\r*\n|[\r\x85\u2028\u2029]")


def too_large(label: str) -> InputError:
    return InputError(
        f"{label} is larger than the limit of {MAX_BYTES >> 30} GiB",
        "Keep the end of it, where the failure is: tail -c 100M FILE | rlbake doctor -",
    )


def lines(stream: IO[bytes], label: str) -> Iterator[tuple[int, str]]:
    """Numbered lines. One longer than MAX_LINE comes in pieces that share its number."""
    # A byte order mark, which PowerShell writes with its UTF-16, overrides the UTF-8.
    pieces_of_text, _ = webencodings.iter_decode(_chunks(stream, label), "utf-8")
    number, rest = 1, ""
    for decoded in pieces_of_text:
        text = rest + str(decoded)
        # The other half of a CRLF may be in the next chunk.
        held = "\r" if text.endswith("\r") else ""
        *whole, rest = _split(text.removesuffix(held))
        for line in whole:
            if len(line) <= MAX_LINE:
                yield number, line
            else:
                yield from ((number, piece) for piece in _pieces(line))
            number += 1
        *pieces, rest = _pieces(rest)
        yield from ((number, piece) for piece in pieces)
        rest += held
    if rest := rest.rstrip("\r"):
        yield number, rest


def _chunks(stream: IO[bytes], label: str) -> Iterator[bytes]:
    total = 0
    while chunk := stream.read(_CHUNK):
        total += len(chunk)
        if total > MAX_BYTES:
            raise too_large(label)
        yield chunk


def _split(text: str) -> list[str]:
    return text.split("\n") if text.isascii() and "\r" not in text else _LINE_END.split(text)


def _pieces(line: str) -> Iterator[str]:
    """Cut at spaces where there are any, so that no version is cut in two."""
    start = 0
    while len(line) - start > MAX_LINE:
        space = line.rfind(" ", start + MAX_LINE // 2, start + MAX_LINE)
        end = space if space > 0 else start + MAX_LINE
        yield line[start:end]
        start = end
    yield line[start:]
