"""The reward function that verl loads by path."""

import zlib


def compute_score(solution_str: str, **_: object) -> float:
    """Differs between any two answers, so that no group's advantage is zero."""
    return zlib.crc32(solution_str.encode(errors="replace")) / 2**32
