"""Reports from macOS and Windows: how to tell them, and which commands work there."""

import re
from dataclasses import replace

from rlbake.doctor.case import Case, Cause

MACOS, WINDOWS = "macOS", "Windows"
# The escapes are cmd's words in Chinese, and what is left of them when its GBK is read as UTF-8.
WINDOWS_SHELL = r"is not recognized as (?:an internal|the name)|cmdlet|\u4e0d\u662f\u5185\u90e8|' \u06b2"

_SIGNS = {
    MACOS: r"\bmac ?(?:os|book)|\bos ?x\b|(?<![\w/.-])mac(?![\w/-]| address)|\bon darwin\b|\bapple silicon",
    WINDOWS: rf"win[_-]amd64|\bwin(?:dows)? ?1[01]\b|\b[a-z]:\\|\bwinerror\b|{WINDOWS_SHELL}"
    # In lower case, the word is as often about attention, frames or terminals.
    r"|(?<!sliding )(?<!context )\b(?-i:W)indows(?![a-z])|^windows\b|\bwindows (?:os|pc|system|machine|user)"
    r"|(?:\b(?:on|in|under|for|use|using|native|os|is) |: ?|-|[^\x00-\x7f] ?)windows(?![a-z]| of\b)",
}
# A requirement's marker names a system that need not be the user's, and so does "it works on my Mac".
_NOT_THEIRS = re.compile(
    r"""platform\w* ?[=!]= ?['"]\w+|(?<!not )\b(?:works|worked|fine) (?:well )?on (?:my |an? )?\w+""", re.I
)
# People write from a laptop about a container or a server.
_OF_LINUX = re.compile(
    r"\b(?:ubuntu|debian|centos|wsl2?|docker|ssh)\b|\$'\\r'|/(?:home|root)/|-linux-gnu|\blib[\w+.-]{1,60}\.so\b",
    re.I,
)
_LINUX_ONLY = re.compile(
    r"\b(?:apt-get|systemctl|ldconfig|ldd|modprobe|dmesg|sysctl|nvidia-ctk|LD_LIBRARY_PATH|LD_PRELOAD|GLIBC_TUNABLES"
    r"|libstdcxx-ng|libnuma|gxx|ip -o|ss -|hostname -[iI])|/(?:proc|dev/shm|etc/ssl|usr/local/cuda)"
)
_NOT_ON = {
    MACOS: re.compile(
        r"\b(?:wsl|winget|nvidia-smi|cuda-toolkit)\b|install.*flash.attn|\$env:|\bsed (?:-E )?-i|cp --backup"
    ),
    WINDOWS: re.compile(
        r"(?:^|[&|;] )(?:export|unset|ulimit|find|sed|grep|df|tail|cp|read|sudo|which|\.|\w+=\S*) |/bin/"
        # PowerShell has $(...) too, but does not pass double quotes on to a program.
        r"""|\$\((?!python -c '[^'"]*'\))"""
    ),
}
_APT = re.compile(r"(?:apt-get update && )?apt-get install -y ([\w+ -]+)")
_COMPILERS = ("build-essential", "gcc", "g++", "make")
# These have the same name in Homebrew as in Debian.
_IN_HOMEBREW = ("cmake", "ffmpeg", "git", "git-lfs", "wget")
_PLAIN_VARIABLES = re.compile(r"export(?: \w+=[\w.:,]+)+")


def own_text(case: Case) -> str:
    """The input, less the systems that it names and that are not the user's."""
    return _NOT_THEIRS.sub("", case.text)


def named_in(case: Case) -> str | None:
    """None for Linux, which is assumed unless the input shows another system."""
    if case.evidence.on_linux or "glibc" in case.inventory.host or re.search(r"\bwsl", case.text, re.I):
        return None
    if case.evidence.on_windows or case.evidence.on_macos:
        return WINDOWS if case.evidence.on_windows else MACOS
    text = own_text(case)
    return next((system for system, signs in _SIGNS.items() if re.search(signs, text, re.I)), None)


def adapted(case: Case, cause: Cause) -> Cause:
    """The cause, with only those commands that the user's system can run."""
    system, evidence = named_in(case), case.evidence
    by_its_paths = evidence.on_windows or evidence.on_macos
    if system is None or (not by_its_paths and _OF_LINUX.search(case.text)):
        return cause
    commands = [_translated(command, system) for command in cause.commands]
    if None in commands:
        remark = f"The input is from {system}, so a command that needs another system is left out."
        cause = replace(cause, remarks=(*cause.remarks, remark))
    if commands[:1] != list(cause.commands[:1]):
        cause = replace(cause, tried=(), tested=False, resolves=False)
    return replace(cause, commands=tuple(filter(None, commands)))


def _translated(command: str, system: str) -> str | None:
    if system == MACOS and (apt := _APT.fullmatch(command)):
        if apt[1].split()[0] in _COMPILERS:
            return "xcode-select --install"
        return f"brew install {apt[1]}" if apt[1] in _IN_HOMEBREW else None
    if _LINUX_ONLY.search(command):
        return None
    if system == WINDOWS and _PLAIN_VARIABLES.fullmatch(command):
        return "; ".join(f'$env:{name}="{value}"' for name, value in re.findall(r"(\w+)=(\S+)", command))
    return None if _NOT_ON[system].search(command) else command
