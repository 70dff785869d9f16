"""Holds each verdict to what Python did."""

from collections import Counter
from typing import Any

from benchmarks.accuracy import truth
from benchmarks.accuracy.trials import Trial
from rlbake import check
from rlbake.store import Store

Row = dict[str, Any]


def judged(trial: Trial, store: Store) -> Row:
    options = check.Options(known_faults=False, errors_only=True, advise=False)
    report = check.check_lock(
        trial.lock.model_copy(update={"system": truth.system()}), store, options=options
    )
    return {
        "trial": trial.name,
        "moved": trial.moved,
        "breakage": trial.failure and trial.breakage,
        "failure": trial.failure,
        "status": report.status,
        "within_declared_ranges": not any(finding.kind == "metadata" for finding in report.findings),
        "found": any(error.explains(trial.failure) for error in report.errors),
        "errors": [
            {"where": error.where, "message": error.message, "ruling": truth.settle(error, trial.lock, store)}
            for error in report.errors
        ],
    }


def table(rows: list[Row]) -> str:
    def share(some: list[Row], field: str, value: object) -> str:
        return f"{sum(row[field] == value for row in some)} of {len(some)}"

    broken, working = [row for row in rows if row["failure"]], [row for row in rows if not row["failure"]]
    allowed = [row for row in broken if row["within_declared_ranges"]]
    moved = [row for row in broken if row["moved"]]
    rulings = Counter(error["ruling"] for row in rows for error in row["errors"])
    figures = {
        "ordinary stacks": sum(not row["moved"] for row in rows),
        "stacks with one dependency moved": sum(row["moved"] for row in rows),
        "stacks that import and pass": share(working, "status", "passed"),
        "errors that Python confirms": rulings["confirmed"],
        "errors that Python refutes": rulings["false"],
        "errors that could not be run alone": rulings["unsettled"],
        "failing imports whose verdict is `failed`": share(broken, "status", "failed"),
        "failing imports whose cause is found": share(broken, "found", True),
        "the same, where all declared ranges are met": share(allowed, "found", True),
        "the same, where a moved dependency broke the import": share(moved, "found", True),
    }
    return "| | count |\n|---|---|\n" + "".join(f"| {name} | {value} |\n" for name, value in figures.items())
