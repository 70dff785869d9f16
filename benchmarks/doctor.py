"""Measures how long `rlbake doctor` takes to answer, each time in a new process.

It reports CPU seconds, with those of uv, and the slowest answer by the clock, which depends on the
network. The cache starts empty, as it does for a new user. Python's bytecode is compiled first, as it
is after one use.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path
from typing import Any

from rlbake.base.files import write_text

ROOT = Path(__file__).resolve().parents[1]
REPORTS = ROOT / "tests/support/reports.toml"


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _answer(paste: str, scratch: str) -> dict[str, float]:
    cpu, clock = _cpu_seconds(), time.monotonic()
    command = [sys.executable, "-m", "rlbake", "doctor", "-", "--json"]
    environment = os.environ | {
        "RLBAKE_CACHE": f"{scratch}/cache",
        "PYTHONPYCACHEPREFIX": f"{scratch}/bytecode",
        "PYTHONDONTWRITEBYTECODE": "",
    }
    done = subprocess.run(command, input=paste, capture_output=True, text=True, env=environment)
    if json.loads(done.stdout).get("status") != "diagnosed":
        sys.exit(f"error: a report got no answer, so its time means nothing:\n{paste}\n{done.stderr}")
    return {"cpu": round(_cpu_seconds() - cpu, 2), "wall": round(time.monotonic() - clock, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="nox -s bench-doctor --", description=__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / "reports/bench-doctor.json")
    options = parser.parse_args()
    reports = tomllib.loads(REPORTS.read_text())
    with tempfile.TemporaryDirectory(prefix="rlbake-bench-") as scratch:
        _answer("OSError: [Errno 24] Too many open files", scratch)
        times = {name: _answer(report["paste"], scratch) for name, report in reports.items()}
    groups = {
        "from the table": [name for name in reports if not reports[name].get("reads-wheels")],
        "from the index": [name for name in reports if reports[name].get("reads-wheels")],
        "all": list(reports),
    }
    summary: dict[str, Any] = {}
    print(f"{'answers':<16}{'count':>6}{'median CPU s':>14}{'most CPU s':>12}{'most wall s':>13}")
    for group, names in groups.items():
        seconds = [times[name]["cpu"] for name in names]
        median, wall = statistics.median(seconds), max(times[name]["wall"] for name in names)
        summary[group] = {"median": median, "most": max(seconds), "most_wall": wall}
        print(f"{group:<16}{len(names):>6}{median:>14.1f}{max(seconds):>12.1f}{wall:>13.1f}")
    write_text(
        options.output, json.dumps({"format": 1, "summary": summary, "reports": times}, indent=2) + "\n"
    )


if __name__ == "__main__":
    main()
