"""Tells glibc and CPython what to do with freed memory. Other C libraries are left alone."""

import ctypes
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3
_KEPT = 32 << 20


def return_freed() -> None:
    """glibc keeps what each thread has freed."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def keep_freed() -> None:
    """For a process that fills and drops large buffers, each of which the kernel would have to map anew."""
    if option := getattr(ctypes.CDLL(None), "mallopt", None):
        option(_M_TOP_PAD, _KEPT)
        option(_M_MMAP_THRESHOLD, _KEPT)


def with_room_to_recurse(work: Callable[[], T]) -> T:
    """CPython maps its frames in chunks of 16 kB, and unmaps one each time that a call returns out of it.

    This frame is so large that it gets a chunk of 1 MB, and the half that it leaves holds all deeper frames.
    """
    return work()


with_room_to_recurse.__code__ = with_room_to_recurse.__code__.replace(co_stacksize=1 << 16)
