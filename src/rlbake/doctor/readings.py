"""What an error says by itself, when no finding explains it.

Only names of code are taken from the message. Its free text can hold a host, a user or a token.
"""

import re
from collections.abc import Sequence

from rlbake.check import Finding
from rlbake.doctor.evidence import Failure
from rlbake.doctor.inventory import Inventory
from rlbake.doctor.names import FAMILIAR, as_listed, imported

# A process that dies in native code leaves no exception, only a line from the shell or the launcher.
CRASH = r"segmentation fault|illegal instruction|\(core dumped\)|\bsigsegv\b|^killed$"

_NO_MODULE = re.compile(r"no module named '?([a-z_][\w.]{0,200})", re.I)
_NO_NAME = re.compile(r"cannot import name '(\w{1,100})' from '([a-z_][\w.]{0,200})'", re.I)
_NO_ATTRIBUTE = re.compile(r"module '([a-z_][\w.]{0,200})' has no attribute '(\w{1,100})'", re.I)
_NO_SYMBOL = re.compile(r"undefined symbol:\s*_ZN?K?\d(?:c10|at|torch)", re.I)
_LIBRARY_OF = re.compile(r"(?:-packages/|^\w+: )([a-z_]\w{0,60})[\w./-]{0,200}\.so\b", re.I)
_SYMBOL = re.compile(
    r"(?:import name|attribute|keyword argument) '?(\w{3,100})|module named '([\w.]{3,200})'"
    r"|(\w{3,100})\(\) (?:takes|missing)",
    re.I,
)
_WRAPPER = re.compile(
    r"engine core|initialization failed|failed to import|ray::|actor died|see root cause|child ?failed", re.I
)
_OF_A_MISMATCH = ("", "importerror", "modulenotfounderror", "attributeerror", "typeerror", "valueerror")
_TYPE = re.compile(r"[a-z]{1,50}(?:error|exception)|exception", re.I)

# Faults of a run and not of a stack: the pattern, what it means, and what to try.
_NOT_VERSIONS = (
    (
        r"cuda (?:error: )?out of memory|torch\.outofmemoryerror",
        "The GPU ran out of memory.",
        "Lower rollout.gpu_memory_utilization, the micro-batch size or the longest sequence.",
    ),
    (
        r"killed due to the node running low on memory",
        "The machine ran out of memory, and Ray killed a worker.",
        "Use fewer workers or less offloading, or a machine with more memory.",
    ),
    (
        r"no space left on device|insufficient shared memory|error while creating shared memory",
        "A disk, or /dev/shm, is full.",
        "Free some room. In a container, raise the shared memory: `rlbake run` does.",
    ),
)


def _finding(
    kind: str, message: str, advice: str, consumer: str = "", provider: str = "", symbol: str = ""
) -> Finding:
    return Finding("error", kind, consumer, provider, symbol, message, advice)


def root(failures: Sequence[Failure]) -> Failure:
    """The first failure that is not only a wrapper around another, preferring one that has frames."""
    return min(failures, key=lambda f: (bool(_WRAPPER.search(f.message)), not f.frames, f.line))


def described(failure: Failure) -> str:
    """The failure by its type and place, and not by its message."""
    kind = failure.type if _TYPE.fullmatch(failure.type) else "error"
    frame = next((frame for frame in reversed(failure.frames) if frame.path), None)
    place = ""
    if frame and frame.checkout:
        # People keep their own scripts in a checkout, and name them after themselves.
        place = f", raised in a checkout of {imported(frame.top_level)}"
    elif frame:
        place = f", raised in {imported(frame.top_level)} ({frame.path.rpartition('/')[2]}:{frame.line})"
    return f"the {kind} on line {failure.line} of the input{place}"


