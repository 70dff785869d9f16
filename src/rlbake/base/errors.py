"""The errors that reach a user. Each names its cause, a next step and an exit code."""

import difflib
import re
from collections.abc import Iterable
from typing import ClassVar


class RlbakeError(Exception):
    """Base of the family. The command line prints these without a traceback."""

    exit_code: ClassVar[int]

    def __init__(self, message: str, hint: str = "") -> None:
        self.message = redact(message)
        self.hint = redact(hint)
        super().__init__(self.message)


class VerdictError(RlbakeError):
    """The question was sound and the answer is no: unsatisfiable, drift, findings, a failed smoke job."""

    exit_code = 1


class InputError(RlbakeError):
    """An argument or a file is wrong."""

    exit_code = 2


class MachineError(RlbakeError):
    """The engine, network, disk or GPU let the command down."""

    exit_code = 3


_USERINFO = re.compile(r"(?<=://)(?:[^/\s:]*:\S*|[^/\s]+)@(?!sha256:|[0-9a-f]{40})")
_QUERY = re.compile(r"(https?://[^\s?]+)\?[^\s`'\")]+")
_CONDA_TOKEN = re.compile(r"(https?://[^/\s]+)/t/[^/\s]+")


def redact(text: str) -> str:
    """Hide what can be a credential in any address in `text`."""
    text = _USERINFO.sub("****@", text)
    text = _CONDA_TOKEN.sub(r"\1/t/****", text)
    return _QUERY.sub(r"\1?****", text)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence offering the nearest right spelling, or "" when nothing is near."""
    nearest = difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=0.6)
    return f"Did you mean '{nearest[0]}'?" if nearest else ""
