"""Conda's packages, from `conda list`, `conda list --export` or an environment file."""

import re

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from rlbake.doctor.evidence import Evidence, Mention
from rlbake.doctor.names import FAMILIAR, NAME, canonical, clean_version, spoken

SHAPE = "conda"

_PYTHON_BUILD = re.compile(r"(?:^|_)(?:py|cp\d)|py\d{2}|<pip>", re.I)
_NATIVE = re.compile(
    r"-.*|lib(?!rosa|cst|clang).*|(?:cuda|xorg|gcc|gxx|mkl|intel|aws|font|binutils|sysroot|ld-impl)(?:-.*)?"
    r"|cudatoolkit.*|cudnn|nccl|pytorch-(?:cuda|mutex)|python-abi|openssl|ca-certificates|ncurses|readline"
    r"|sqlite|tk|tzdata|xz|zlib|zstd|bzip2|ffmpeg|git|blas|make|expat|nodejs|cpuonly|.*-linux-64"
)
_CUDA_BUILD = re.compile(r"cuda(\d\d)\.?(\d)")
_KEY = re.compile(r"(name|channels|dependencies|prefix|variables):\s*(?:\S+|\[.*\]|(['\"]).*\2)?", re.I)
_SPEC = re.compile(r"(?:[\w./-]{1,80}::)?([\w.-]{1,80})(?:\s?(==?)\s?([^\s=]{1,60})(?:=(\S{1,120}))?)?", re.I)
_RANGE = re.compile(r"(?:[\w./-]{1,80}::)?([\w.-]{1,80})\s?((?:[<>]=?|[!~]=)\s?\d[\w.,*<>=! ]{0,80})")
_SPACED = re.compile(r"^([\w.-]{1,80}) (?=\d)")


def is_python_package(name: str, build: str) -> bool:
    """Conda's build string tells. Where there is none, the name has to."""
    name = spoken(name)
    return name in FAMILIAR or (bool(_PYTHON_BUILD.search(build)) if build else not _NATIVE.fullmatch(name))


def record(evidence: Evidence, name: str, version: str, build: str = "", channel: str = "") -> None:
    """File one conda package as Python itself, as a Python package, or as something else."""
    cleaned = clean_version(version.removesuffix(".*"))
    from_pip = channel.lower() == "pypi" or build.lower() in ("pypi_0", "<pip>")
    written, name = name.lower(), canonical(name) if from_pip else spoken(name)
    if name == "python":
        if cleaned:
            evidence.fact("python", cleaned)
        return
    if name == "torch" and (cuda := _CUDA_BUILD.search(build.lower())):
        evidence.fact("cuda", f"{cuda[1]}.{cuda[2]}")
    if (from_pip or is_python_package(name, build)) and re.fullmatch(NAME, name):
        # With no build, conda's `numpy=1.26` means 1.26.*.
        loose = cleaned and not build and cleaned.count(".") < 2
        if loose:
            evidence.mention(Mention(name, SHAPE, specifier=f"=={cleaned}.*", line=evidence.line))
        else:
            evidence.mention(Mention(name, SHAPE, cleaned, line=evidence.line))
    else:
        evidence.leftover(written, "a conda package that is not a Python one")


class CondaExport:
    """Reads by line and not as YAML, because a paste easily loses its indentation."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._section = ""

    def read(self, line: str) -> bool:
        line = line.partition(" #")[0].rstrip()
        if ":" in line and (key := _KEY.fullmatch(line)):
            self._section = key[1].lower()
            return True
        item = line.removeprefix("-").strip().strip("'\"")
        if line.startswith("-") and self._section in ("channels", "variables"):
            if "=" not in item and " " not in item:
                return True
        elif item.lower() == "pip:":
            self._section = "pip"
            return True
        listed = self._section == "dependencies" and line.startswith("-")
        if listed and (ranged := _RANGE.fullmatch(item)):
            return self._range(spoken(ranged[1]), ranged[2])
        item = _SPACED.sub(r"\1=", item) if listed else item
        spec = _SPEC.fullmatch(item) if "=" in item or listed else None
        if not spec:
            return False
        name, operator, version, build = spec.groups("")
        # Conda's entries may go on after pip's, where the single = tells them apart.
        resumed = self._section == "pip" and line.startswith("-")
        if operator == "=" and version[0].isdigit() and (listed or resumed or build):
            record(self._evidence, name, version, build)
        elif listed and operator == "==":
            record(self._evidence, name, version, build or ("py" if spoken(name) in FAMILIAR else ""))
        elif listed and name.lower() == "python":
            pass
        elif listed and not operator:
            record(self._evidence, name, "")
        else:
            return False
        return True

    def _range(self, name: str, clauses: str) -> bool:
        if name == "python":
            return True
        if not is_python_package(name, ""):
            record(self._evidence, name, "")
            return True
        try:
            specifier = str(SpecifierSet(clauses))
        except InvalidSpecifier:
            return False
        self._evidence.mention(Mention(name, SHAPE, specifier=specifier, line=self._evidence.line))
        return True