def packages_in(failure: Failure) -> list[str]:
    """The packages that a failure points at, the most likely first."""
    text = failure.text
    modules = [
        match[1] for pattern in (_NO_MODULE, _NO_ATTRIBUTE, _LIBRARY_OF) for match in pattern.finditer(text)
    ]
    modules += [match[2] for match in _NO_NAME.finditer(text)]
    modules += ["torch"] if _NO_SYMBOL.search(text) else []
    frames = [frame.top_level for frame in reversed(failure.frames) if frame.path]
    return list(dict.fromkeys(map(imported, [*frames[:1], *modules, *frames[1:]])))


def may_be_a_mismatch(failure: Failure) -> bool:
    """Whether packages that do not fit fail in this way. A timeout or a full GPU is not worth a search."""
    return failure.type.lower() in _OF_A_MISMATCH and not re.search(CRASH, failure.message, re.I)


def symbols_in(failure: Failure) -> list[str]:
    """The names that the message says are missing or miscalled, to look for in source code."""
    return [next(filter(None, groups)) for groups in _SYMBOL.findall(failure.message)]


def read(failures: Sequence[Failure], inventory: Inventory) -> tuple[Failure, Finding] | None:
    """The root failure is read first. The others may be warnings that the run survived."""
    first = root(failures)
    for failure in (first, *(other for other in failures if not first.frames or other.frames)):
        if reading := _of_a_run(failure) or _of_an_import(failure, inventory):
            return failure, reading
    return None


def _of_a_run(failure: Failure) -> Finding | None:
    for pattern, summary, advice in _NOT_VERSIONS:
        if re.search(pattern, failure.text, re.I):
            return _finding("resources", f"{summary} That is no fault of the versions.", advice)
    return None


def _of_an_import(failure: Failure, inventory: Inventory) -> Finding | None:
    text = failure.text
    frame = failure.frames[-1] if failure.frames else None

    def package_of(module: str) -> str:
        return as_listed(imported(module), inventory.known)

    consumer = package_of(frame.top_level) if frame and frame.path else ""

    def named(package: str) -> str:
        return f"{package} {inventory.known.get(package, '')}".strip()

    if _NO_SYMBOL.search(text):
        owner = package_of(library[1]) if (library := _LIBRARY_OF.search(text)) else consumer
        owner = owner if owner in FAMILIAR or inventory.has(owner) else ""
        summary = (
            f"{named(owner) or 'A compiled extension'} was built for another torch than {named('torch')}."
        )
        advice = "Install the build of it that was made for this torch, or compile it again."
        return _finding(
            "native-abi", summary.replace("than torch.", "than this one."), advice, owner, "torch"
        )
    if match := _NO_NAME.search(text):
        kind, module, symbol = "missing-name", match[2], f"{match[2]}.{match[1]}"
    elif match := _NO_ATTRIBUTE.search(text):
        kind, module, symbol = "attribute", match[1], f"{match[1]}.{match[2]}"
    elif match := _NO_MODULE.search(text):
        kind, module, symbol = "missing-module", match[1], match[1]
    else:
        return None
    provider = package_of(module)
    if not (provider in FAMILIAR or inventory.has(provider) or consumer):
        return None
    user = named(consumer) if consumer else "Your code"
    if "(unknown location)" in text.lower():
        kind, summary = "shadowed", f"A folder called {module.partition('.')[0]} hides the installed package."
        advice = "Start Python from another folder, or rename that one."
    elif symbol == module and "." not in module:
        if inventory.has(provider):
            summary = (
                f"The Python that failed cannot import {module}, though the input lists {named(provider)}."
            )
            advice = "Check that the listing and the run, with Ray's workers, use the same environment."
        else:
            summary, advice = f"{user} imports {module}, which is not installed.", f"Install {provider}."
    elif consumer == provider:
        summary = f"{named(provider)} lacks {symbol}, which it uses itself: its files are of mixed versions."
        advice = f"Uninstall {provider} until none is left, and install it again."
    else:
        summary = f"{user} uses {symbol}, which {named(provider)} does not have."
        advice = (
            f"Install the {provider} that {consumer or 'it'} was written for. "
            "`rlbake check VARIANT --source DIR` tests a checkout against a stack."
        )
    return _finding(kind, summary, advice, consumer, provider, symbol)
