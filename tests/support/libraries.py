"""Pieces of source for the shared libraries that tests compile."""

import re
import struct

INIT = 'extern "C" void *PyInit__C() { return 0; }\n'
_FLAGS = {"": 0, "a": 1 << 20, "f": 1 << 21}


def fat_binary(*targets: str) -> str:
    """C source for nvcc's headers, for targets such as sm_90a, or compute_80/8.7 for PTX 8.7."""
    body = b""
    for target in targets:
        kind, number, suffix, major, minor = re.match(r"(\w+)_(\d+)([af]?)(?:/(\d+)\.(\d))?", target).groups(
            "0"
        )
        start = struct.pack("<HHIQ8x", 1 if kind == "compute" else 2, 0x101, 64, 8)
        body += start + struct.pack("<HHI8xQ24x", int(minor), int(major), int(number), _FLAGS[suffix])
    data = struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body
    listed = ",".join(map(str, data))
    return f'__attribute__((section(".nv_fatbin"), used)) unsigned char fat[] = {{{listed}}};\n'


def for_arm(library: bytes) -> bytes:
    return library[:18] + struct.pack("<H", 183) + library[20:]
