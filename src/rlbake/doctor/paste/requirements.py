"""Lines of a requirements file or of `pip freeze`: pins, ranges, addresses and editable installs."""

import re
from dataclasses import replace
from urllib.parse import parse_qs, unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import (
    InvalidSdistFilename,
    InvalidWheelFilename,
    parse_sdist_filename,
    parse_wheel_filename,
)

from rlbake.doctor.evidence import MAX_NOTES, Evidence, Mention, Source
from rlbake.doctor.names import FAMILIAR, NAME, canonical, clean_version

SHAPE = "requirements"

_COMMENT = re.compile(r"(?:^|\s)#.*")
_PER_LINE_OPTION = re.compile(r"(?:^|\s)--(?:hash|config-settings|global-option)[= ]\S+", re.I)
_RANGE = re.compile(rf"{NAME}\s?(?:\[[\w ,.-]{{0,200}}\])?\s{{0,40}}(?:\(?[=<>~!]=|[<>;]|$)", re.I)
_NAMED_ADDRESS = re.compile(
    rf"({NAME})\s?(?:\[([\w ,.-]{{0,200}})\])?\s{{0,9}}@\s{{0,9}}((?:[\w+]+://|file:)\S+)"
    r"(\s+;.*|(?<=;)\s.*|)",
    re.I,
)
_EDITABLE = re.compile(r"(?:-e\s|--editable[\s=])\s*(.+)", re.I)
_EDITABLE_COMMENT = re.compile(rf"#\s*editable .{{0,80}}\(({NAME})==(\S{{1,80}})\)", re.I)
_ADDRESS = re.compile(
    r"git\+\w+://\S+|(?:\w+://|\.{0,2}/)?[^\s:]+\.whl(?:[#?]\S*)?|https?://\S+\.whl\S*"
    r"|https?://\S+/[\w.-]+-\d[\w.]*\.tar\.gz(?:#\S*)?",
    re.I,
)
_LOCAL_PROJECT = re.compile(r"\.(?:\[\S*\])?|\.{0,2}/\S+")
_INCLUDE = re.compile(r"(?:-([rc])\s*|--(r)equirement[\s=]+|--(c)onstraint[\s=]+)(\S.*)", re.I)
_OPTION = re.compile(
    r"(?<!\S)(-[if](?=\s)|--(?:(?:extra-)?index-url|find-links|trusted-host|no-index|pre|(?:no"
    r"|only|prefer)-binary"
    r"|require-hashes|no-build-isolation|no-deps|use-feature))\b.*",
    re.I,
)


def include(line: str) -> tuple[str, bool] | None:
    """The file that a `-r` or `-c` line names, and whether it only constrains."""
    match = _INCLUDE.fullmatch(_COMMENT.sub("", line).strip())
    if not match:
        return None
    return match[4].strip("\"'"), (match[1] or match[2] or match[3]).lower() == "c"


