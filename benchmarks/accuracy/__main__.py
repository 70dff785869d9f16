"""Compares `rlbake check` with real imports, on stacks in which nobody chose the faults.

Popular packages are locked as of several dates. Then one dependency at a time is moved to earlier or later
releases, whatever range the package declares, until the import fails. That runs those packages' code.
What Python did is kept, so a second run repeats only the checks. The table of known faults is switched off.
"""

import argparse
import datetime
import json
import multiprocessing
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.accuracy import scoring, stacks, trials
from benchmarks.accuracy.trials import Trial
from rlbake.base.files import write_text
from rlbake.base.progress import say
from rlbake.store import Store

ROOT = Path(__file__).resolve().parents[2]
Spread = Callable[[Callable[..., Any], Iterable[tuple[Any, ...]]], list[Any]]
# Most moves break nothing. One in this many of those is checked too, for false errors.
_HARMLESS_MOVES_CHECKED = 4


def _trials(options: argparse.Namespace, store: Store, spread: Spread) -> list[Trial]:
    subjects = [name for name in stacks.SUBJECTS[options.part] if name in (options.only or [name])]
    starts = [(subject, day, store) for day in options.dates for subject in subjects]
    found = spread(trials.dated, starts)
    found += spread(trials.frozen, [(path, store) for path in options.freeze])
    searches = [search for start in starts for search in trials.searches(*start)]
    searches.sort(key=lambda search: stacks.lot(str(search)))
    searches = searches[: round(len(searches) * options.share)]
    say(f"Moving dependencies in {len(searches)} searches")
    breakages = {trial.breakage for trial in found if trial and trial.failure}
    for tried in spread(trials.bisected, [(search, store) for search in searches]):
        # The nearest stack stands for each breakage, and each breakage is counted once.
        new = {t.breakage: t for t in reversed(tried) if t.failure and t.breakage not in breakages}
        breakages.update(new)
        working = [trial for trial in tried if not trial.failure]
        found += new.values()
        found += [t for t in working if new or stacks.lot(t.name) % _HARMLESS_MOVES_CHECKED == 0]
    return [trial for trial in found if trial]


def main() -> None:
    parser = argparse.ArgumentParser(prog="nox -s accuracy --", description=__doc__)
    parser.add_argument("--part", choices=("development", "kept-aside"), default="kept-aside")
    parser.add_argument(
        "--dates", type=datetime.date.fromisoformat, nargs="+", default=stacks.SUBJECTS["dates"]
    )
    parser.add_argument("--freeze", type=Path, nargs="+", default=[], help="outputs of `pip freeze` to add")
    parser.add_argument("--share", type=float, default=1, help="make only this share of the searches")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="only these subjects")
    parser.add_argument("--imports-only", action="store_true", help="fill the cache, and check nothing")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--cache", type=Path, default=ROOT / "reports/accuracy-cache", help="about 45 GB")
    parser.add_argument("--output", type=Path, default=ROOT / "reports/accuracy", help="gets .json and .md")
    options = parser.parse_args()
    store = Store(options.cache.absolute())
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:

        def spread(work: Callable[..., Any], jobs: Iterable[tuple[Any, ...]]) -> list[Any]:
            return [done.result() for done in [pool.submit(work, *job) for job in jobs]]

        chosen = _trials(options, store, spread)
        if options.imports_only:
            return
        say(f"Checking {len(chosen)} stacks")
        rows = spread(scoring.judged, [(trial, store) for trial in chosen])
    write_text(options.output.with_suffix(".json"), json.dumps(rows, indent=2) + "\n")
    write_text(options.output.with_suffix(".md"), scoring.table(rows))
    print(scoring.table(rows))


if __name__ == "__main__":
    main()
