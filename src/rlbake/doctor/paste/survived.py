"""Errors that a program printed and then went on from. They are never blamed for another failure."""

import re

from rlbake.doctor import errors
from rlbake.doctor.evidence import Evidence, Failure

_AS_A_WARNING = re.compile(r"(?<![\w.])(?:warn|warning)\b|\b(?-i:W)\d{3,4} ", re.I)
_GOES_ON = re.compile(
    r"^\W{0,3}warn(?:ing)?\b|[a-z]warning: |: (?-i:W) \S+:\d+\] |<import failed|^error caught was"
    r"|\bignor(?:e|ed|ing) (?:\w+ )?(?:error|exception)|\bfall(?:s|ing)? ?back to|\bas default\b"
    r"|\bfor better performance",
    re.I,
)
_CRASH = re.compile(errors.CRASH, re.I)
_NOT_FOUND = re.compile(r"no module named|: (?:command )?not found$|\bconda activate\b", re.I)
_OF_AN_IMPORT = re.compile(
    r"\b(?:import|modulenotfound)error\b|no module named|cannot open shared object|undefined symbol"
    r"|(?:failed to|unable to|could not|can ?not) import|\bimport \S+ failed",
    re.I,
)
_PROGRESS = re.compile(r"\binfo\b[\] :]|\d%\||\b(?:step|epoch|loss)'?[ :=]{1,3}\d|:\d\d [TD]P\d+\]", re.I)


def shows_progress(prefix: str, line: str) -> bool:
    """DeepSpeed's launcher logs at the same level that it is ending the run."""
    return bool(_PROGRESS.search(prefix + line[:200])) and "sigkill_handler" not in line


def says_so(prefix: str, line: str) -> bool:
    """Whether a line, or the logger's prefix before it, says that the program goes on."""
    return bool(_AS_A_WARNING.search(prefix) or _GOES_ON.search(line))


def crashes_after(failure: Failure, line: str) -> bool:
    """A missing module or command ends a run with an error of its own, and never with a signal."""
    return not failure.frames and bool(_NOT_FOUND.search(failure.message) and _CRASH.search(line))


def set_aside(evidence: Evidence) -> None:
    """If the input shows nothing else, such an error is what the user asks about, and it stays."""
    survived = [failure for failure in evidence.failures if failure.survived or _in_a_destructor(failure)]
    survived += _before_a_crash(evidence)
    survived += _imports_before_the_run(evidence)
    survived = [failure for failure in survived if not _left_a_name_undefined(failure, evidence)]
    others = [failure for failure in evidence.failures if failure not in survived]
    lines = {failure.line for failure in survived}
    logged = [sign for sign in evidence.logged if sign.line not in lines]
    complaints = [sign for sign in evidence.complaints if sign.line not in lines]
    described = any(errors.OF_A_RUN.search(complaint.message) for complaint in complaints)
    aside = survived
    if not described and all(map(errors.is_a_wrapper, others)):
        # A destructor shows whose constructor failed, which is more than a wrapper says.
        aside = [failure for failure in survived if not _in_a_destructor(failure) and (others or logged)]
    if not aside:
        return
    evidence.failures = [failure for failure in evidence.failures if failure not in aside]
    evidence.logged, evidence.complaints = logged, complaints
    evidence.text = {text: line for text, line in evidence.text.items() if line not in lines}
    evidence.note(
        f"The program went on after the error on line {aside[0].line}. To ask about it, give it alone."
    )


def _imports_before_the_run(evidence: Evidence) -> list[Failure]:
    """A worker that dies of an import can leave the others waiting, but then it logs nothing more."""
    if not any(errors.OF_A_RUN.search(complaint.message) for complaint in evidence.complaints):
        return []
    passed = [failure for failure in evidence.failures if failure.followed]
    if not all(failure.followed or failure.survived for failure in evidence.failures):
        return []
    lines = (*passed, *evidence.logged)
    return [f for f in lines if _OF_AN_IMPORT.search(f.headline) and not errors.OF_A_RUN.search(f.message)]


def _before_a_crash(evidence: Evidence) -> list[Failure]:
    crashes = [failure for failure in evidence.failures if _CRASH.search(failure.message)]
    lines = [*evidence.failures, *(Failure("", text, line) for text, line in evidence.text.items())]
    return [
        f for crash in crashes[-1:] for f in lines if f.line < crash.line and crashes_after(f, crash.message)
    ]


def _left_a_name_undefined(failure: Failure, evidence: Evidence) -> bool:
    """The program went on from a failed import, and then failed for want of that very name."""
    lacking = errors.NO_NAME.search(failure.headline)
    return bool(lacking) and any(
        f"name '{lacking[1]}' is not defined" in other.message for other in evidence.failures if lacking
    )


def _in_a_destructor(failure: Failure) -> bool:
    return any(frame.function == "__del__" for frame in failure.frames)
