"""What an error's text tells: which failure came first, and which packages and names it points at.

Only names of code are taken from a message. Its free text can hold a host, a user or a token.
"""

import re
from collections.abc import Sequence

from rlbake.doctor.evidence import Failure
from rlbake.doctor.names import imported, requirement_for

# A process that dies in native code leaves no exception, only a line from the shell or the launcher.
CRASH = r"segmentation fault|illegal instruction|\(core dumped\)|\bsigsegv\b|^killed$"

# A person's words for a run that has stopped. The escape is Chinese for "stuck".
HANG = r"\b(?:hang|hung|stuck|struck (?:in|at)|freez|frozen|stall|deadlock)|\u5361[\u4f4f\u6b7b\u5728]"

# A person's words for a run that started and then went wrong, which no failed import explains.
# In "I am stuck", it is the person who has stopped.
OF_A_RUN = re.compile(
    rf"(?<!\bi am )(?<!\bi'm )(?<!\bim )(?<!\bi got )(?<!\bpip )(?:{HANG})"
    r"|\b(?:nan|garbage|gibberish|oom)\b",
    re.I,
)

# A person's words for releases that do not go together. The escapes: compatible, conflict, install, depend.
MISFIT = re.compile(
    r"compatib|conflict|mismatch|\b(?:install|import)(?!ed\b|ant)|dependenc|work (?:together|with each other)"
    "|\u517c\u5bb9|\u51b2\u7a81|\u5b89\u88c5|\u4f9d\u8d56",
    re.I,
)

OF_A_BUG = ("AttributeError", "TypeError", "KeyError", "IndexError", "NameError", "UnboundLocalError")

NO_MODULE = re.compile(r"no module named [`'\"]?([a-z_](?:[\w.]|-(?=\w)){0,200})", re.I)
# Quotes get lost in titles and retyped messages, and Markdown eats a symbol's first underscore.
NO_NAME = re.compile(
    r"can(?: ?not|n?'t) import (?:name )?[`'\"]?(\w{1,100})[`'\"]?"
    r" from [`'\"]?(?!partially)([a-z_][\w.]{0,200}\b)",
    re.I,
)
NO_ATTRIBUTE = re.compile(r"module '?([a-z_][\w.]{0,200})'? has no attribute '?(\w{1,100})", re.I)
# torch's C++ names, and those of its stable C interface, which grows with each release.
NO_SYMBOL = re.compile(
    r"undefined symbol:\s*(?:_?Z(?:T[VI])?N?K?\d(?:c10|at|torch|caffe2)|(?:aoti_)?torch_[a-z])", re.I
)
_ATTRIBUTE = re.compile(
    r"(?:'(\w{1,80})'(?: object)?|<class '[\w.]{0,200}\.(\w{1,80})'>|: (\w{1,80}))"
    r" (?:has no|does not have the) attribute '?(\w{1,100})"
)
_NO_INDEXING = re.compile(r"'([A-Z]\w{1,80})' object is not subscriptable")
_LIBRARY = re.compile(r"[\w./+-]{1,400}\.so\b", re.I)
_SYMBOL = re.compile(
    r"(?:import name|attribute|keyword argument) '?(\w{3,100})|module named '([\w.]{3,200})'"
    r"|(\w{3,100})\(\) (?:takes|missing)",
    re.I,
)
_WRAPPER = re.compile(
    r"engine ?core|initialization failed|failed to (?:import|start|be inspected)|ray::|actor died"
    r"|see root cause"
    r"|failed to become (?:healthy|ready)|scheduler died|connection closed by peer|remote process exited"
    r"|child ?failed|worker died|actor is dead|non-zero exit status|ninja build failed"
    r"|error building extension|object's requirements defined correctly|unhandled (?:system|cuda) error"
    r"|nccl error\b.{0,200}\binvalid usage|^ncclinvalidusage"
    r"|error in call to target|invocation of \w+ method failed|engine process|^$|^\W*$",
    re.I,
)
_NAMING = re.compile(r"module \S+ has no attribute|cannot import|\w\(\) (?:got|takes|missing) ", re.I)
_OF_AN_INTERFACE = ("importerror", "modulenotfounderror", "attributeerror", "typeerror")
_TYPE = re.compile(r"[a-z]{1,50}(?:error|exception)|exception", re.I)


def is_a_wrapper(failure: Failure) -> bool:
    """Whether it only reports that something else failed."""
    return bool(_WRAPPER.search(failure.message))


