"""Decides whether an image may be published."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from rlbake.base.errors import InputError
from rlbake.check.report import Report as CheckReport
from rlbake.publish.record import Device, SmokeRun
from rlbake.smoke import report as smoke


def load_reports(paths: Iterable[Path]) -> dict[Path, smoke.Report]:
    """A folder stands for every report.json below it, as a CI job's downloaded artifacts lie."""
    files = []
    for path in paths:
        found = sorted(path.rglob("report.json")) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path} holds no report.json.", "Name what `rlbake smoke --report-dir` wrote.")
        files += found
    return {file: smoke.load(file) for file in files}


def _steps(report: smoke.Report, status: str) -> set[str]:
    return {step.name for step in report.steps if step.status == status}


def _is_whole(report: smoke.Report) -> bool:
    """The first release called a run complete although its trainer had never run."""
    return report.complete and not report.training_gaps()


def why_not_whole(report: smoke.Report) -> str:
    if gaps := report.training_gaps():
        return f"it does not show that the image trains (steps that did not pass: {', '.join(gaps)})"
    return "it was not the whole, plain job"


def counts(report: smoke.Report) -> bool:
    """Only a whole run can pass an image, but any run can fail it, unless it tested the user's own code."""
    if report.script:
        return False
    failed = _steps(report, "failed")
    return _is_whole(report) or (bool(failed) and "editable" not in failed | _steps(report, "passed"))


def _clears(later: smoke.Report, failure: smoke.Report) -> bool:
    return later.dtype == failure.dtype and _steps(failure, "failed") <= _steps(later, "passed")


def _decide(history: Sequence[smoke.Report]) -> smoke.Report | None:
    whole = None
    partial: list[smoke.Report] = []
    for report in history:
        # A failure stands until the very steps that failed pass. A plain run skips some, such as `rounds`.
        partial = [old for old in partial if not _clears(report, old)]
        if _is_whole(report):
            whole = report
        elif counts(report):
            partial.append(report)
    return partial[-1] if partial else whole


def deciding(reports: Iterable[smoke.Report]) -> list[smoke.Report]:
    """Of one image's runs, the one that stands for each device and model. At a tie, a failure does."""
    histories: dict[tuple[str, str], list[smoke.Report]] = {}
    for report in sorted(reports, key=lambda report: (report.started, report.status != "passed")):
        histories.setdefault((report.device, report.model), []).append(report)
    return list(filter(None, (_decide(histories[key]) for key in sorted(histories))))


def objections(check: CheckReport, runs: Sequence[SmokeRun], require: Device) -> list[str]:
    """Why the image must not be published. `runs` are its `deciding` ones."""
    found = []
    if errors := check.errors:
        first = errors[0]
        more = f" (and {len(errors) - 1} more)" if len(errors) > 1 else ""
        found.append(f"The check fails: {first.consumer} against {first.provider}, {first.symbol}{more}.")
    elif check.unread:
        found.append(f"The check is incomplete. This was not analysed: {check.unread[0]}.")
    found += [f"The smoke job {run}." for run in runs if run.status != "passed"]
    if not runs:
        found.append("The whole smoke job has never been run on this image.")
    elif require == "cuda" and all(run.device != "cuda" for run in runs):
        found.append("A pass on a GPU is required, and the smoke job has run only on a CPU.")
    return found
