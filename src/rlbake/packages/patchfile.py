"""Read a patch file: a header that gives the reason and the versions, then a unified diff."""

import io
import re
from dataclasses import dataclass

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from unidiff import patch as unidiff
from unidiff.errors import UnidiffParseError

from rlbake.base.errors import InputError, did_you_mean

_FIELDS = ("reason", "versions", "upstream")
_DIFF_START = re.compile(r"^(diff |--- )", re.MULTILINE)
_NO_FILE = "/dev/null"
_SHAPE = "A patch starts with 'Reason: ...' and 'Versions: ...', then a blank line, then a unified diff."


@dataclass(frozen=True)
class Hunk:
    start: int  # lines of the old file that come before it
    old: tuple[str, ...]
    new: tuple[str, ...]


@dataclass(frozen=True)
class Edit:
    """What a patch does to one file, whose path is relative to site-packages."""

    path: str
    creates: bool
    removes: bool
    hunks: tuple[Hunk, ...]


@dataclass(frozen=True)
class PatchFile:
    reason: str
    versions: SpecifierSet
    upstream: str
    diff: str

    def fits(self, version: str) -> bool:
        return self.versions.contains(version, prereleases=True)


def parse(text: str, where: str) -> PatchFile:
    """`where` names the patch in errors."""
    start = _DIFF_START.search(text)
    if not start:
        raise InputError(f"{where} holds no unified diff.", _SHAPE)
    fields = _header(text[: start.start()], where)
    try:
        versions = SpecifierSet(fields["versions"])
    except InvalidSpecifier:
        raise InputError(
            f"{where}: Versions: '{fields['versions']}' is not a version range.",
            "Write it as in a requirement, such as '>=4.52.0,<4.52.4' or '==0.11.0'.",
        ) from None
    diff = text[start.start() :]
    edits(diff, where)
    return PatchFile(fields["reason"], versions, fields.get("upstream", ""), diff)


def edits(diff: str, where: str) -> tuple[Edit, ...]:
    try:
        files = unidiff.PatchSet(io.StringIO(diff, newline="\n"))
    except UnidiffParseError as error:
        raise InputError(
            f"{where}: the diff is malformed: {str(error).strip()}.",
            "Make it again with `diff -u` or `git diff`: editing a hunk leaves its line counts wrong.",
        ) from None
    if not files:
        raise InputError(f"{where} changes no file.", _SHAPE)
    return tuple(_edit(file, where) for file in files)


def _header(text: str, where: str) -> dict[str, str]:
    fields: dict[str, str] = {}
    key = ""
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        if key and line[0] in " \t":
            fields[key] = f"{fields[key]} {line.strip()}".strip()
            continue
        written, colon, value = line.partition(":")
        key = written.strip().lower()
        if not colon or key not in _FIELDS:
            suggestion = did_you_mean(key, _FIELDS) if colon else ""
            raise InputError(
                f"{where}:{number}: '{written}' is not a field of the header. {suggestion}".strip(),
                "The fields are Reason, Versions and Upstream. Indent a line to continue the one above.",
            )
        if key in fields:
            raise InputError(f"{where}:{number}: {written} is given twice.", "Join the two into one.")
        fields[key] = value.strip()
    for required in ("reason", "versions"):
        if not fields.get(required):
            raise InputError(f"{where} gives no {required.title()}.", _SHAPE)
    return fields


def _absent(name: str, timestamp: str | None) -> bool:
    """git calls a missing side /dev/null. `diff -N` dates it to the epoch, in local time."""
    return name == _NO_FILE or (timestamp or "").startswith(("1970-01-01", "1969-12-31"))


def _edit(file: unidiff.PatchedFile, where: str) -> Edit:
    # An editor may have left a space at the end of a header line.
    source, target = file.source_file.rstrip(" "), file.target_file.rstrip(" ")
    creates = _absent(source, file.source_timestamp) and file.is_added_file
    removes = _absent(target, file.target_timestamp) and file.is_removed_file
    written = source if removes else target
    path = written.partition("/")[2]
    if not written.startswith(("a/", "b/")) or {"", ".", ".."} & set(path.split("/")):
        raise InputError(
            f"{where}: '{written}' is not a path inside the package.",
            "Write paths as they lie under site-packages, after a/ or b/: b/transformers/video_utils.py.",
        )
    renames = not (creates or removes) and source.partition("/")[2] not in (path, f"{path}.orig")
    if file.is_binary_file or renames or not (len(file) or creates or removes):
        raise InputError(
            f"{where}: the change to {path} is a rename, a change of mode or binary.",
            "A patch edits, adds and removes text files. `git diff --no-renames` writes a rename that way.",
        )
    return Edit(path, creates, removes, tuple(_hunk(hunk) for hunk in file))


def _hunk(hunk: unidiff.Hunk) -> Hunk:
    old: list[str] = []
    new: list[str] = []
    sides: tuple[list[str], ...] = ()
    for line in hunk:
        if line.line_type == "\\":  # "No newline at end of file", said of the line above
            for side in sides:
                side[-1] = side[-1].removesuffix("\n")
            continue
        sides = {" ": (old, new), "-": (old,), "+": (new,)}.get(line.line_type, ())
        for side in sides:
            side.append(line.value.removesuffix("\n") + "\n")
    # With no old lines, the header counts the lines before the hunk instead of naming its first.
    return Hunk(hunk.source_start - bool(old), tuple(old), tuple(new))
