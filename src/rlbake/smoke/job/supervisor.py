"""Runs each step in a worker, under a time limit, and prints one JSON event a line.

A worker may hang, crash or be killed. This process imports none of the stack, so it lives to say so,
and to end whatever the worker left behind.
"""

import contextlib
import itertools
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from . import causes, environment, gpus, processes, recipes
from .spec import Spec
from .steps import STEPS, Step

# Starts each event's line, which sets it apart from anything else that the container prints.
MARK = "rlbake-smoke "
# The processes that import or load CUDA code without running any.
_WITH_STUB_DRIVER = ("imports", "native", "editable")

Outcome = dict[str, Any]


def emit(event: str, **fields: Any) -> None:
    print(MARK + json.dumps({"event": event, **fields}), flush=True)


class Worker:
    def __init__(self, name: str, spec_path: Path, logs: Path, env: dict[str, str], scratch: Path) -> None:
        self.log = logs / f"{name}.log"
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", f"{environment.PACKAGE}.worker", spec_path, scratch],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                cwd=scratch,
                env=env,
                # An engine that fails signals its whole process group.
                start_new_session=True,
            )
        self.usable = True

    def run(self, step: str, limit: float) -> Outcome:
        assert self.process.stdin and self.process.stdout
        sizes = {log: log.stat().st_size for log in self.log.parent.glob("*.log")}
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(f"{step}\n".encode())
        deadline = time.monotonic() + limit
        while self.process.poll() is None and time.monotonic() < deadline:
            if select.select([self.process.stdout], [], [], 0.2)[0]:
                if line := self.process.stdout.readline():
                    outcome: Outcome = json.loads(line)
                    return outcome
                time.sleep(0.05)
        self.usable = False
        if (code := self.process.poll()) is not None:
            symptom = f"the step's process {causes.ending(code)}"
        else:
            symptom = f"no result within the time limit of {limit:.0f} s"
            self.process.send_signal(signal.SIGUSR1)  # It logs where each thread is waiting.
            time.sleep(0.5)
        # A server that hangs has often logged why, in a file other than the worker's.
        for log in sorted(self.log.parent.glob("*.log"), key=lambda log: log == self.log):
            if cause := causes.root_error(causes.tail(log, sizes.get(log, 0))):
                return {"status": "failed", "reason": f"{cause} ({symptom})", "log": log.name}
        return {"status": "failed", "reason": causes.cause_first("", symptom)}


def _run_group(steps: Iterable[Step], spec: Spec, spec_path: Path, env: dict[str, str], top: Path) -> None:
    worker: Worker | None = None
    outcomes: dict[str, Outcome] = {}
    for step in steps:
        started = time.monotonic()
        blocker = next((name for name in step.needs if outcomes[name]["status"] != "passed"), None)
        if step.name not in spec.steps:
            outcome: Outcome = {"status": "not-run", "reason": "left out by --only"}
        elif blocker:
            failed = outcomes[blocker]["status"] == "failed"
            reason = f"{blocker} failed" if failed else outcomes[blocker]["reason"]
            outcome = {"status": "not-run", "reason": reason}
        elif step.needs and not worker:
            outcome = {"status": "not-run", "reason": "an earlier step ended the process that it needs"}
        else:
            emit("start", name=step.name)
            if not worker:
                scratch = Path(tempfile.mkdtemp(dir=top, prefix="w"))
                worker = Worker(step.worker, spec_path, Path(spec.logs), env, scratch)
            kills = processes.out_of_memory_kills()
            limit = spec.time_limit * (spec.rounds if step.name == "rounds" else step.weight)
            outcome = worker.run(step.name, limit)
            if outcome["status"] != "not-run":
                outcome["log"] = outcome.get("log") or worker.log.name
            if outcome["status"] == "failed" and processes.out_of_memory_kills() > kills:
                outcome["reason"] = f"out of memory: the kernel killed a process; then {outcome['reason']}"
            if not worker.usable:
                processes.end_descendants()
                worker = None
        outcomes[step.name] = outcome
        emit("step", name=step.name, seconds=round(time.monotonic() - started, 1), **outcome)


def main(spec_path: Path) -> None:
    stopping = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    for number in stopping:
        signal.signal(number, signal.default_int_handler)
    processes.adopt_orphans()
    spec = Spec.read(spec_path)
    versions = recipes.installed()
    found = gpus.present() if spec.device == "cuda" else []
    emit("environment", packages=versions, gpus=[[gpu.name, gpu.driver] for gpu in found])
    # A short name: Ray and ZeroMQ put sockets under it, and a socket's path holds 107 bytes.
    top = Path(tempfile.mkdtemp(prefix="rb"))
    try:
        os.environ.update(environment.prepended("PYTHONPATH", Path(__file__).parents[1]), TMPDIR=str(top))
        env = environment.for_workers(spec, recipes.select(spec.recipes, versions, spec.device))
        stub = environment.stub_driver(top) if spec.device == "cpu" else {}
        for name, steps in itertools.groupby(STEPS, lambda step: step.worker):
            _run_group(steps, spec, spec_path, env | stub if name in _WITH_STUB_DRIVER else env, top)
            processes.end_descendants()
    finally:
        for number in stopping:
            signal.signal(number, signal.SIG_IGN)
        processes.end_descendants()
        shutil.rmtree(top, ignore_errors=True)


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]).absolute())
    except KeyboardInterrupt:
        sys.exit(130)