def is_a_crash(failure: Failure) -> bool:
    """Whether it only says that the process died. The reason, if any, is in the lines before it."""
    return bool(re.search(rf"{CRASH}|abort signal|^aborted$", failure.message, re.I))


def is_raised_by_an_import(failure: Failure) -> bool:
    """Whether a module's own statement failed while another module was importing it."""
    if len(failure.frames) < 2:
        return False
    importer, module = failure.frames[-2:]
    return module.function == "<module>" and importer.text.startswith(("from ", "import "))


def in_order(failures: Sequence[Failure]) -> list[Failure]:
    """The likeliest root first. A line without a traceback may be a warning that the run survived."""
    return sorted(failures, key=lambda f: (is_a_wrapper(f), not f.frames, f.line))


def described(failure: Failure) -> str:
    """The failure by its type and place, and not by its message."""
    kind = failure.type if _TYPE.fullmatch(failure.type) else "failure"
    frame = next((frame for frame in reversed(failure.frames) if frame.path), None)
    place = ""
    if frame and frame.checkout:
        # People keep their own scripts in a checkout, and name them after themselves.
        place = f", raised in a checkout of {imported(frame.module)}"
    elif frame:
        place = f", raised in {imported(frame.module)} ({frame.path.rpartition('/')[2]}:{frame.line})"
    return f"the {kind} on line {failure.line} of the input{place}"


def packages_in(failure: Failure) -> list[str]:
    """The packages that a failure points at, the most likely first."""
    text = failure.text
    modules = [match[1] for pattern in (NO_MODULE, NO_ATTRIBUTE) for match in pattern.finditer(text)]
    modules += filter(None, [library_of(failure)])
    modules += [match[2] for match in NO_NAME.finditer(text)]
    modules += ["torch"] if NO_SYMBOL.search(text) else []
    frames = [frame.module for frame in reversed(failure.frames) if frame.path]
    return list(dict.fromkeys(map(imported, [*frames[:1], *modules, *frames[1:]])))


def library_of(failure: Failure) -> str:
    """The top-level module of the compiled file that the error names."""
    found = _LIBRARY.search(failure.text)
    if found is None:
        return ""
    _, installed, inside = found[0].rpartition("-packages/")
    parts = [re.split(r"[.-]", part)[0] for part in inside.split("/")]
    return parts[0] if installed else next(filter(requirement_for, reversed(parts)), "")


def missing_attribute(failure: Failure) -> tuple[str, str] | None:
    """The class and the attribute. One of Python's own classes only shows that a wrong value was passed."""
    if found := _NO_INDEXING.search(failure.headline):
        owner, name = found[1], "__getitem__"
    elif (found := _ATTRIBUTE.search(failure.headline)) and not NO_ATTRIBUTE.search(failure.headline):
        owner, name = next(filter(None, found.groups()[:3])), found[4]
    else:
        return None
    return None if owner.islower() or owner == "NoneType" else (owner, name)


def statement(failure: Failure) -> str:
    """The error's own words. Later lines are often the reporter's, unless the first says almost nothing."""
    is_whole = len(failure.message) >= 40 or NO_MODULE.search(failure.message)
    return failure.message if is_whole else " ".join([failure.message, *failure.detail[:3]])


def is_about_an_interface(failure: Failure) -> bool:
    """Whether it says that something is missing or was called wrongly."""
    unpacking = "to unpack" in failure.message
    return unpacking or failure.type.lower() in _OF_AN_INTERFACE or bool(symbols_in(failure))


def names_what_differs(failure: Failure) -> bool:
    """Whether it is about a name or a call. Other errors of the same types also come from bad data."""
    importing = failure.type.lower() in ("importerror", "modulenotfounderror")
    return importing or bool(missing_attribute(failure) or _NAMING.search(failure.headline))


def may_be_a_mismatch(failure: Failure) -> bool:
    """Whether packages that do not fit fail in this way. A timeout or a full GPU is not worth a search."""
    refused = failure.type.lower() in ("valueerror", "") and not re.search(CRASH, failure.message, re.I)
    return refused or is_about_an_interface(failure)


def symbols_in(failure: Failure) -> list[str]:
    """The names that the message says are missing or miscalled, to look for in source code."""
    return [next(filter(None, groups)) for groups in _SYMBOL.findall(failure.message)]