class Requirements:
    def __init__(self, evidence: Evidence, bare_names: bool) -> None:
        self._evidence = evidence
        self._bare_names = bare_names
        self._announced: tuple[str, str | None] | None = None
        self.constraining = False

    def read(self, line: str) -> bool:
        if line.startswith("#"):
            if match := _EDITABLE_COMMENT.match(line):
                self._announced = canonical(match[1]), clean_version(match[2])
            return bool(match)
        if "#" in line:
            line = _COMMENT.sub("", line)
        line = line.removesuffix("\\").strip()
        if "--" in line:
            line = _PER_LINE_OPTION.sub("", line).strip()
            if not line:
                return True
        if option := _OPTION.search(line) if "-" in line else None:
            line = line[: option.start()].strip()
        mention = self._parse(line)
        if mention is None and (line or not option):
            return False
        if option and option[1].lower() != "--require-hashes":
            why = "installer options and index addresses belong in your uv settings"
            self._evidence.leftover(option[1].lower(), why)
        if mention and mention.name == "python":
            self._evidence.fact("python", mention.version or mention.specifier.strip("=~.*"))
        elif mention and mention.name:
            self._evidence.mention(replace(mention, line=self._evidence.line, constraint=self.constraining))
        return True

    def _parse(self, line: str) -> Mention | None:
        if editable := _EDITABLE.fullmatch(line):
            announced, self._announced = self._announced, None
            return self._address(editable[1].strip("\"'"), *(announced or ("", None)), editable=True)
        if "@" in line and (named := _NAMED_ADDRESS.fullmatch(line)):
            located = from_address(named[3].rstrip(";"), canonical(named[1]))
            return replace(located, extras=_extras(named[2]), marker=named[4].strip(" ;"))
        wheel = line.lower().endswith(".whl")
        if not wheel and _RANGE.match(line) and (mention := self._range(line)):
            return mention
        local = self._bare_names and (_LOCAL_PROJECT.fullmatch(line) or (wheel and " " not in line))
        return self._address(line) if local or ("/" in line and _ADDRESS.fullmatch(line)) else None

    def _address(
        self, address: str, name: str = "", version: str | None = None, editable: bool = False
    ) -> Mention:
        mention = from_address(address, name, version, editable)
        if not mention.name and mention.source and len(self._evidence.unnamed) < MAX_NOTES:
            self._evidence.unnamed.append((self._evidence.line, mention.source))
        return mention

    def _range(self, line: str) -> Mention | None:
        try:
            requirement = Requirement(line.lower())
        except InvalidRequirement:
            return None
        if not (requirement.specifier or self._bare_names) or not re.search("[a-zA-Z]", requirement.name):
            return None
        exact = [clause.version for clause in requirement.specifier if clause.operator in ("==", "===")]
        version = clean_version(exact[0]) if len(exact) == 1 else None
        if exact and not version and not exact[0].endswith(".*"):
            return None
        return Mention(
            # The index's "pytorch" is a placeholder that refuses to install.
            "torch" if requirement.name == "pytorch" else canonical(requirement.name),
            SHAPE,
            version,
            specifier="" if version else str(requirement.specifier),
            extras=_extras(",".join(requirement.extras)),
            marker=str(requirement.marker or ""),
        )


def _extras(text: str | None) -> tuple[str, ...]:
    return tuple(sorted(canonical(extra) for extra in re.findall(r"[\w.-]+", text or "")))


def from_address(address: str, name: str = "", version: str | None = None, editable: bool = False) -> Mention:
    """What an address says of a package. A wheel's file gives a version, and a folder may give no name."""
    address, _, fragment = address.partition("#")
    options = {key.lower(): values[0] for key, values in parse_qs(fragment).items()}
    extras = ""
    if bracket := re.search(r"\[([\w ,.-]*)\]$", address):
        address, extras = address[: bracket.start()], bracket[1]
    egg, _, egg_extras = options.get("egg", "").partition("[")
    leaf = unquote(address.partition("?")[0].replace("\\", "/").rstrip("/").rpartition("/")[2])
    build = ""
    if address.lower().startswith("git+"):
        # The last @ is the revision's unless a path follows it, as in ssh://git@host/project.
        scheme, _, rest = address[4:].partition("://")
        host, slash, path = rest.partition("/")
        path, _, revision = path.partition("@")
        source = Source("git", f"{scheme}://{host}{slash}{path}", revision)
        guess = path.rstrip("/").rpartition("/")[2].removesuffix(".git")
    else:
        remote = address.lower().startswith(("http://", "https://"))
        location = address if remote else unquote(re.sub(r"(?i)^file:(?://)?", "", address))
        source = Source("url" if remote else "path", location, sha256=options.get("sha256", "").lower())
        guess, version, build = _from_file_name(leaf) or ("", version, "")
        if not guess and not remote:
            # A folder's name may be a person's, so it names a package only where it is a well-known one.
            guess = _well_known(location)
    name = name or canonical(egg or guess)
    name = name if re.fullmatch(NAME, name) else ""
    source = replace(source, subdirectory=options.get("subdirectory", ""), editable=editable)
    return Mention(name, SHAPE, version, extras=_extras(extras or egg_extras), build=build, source=source)


def _well_known(location: str) -> str:
    folders = [canonical(part) for part in location.replace("\\", "/").rstrip("/").split("/")]
    return next((folder for folder in reversed(folders[-2:]) if folder in FAMILIAR), "")


def _from_file_name(leaf: str) -> tuple[str, str, str] | None:
    try:
        if leaf.lower().endswith(".whl"):
            name, version, build, _ = parse_wheel_filename(leaf.lower())
            return name, str(version), "".join(map(str, build))
        name, version = parse_sdist_filename(leaf.lower())
    except (InvalidWheelFilename, InvalidSdistFilename):
        return None
    return name, str(version), ""
