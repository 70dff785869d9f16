"""Ask uv which versions satisfy some requirements on the image's platform, and choose one file of each."""

import datetime
import re
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import tomlkit
from packaging.utils import canonicalize_name, parse_wheel_filename

from rlbake.base.errors import InputError, MachineError, RlbakeError, VerdictError, redact
from rlbake.model.platform import PLATFORM
from rlbake.net import uv_settings
from rlbake.packages.reader.wheel_tags import GLIBC_MINOR, wheel_rank
from rlbake.resolve.python_metadata import Metadata

_LAST_DAY = datetime.date(9000, 1, 1)  # Neither Python nor uv can count to the day after 9999-12-31.
_NETWORK_HINT = "Check the network, and uv's index, proxy and credential settings."


@dataclass(frozen=True)
class Pin:
    name: str
    version: str
    filename: str
    sha256: str | None
    size: int | None
    url: str
    """Where the file is just now. It may name a mirror, so it is never stored."""
    uploaded: datetime.date | None = None


@dataclass(frozen=True)
class Question:
    requirements: Sequence[str]
    python_version: str = "3.12"
    as_of: datetime.date | None = None
    overrides: Sequence[str] = ()
    constraints: Sequence[str] = ()
    prefer: Mapping[str, str] = field(default_factory=dict)
    """Versions to keep where they still fit."""
    prefer_files: frozenset[str] = frozenset()
    """File names to keep where their version stays."""
    python: Path | None = None
    """The interpreter that runs an sdist's code when its metadata can't be read without that."""
    no_deps: bool = False
    sdists_only: bool = False
    wheels_only: Collection[str] = ()
    """Packages whose sdists are neither chosen nor run."""
    later: Mapping[str, datetime.date] = field(default_factory=dict)
    """Packages that have a date of their own in place of `as_of`."""
    known: Sequence[Metadata] = ()
    """What these sdists depend on, so that their code is not run to find out."""
    may_install_torch: bool = True
    """Whether uv may download torch, which is gigabytes, to run an sdist's code."""
    timeout: float | None = None
    """The seconds after which the search is given up."""


@dataclass(frozen=True)
class Answer:
    pins: dict[str, Pin]
    warnings: tuple[str, ...] = ()


class Unsatisfiable(VerdictError):
    """No set of versions meets the requirements. `explanation` and `remarks` are uv's own words."""

    def __init__(self, explanation: str, remarks: Sequence[str] = ()) -> None:
        self.explanation = redact(explanation)
        self.remarks = tuple(map(redact, remarks))
        super().__init__(f"The requirements cannot all be met:\n{explanation}", "\n".join(remarks))


class UnknownPackage(InputError):
    """No index has a project that was asked for by name."""

    def __init__(self, name: str) -> None:
        self.name = name
        super().__init__(f"There is no package '{name}' on the index.", "Check its spelling.")


class UnreadableSdist(VerdictError):
    """uv could not get an sdist to say what it depends on."""

    def __init__(self, name: str, version: str, log: str) -> None:
        self.name, self.version = name, version
        super().__init__(
            f"{name} {version} comes only as source, and its build fails:\n{log}",
            "Ask for a version that has a wheel.",
        )


class NeedsTorch(UnreadableSdist):
    """The sdist's code needs torch, and the question did not allow that."""


def ask(question: Question) -> Answer:
    if not question.requirements:
        return Answer({})
    # uv's output holds the index's address, so it lives only as long as this folder.
    with tempfile.TemporaryDirectory(prefix="rlbake-") as name:
        folder = Path(name)
        output = folder / "pylock.toml"
        output.write_text(_preferences(question.prefer))
        command = _command(question, folder, output)
        try:
            done = uv_settings.run(*command, own=_settings(question), timeout=question.timeout)
        except subprocess.TimeoutExpired:
            raise VerdictError(f"The resolver found no answer in {question.timeout} seconds.") from None
        if done.returncode:
            raise _failure(done.stderr, question)
        entries = tomllib.loads(output.read_text()).get("packages", ())
    pins = (_pin(entry, question) for entry in entries)
    warnings = re.findall(r"(?m)^warning: (.*(?:is yanked|does not have an extra).*)$", done.stderr)
    return Answer({pin.name: pin for pin in pins}, tuple(map(redact, warnings)))


def _preferences(versions: Mapping[str, str]) -> str:
    """uv keeps the versions that it finds in its output file."""
    packages = [{"name": name, "version": version} for name, version in versions.items()]
    return tomlkit.dumps({"lock-version": "1.0", "created-by": "rlbake", "packages": packages})


def _settings(question: Question) -> dict[str, Any]:
    entries = [
        {
            "name": known.name,
            "version": known.version,
            "requires-dist": list(known.requires),
            "provides-extra": list(known.extras),
        }
        | ({"requires-python": known.python} if known.python else {})
        for known in question.known
    ]
    return {"dependency-metadata": entries} if entries else {}


