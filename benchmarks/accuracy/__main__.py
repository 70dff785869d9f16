"""Compares `rlbake check` with real imports, on stacks in which nobody chose the faults.

Popular packages are locked as of several dates. Then one dependency at a time is moved to an earlier or later
release, whatever range the package declares. Every stack is really imported, which runs those packages' code.
What Python did is kept, so a second run repeats only the checks. The table of known faults is switched off.
"""

import argparse
import json
import multiprocessing
import os
import platform
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.accuracy import stacks, truth
from benchmarks.accuracy.stacks import Trial
from rlbake import check
from rlbake.base.files import write_text
from rlbake.model.lock import Lock
from rlbake.store import Store, key_of

ROOT = Path(__file__).resolve().parents[2]
Row = dict[str, Any]
# Most moves break nothing. One in this many of those is checked too, for false errors.
_WORKING_MOVES_CHECKED = 4


def _observed(trial: Trial, base: Lock | None, store: Store) -> tuple[Lock | None, str]:
    """The trial's lock, if it has one, and how importing it fails."""
    python = platform.python_version()
    key = key_of(str(trial), python, stacks.SUBJECTS["packages"][trial.package])
    if (saved := store.record("accuracy", key)) is None:
        lock = stacks.moved(trial, base, store) if base else stacks.base(trial, python, store)
        saved = {"lock": lock and lock.dumps(), "failure": lock and truth.failure(lock, store)}
        store.remember("accuracy", key, saved)
    return (Lock.loads(saved["lock"], str(trial)) if saved["lock"] else None), saved["failure"] or ""


def _judged(trial: Trial, lock: Lock, failure: str, store: Store) -> Row:
    report = check.check_lock(lock, store, options=check.Options(known_faults=False, native=False))
    explaining = [error for error in report.errors if error.explains(failure)]
    others = [error for error in report.errors if error not in explaining]
    return {
        "trial": str(trial),
        "moved": bool(trial.dependency),
        "failure": failure,
        "status": report.status,
        "within_declared_ranges": not any(finding.kind == "metadata" for finding in report.findings),
        "found": [error.symbol for error in explaining],
        "errors": len(report.errors),
        "false": [f"{e.where}: {e.message}" for e in others if not truth.confirms(e, lock, store)],
    }


def _rows(start: Trial, store: Store, deadline: float) -> Iterator[Row]:
    base, failure = _observed(start, None, store)
    if base is None:
        return
    yield _judged(start, base, failure, store)
    for trial in () if failure else stacks.moves(start, base, store):
        if time.time() > deadline:
            return
        lock, broken = _observed(trial, base, store)
        if lock and (broken or stacks.lot(str(trial)) % _WORKING_MOVES_CHECKED == 0):
            yield _judged(trial, lock, broken, store)


def _work(job: tuple[Trial, Path, float]) -> list[Row]:
    start, cache, deadline = job
    return list(_rows(start, Store(cache), deadline)) if time.time() < deadline else []


def _table(rows: list[Row]) -> str:
    broken = [row for row in rows if row["failure"]]
    allowed = [row for row in broken if row["within_declared_ranges"]]

    def share(some: list[Row]) -> str:
        return f"{sum(bool(row['found']) for row in some)} of {len(some)}"

    figures = {
        "stacks as they were locked": sum(not row["moved"] for row in rows),
        "stacks with one dependency moved": sum(row["moved"] for row in rows),
        "stacks that import, and do not pass": sum(
            not r["failure"] and r["status"] != "passed" for r in rows
        ),
        "errors": sum(row["errors"] for row in rows),
        "errors that Python does not confirm": sum(len(row["false"]) for row in rows),
        "failing imports found": share(broken),
        "the same, where all declared ranges are met": share(allowed),
    }
    return "| | count |\n|---|---|\n" + "".join(f"| {name} | {value} |\n" for name, value in figures.items())


def main() -> None:
    parser = argparse.ArgumentParser(prog="nox -s accuracy --", description=__doc__)
    parser.add_argument("--part", choices=("development", "kept-aside"), default="kept-aside")
    parser.add_argument("--seconds", type=float, default=86400, help="start nothing new after this long")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--cache", type=Path, default=ROOT / "reports/accuracy-cache", help="about 4 GB")
    parser.add_argument("--output", type=Path, default=ROOT / "reports/accuracy", help="gets .json and .md")
    options = parser.parse_args()
    aside = options.part == "kept-aside"
    packages = [name for name in stacks.SUBJECTS["packages"] if stacks.is_kept_aside(name) == aside]
    starts = [Trial(package, date) for package in packages for date in stacks.SUBJECTS["dates"]]
    starts.sort(key=lambda start: stacks.lot(str(start)))  # A run that is cut short is still a fair sample.
    deadline = time.time() + options.seconds
    rows: list[Row] = []
    with multiprocessing.get_context("fork").Pool(options.jobs) as pool:
        for done in pool.imap_unordered(
            _work, [(start, options.cache.absolute(), deadline) for start in starts]
        ):
            rows += done
            write_text(options.output.with_suffix(".json"), json.dumps(rows, indent=2) + "\n")
            write_text(options.output.with_suffix(".md"), _table(rows))
    print(_table(rows))


if __name__ == "__main__":
    main()
