"""Apply patches to a wheel: exactly, or not at all."""

import re
from collections.abc import Sequence
from pathlib import Path

from rlbake.base.errors import VerdictError
from rlbake.model.lock import Package, Patch
from rlbake.packages.patchfile import Edit, Hunk, edits
from rlbake.packages.wheel_file import WheelFile


class _Mismatch(Exception):
    """An edit does not fit the file."""


def changes(wheel: Path, package: Package, patches: Sequence[Patch]) -> dict[str, bytes | None]:
    """The members that `patches`, taken in order, give new contents or remove (`None`)."""
    changed: dict[str, bytes | None] = {}
    with WheelFile(wheel) as archive:
        members = {path: member.filename for path, member in archive.files().items()}
        for patch in patches:
            name, subject = f"{patch.package}/{patch.name}", f"{package.name} {package.version}"
            for edit in edits(patch.diff, f"The locked patch {name}"):
                member = members.get(edit.path, edit.path)
                if member not in changed:
                    changed[member] = archive.read(member) if edit.path in members else None
                try:
                    changed[member] = _apply(edit, changed[member])
                except _Mismatch as reason:
                    raise VerdictError(
                        f"The patch {name} does not apply to {subject}: {edit.path}: {reason}.",
                        "Make the diff again from this version, or narrow the patch's Versions line.",
                    ) from None
    return changed


def mismatch(edit: Edit, data: bytes | None) -> str:
    """Why the edit does not apply to a file with these contents. Empty if it does."""
    try:
        _apply(edit, data)
    except _Mismatch as reason:
        return str(reason)
    return ""


def _apply(edit: Edit, data: bytes | None) -> bytes | None:
    if edit.path.endswith(".dist-info/RECORD"):
        raise _Mismatch("RECORD is written after the patches, and can't be patched")
    if edit.creates and data is not None:
        raise _Mismatch("the patch adds this file, but the wheel already has it")
    if not edit.creates and data is None:
        raise _Mismatch("the wheel has no such file")

    text = (data or b"").decode(errors="surrogateescape")
    # Patches are kept with LF endings, whatever git or an editor did to them on the way.
    crlf = 0 < text.count("\r\n") == text.count("\n")
    lines = re.findall(r"[^\n]*\n|[^\n]+", text.replace("\r\n", "\n") if crlf else text)

    result: list[str] = []
    done = shift = 0
    for number, hunk in enumerate(edit.hunks, 1):
        at = _locate(hunk, number, lines, hunk.start + shift, done)
        result += [*lines[done:at], *hunk.new]
        done, shift = at + len(hunk.old), at - hunk.start
    text = "".join([*result, *lines[done:]])

    if edit.removes:
        if text:
            raise _Mismatch("the patch removes this file, but the file holds more than the patch does")
        return None
    return (text.replace("\n", "\r\n") if crlf else text).encode(errors="surrogateescape")


def _locate(hunk: Hunk, number: int, lines: Sequence[str], expected: int, earliest: int) -> int:
    """Where the hunk's old lines stand: where it says, or else at the one place that holds them all."""

    def stands_at(index: int) -> bool:
        return earliest <= index <= len(lines) and tuple(lines[index : index + len(hunk.old)]) == hunk.old

    if stands_at(expected):
        return expected
    places = [index for index in range(len(lines)) if stands_at(index)] if hunk.old else []
    if len(places) == 1:
        return places[0]
    if places:
        raise _Mismatch(f"hunk {number} is not at line {expected + 1}, and fits {len(places)} other places")
    for line, (wanted, found) in enumerate(zip(hunk.old, lines[expected:], strict=False), expected + 1):
        if wanted != found:
            raise _Mismatch(f"hunk {number} expects {wanted!r} at line {line}, which reads {found!r}")
    raise _Mismatch(f"hunk {number} does not fit at line {expected + 1} of {len(lines)}")