def _command(question: Question, folder: Path, output: Path) -> list[str]:
    def listed(name: str, lines: Iterable[str]) -> str:
        (folder / name).write_text("".join(f"{line}\n" for line in lines))
        return str(folder / name)

    command = ["pip", "compile", listed("requirements.in", question.requirements)]
    command += ["--format", "pylock.toml", "--output-file", str(output), "--no-header"]
    command += ["--python", str(question.python or sys.executable)]
    command += ["--python-version", question.python_version]
    command += ["--python-platform", f"{PLATFORM.machine}-manylinux_2_{GLIBC_MINOR}"]
    command += ["--resolution", "highest", "--no-universal", "--no-sources", "--no-upgrade"]
    if question.as_of:
        command += ["--exclude-newer", _end_of(question.as_of)]
    for name, day in question.later.items():
        command += ["--exclude-newer-package", f"{name}={_end_of(day)}"]
    for name in sorted(question.wheels_only):
        command += ["--only-binary", name]
    if question.overrides:
        command += ["--overrides", listed("overrides.in", question.overrides)]
    if question.constraints:
        command += ["--constraints", listed("constraints.in", question.constraints)]
    if not question.may_install_torch:
        command += ["--build-constraints", listed("build.in", ["torch<0"])]
    if question.no_deps:
        command += ["--no-deps"]
    if question.sdists_only:
        command += ["--no-binary", ":all:"]
    return command


def _end_of(day: datetime.date) -> str:
    """A bare date would be read in the host's time zone."""
    return f"{min(day, _LAST_DAY) + datetime.timedelta(days=1)}T00:00:00Z"


def _filename(file: Mapping[str, Any]) -> str:
    name: str | None = file.get("name")
    return name or unquote(urlsplit(file.get("url") or file["path"]).path.rpartition("/")[2])


def _pin(entry: Mapping[str, Any], question: Question) -> Pin:
    name = canonicalize_name(entry["name"])
    ranks = {
        _filename(wheel): wheel_rank(_filename(wheel), question.python_version)
        for wheel in entry.get("wheels", ())
    }

    def merit(wheel: Mapping[str, Any]) -> tuple[Any, ...]:
        filename = _filename(wheel)
        build = parse_wheel_filename(filename)[2]
        return filename in question.prefer_files, -(ranks[filename] or 0), build, filename

    fitting = [wheel for wheel in entry.get("wheels", ()) if ranks[_filename(wheel)] is not None]
    file = max(fitting, key=merit) if fitting and not question.sdists_only else entry.get("sdist")
    if file is None and "path" in entry.get("archive", {}):
        file = entry["archive"]
    if file is None:
        raise InputError(
            f"'{name}' is required by its address, not from the index.",
            f"Add [sources.{name}] to the variant, with the hash or commit to lock.",
        )
    url = file.get("url") or Path(file["path"]).absolute().as_uri()
    sha256 = file.get("hashes", {}).get("sha256")
    uploaded = file["upload-time"].date() if "upload-time" in file else None
    return Pin(name, entry["version"], _filename(file), sha256, file.get("size"), url, uploaded)


def _failure(stderr: str, question: Question) -> RlbakeError:
    report = stderr[max(stderr.find("error: "), 0) :].strip()
    body, *hints = re.split(r"\n+\s*hint: ", report)
    remarks = [" ".join(hint.split()) for hint in hints]
    said = "\n".join(f"  {line}" for line in report.splitlines()[-40:])

    if "missing an upload date" in stderr and "No solution found" in body:
        return MachineError(
            f"The index gives no upload dates, so 'as-of' rules out all its files:\n{said}",
            "Lock against an index that gives them, or set `exclude-newer = false` on this one's "
            "[[index]] in uv.toml. Building from a lock needs no dates.",
        )
    if re.search(r"could not be queried|403 Forbidden|network (was|is) disabled|connectivity is dis", report):
        return MachineError(f"uv could not read the index:\n{said}", _NETWORK_HINT)
    if re.search(
        r"cause: (Failed to fetch|error sending request|HTTP status|Request failed|.*timed out)", body
    ):
        return MachineError(f"uv could not reach the index:\n{said}", _NETWORK_HINT)
    if "No space left on device" in body:
        return MachineError(
            f"The disk is full:\n{said}", "Free some room, for instance with `uv cache clean`."
        )
    if built := re.match(r"error: Failed to (?:download and )?build `([\w.-]+)==([^`]+)`", body):
        needs_torch = not question.may_install_torch and re.search(r"(?s)No solution found.*\btorch\b", body)
        kind = NeedsTorch if needs_torch else UnreadableSdist
        return kind(canonicalize_name(built[1]), built[2], said)
    if body.startswith("error: No solution found"):
        explanation = re.sub(r"(?m)^(  cause: | {9})", "  ", body.partition("\n")[2])
        asked = {canonicalize_name(re.split(r"[^\w.-]", line)[0]) for line in question.requirements}
        for name in re.findall(r"([\w.-]+)(?:\[\S+\])? was not found in the package registry", explanation):
            if name in asked:
                return UnknownPackage(name)
        return Unsatisfiable(explanation, remarks)
    if re.search(r"(?i)pars(e|ing)|URL dependenc|conflicting URLs", body):
        return InputError(
            f"uv refused its input:\n{said}", "Correct the requirement or setting that it names."
        )
    return MachineError(f"uv failed:\n{said}", _NETWORK_HINT)
