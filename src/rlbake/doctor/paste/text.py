"""Bytes to lines: whatever the encoding and line ending, a bounded piece at a time."""

import codecs
import re
from collections.abc import Iterator
from typing import IO

from rlbake.base.errors import InputError

MAX_BYTES = 1 << 30
MAX_LINE = 1 << 14
_CHUNK = 1 << 20

WHAT_TO_PASTE = (
    "Paste the output of `pip freeze` (or `pip list`, `conda list`, or a collect_env script) "
    "and the whole traceback, as text.\nOr examine an environment itself: rlbake doctor --python PATH"
)

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_TEXT = (
    ((b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF"), "a picture"),
    ((b"\x1f\x8b", b"PK\x03\x04", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"), "an archive"),
    ((b"%PDF",), "a PDF"),
    ((b"\x7fELF",), "a program"),
)
_LINE_END = re.compile(r"\r*\n|[\r\x85\u2028\u2029]")


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("rlbake-cp1252", _as_windows_text)


def too_large(label: str) -> InputError:
    return InputError(
        f"{label} is larger than the limit of {MAX_BYTES >> 30} GiB",
        "Keep the end of it, where the failure is: tail -c 100M FILE | rlbake doctor -",
    )


def lines(stream: IO[bytes], label: str) -> Iterator[tuple[int, str]]:
    """Numbered lines. One longer than MAX_LINE comes in pieces that share its number."""
    chunk = stream.read(_CHUNK)
    decoder = _decoder(chunk, label)
    number, total, rest = 1, 0, ""
    while chunk:
        total += len(chunk)
        if total > MAX_BYTES:
            raise too_large(label)
        text = rest + decoder.decode(chunk)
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
        chunk = stream.read(_CHUNK)
    if rest := (rest + decoder.decode(b"", final=True)).rstrip("\r"):
        yield number, rest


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


def _decoder(head: bytes, label: str) -> codecs.IncrementalDecoder:
    for magics, what in _NOT_TEXT:
        if head.startswith(magics):
            raise InputError(f"{label} is {what}, not text", WHAT_TO_PASTE)
    for bom, encoding in _BOMS:
        if head.startswith(bom):
            return codecs.getincrementaldecoder(encoding)("replace")
    sample = head[:4096]
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) // 3 and min(even, odd) < len(sample) // 20 + 1:
        return codecs.getincrementaldecoder("utf-16-be" if even > odd else "utf-16-le")("replace")
    return codecs.getincrementaldecoder("utf-8-sig")("rlbake-cp1252")
