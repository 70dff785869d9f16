"""The header that makes a squashfs a SIF file, Apptainer's format.

`apptainer sif add` would write the same, but it copies the gigabytes, and gives each file a random identity.
"""

import struct

# The header, padding, room for 48 descriptors as Apptainer leaves it, and padding to a whole page.
DATA_OFFSET = 32768
_TABLE_OFFSET, _TABLE_LENGTH = 4096, 48
_HEADER = struct.Struct("<32s10s3s3s16s8q")
_DESCRIPTOR = struct.Struct("<i?3I7q128s384s")
_PARTITION, _SQUASHFS, _PRIMARY_SYSTEM, _FIRST_GROUP = 0x4004, 1, 2, 0xF0000001
_ARCHITECTURES = {"amd64": b"02", "arm64": b"04"}


def header(squashfs_size: int, architecture: str, identity: bytes, mtime: int) -> bytes:
    """The first DATA_OFFSET bytes of a SIF file whose only object is the squashfs that follows them."""
    code = _ARCHITECTURES[architecture]
    table_size = _TABLE_LENGTH * _DESCRIPTOR.size
    table_end = _TABLE_OFFSET + table_size
    padded_size = DATA_OFFSET - table_end + squashfs_size
    start = _HEADER.pack(
        *(b"#!/usr/bin/env run-singularity\n", b"SIF_MAGIC", b"01", code, identity),
        *(mtime, mtime),  # Created, modified.
        *(_TABLE_LENGTH - 1, _TABLE_LENGTH),  # Descriptors: free, in all.
        *(_TABLE_OFFSET, table_size, table_end, padded_size),
    )
    descriptor = _DESCRIPTOR.pack(
        *(_PARTITION, True, 1, _FIRST_GROUP, 0),  # Type, used, number, group, linked object.
        *(DATA_OFFSET, squashfs_size, padded_size),
        *(mtime, mtime, 0, 0, b""),  # Created, modified, user, group, name.
        struct.pack("<ii3s", _SQUASHFS, _PRIMARY_SYSTEM, code),
    )
    return (start.ljust(_TABLE_OFFSET, b"\0") + descriptor).ljust(DATA_OFFSET, b"\0")
