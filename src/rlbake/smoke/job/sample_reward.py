"""Reward functions for a trainer's command. They differ between any two answers, so no advantage is zero."""

import zlib
from collections.abc import Iterable


def score(answer: object) -> float:
    return zlib.crc32(str(answer).encode(errors="replace")) / 2**32


def score_all(completions: Iterable[object], **_: object) -> list[float]:
    """One score for each answer of a batch."""
    return [score(completion) for completion in completions]
