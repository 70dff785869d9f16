"""An import that is quoted without its error, and that cannot work with the user's release."""

import re
from dataclasses import replace

from rlbake.doctor import symbols
from rlbake.doctor.case import Case, Cause
from rlbake.doctor.causes import missing_name

_IMPORT = re.compile(r"\bfrom [a-z_][\w.]{0,200} import \w{1,100}(?:, ?\w{1,100}(?=,|$|[`'\"]))*", re.M)
# In the words after the import. The escape is Chinese for "reports an error".
_FAILS = re.compile(r"^\W*(?:fail|raise|does ?n[o']t work|\u62a5\u9519)|can(?:'t|not) (?:I )?import it", re.I)
_MOST_READ = 8
_REMARK = "The input shows this import and not its error."


def explain(case: Case) -> Cause | None:
    """For a report with no exception: a traceback that was cut short, or code beside a complaint."""
    cut = [(failure, failure.code) for failure in case.evidence.failures if failure.frames]
    found = [] if cut else list(_IMPORT.finditer(case.text))[:_MOST_READ]
    for shown, code in [*cut, *((case.failure_at(each.start()), each[0]) for each in found)]:
        for module, name in symbols.imported_by(code):
            if (message := _error_of(case, module, name, _is_said_to_fail(case, code))) is None:
                continue
            cause = missing_name.explain(case, replace(shown, type="ImportError", message=message))
            if cause and cause.finding.symbol:
                return replace(cause, failure=shown, remarks=(_REMARK, *cause.remarks))
    return None


def _is_said_to_fail(case: Case, code: str) -> bool:
    """Whether the sentence that quotes this import complains of it."""
    lines = (line.partition(code)[2] for _, line in case.lines)
    return any(map(_FAILS.search, lines))


def _error_of(case: Case, module: str, name: str, fails: bool) -> str | None:
    """With no version given, an import that `fails` is held against the newest release."""
    package = case.package_of(module)
    if not case.is_on_the_index(package):
        return None
    history, version = case.history(package), case.release_of(package)
    release = history.open(version) if version else history.nearest(None) if fails else None
    if release is None or symbols.can_import(release, module, name):
        return None
    if symbols.has_module(release, module):
        return f"cannot import name '{name}' from '{module}'"
    return f"No module named '{module}'"
