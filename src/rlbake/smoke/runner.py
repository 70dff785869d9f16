"""Runs the job on a target, follows its events, and writes the report."""

import datetime
import json
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path

from rlbake import check
from rlbake.base.files import write_text
from rlbake.base.progress import say
from rlbake.model.family import same_type
from rlbake.model.lock import Lock
from rlbake.model.trainer import NO_TRAINER
from rlbake.smoke import hub, output, report, trainer
from rlbake.smoke.job import causes, recipes
from rlbake.smoke.job.steps import STEPS, with_needs
from rlbake.smoke.job.supervisor import MARK
from rlbake.smoke.options import Options, model_name
from rlbake.smoke.report import Report, StepResult
from rlbake.smoke.targets import Job, Target
from rlbake.store import Store
from rlbake.workspace import shipped_trainers

_REPORTED = ("torch", "vllm", "sglang", "transformers", "flash-attn", "qwen-vl-utils", "ray")


@dataclass
class Events:
    """What the supervisor has said so far."""

    packages: dict[str, str] = field(default_factory=dict)
    gpus: list[list[str]] = field(default_factory=list)
    results: dict[str, StepResult] = field(default_factory=dict)
    running: str | None = None
    other_lines: list[str] = field(default_factory=list)

    def take(self, line: str) -> None:
        if not line.startswith(MARK):
            self.other_lines.append(line)
            return
        event = json.loads(line.removeprefix(MARK))
        if event["event"] == "environment":
            self.packages, self.gpus = event["packages"], event["gpus"]
        elif event["event"] == "start":
            self.running = event["name"]
        else:
            self.results[event["name"]] = result = StepResult.model_validate(event)
            self.running = None
            if result.status != "not-run":
                say(f"{result.name}: {result.status} in {result.seconds:.0f} s")

    def close(self, ending: str | None) -> None:
        """Account for the steps that were never reported. With no `ending`, the user interrupted."""
        missing = [step.name for step in STEPS if step.name not in self.results]
        if missing and ending:
            text = "\n".join(self.other_lines)
            last = f": {self.other_lines[-1]}" if self.other_lines else ""
            reason = f"{cause} (the job {ending})" if (cause := causes.root_error(text)) else None
            name = self.running or missing[0]
            self.results[name] = StepResult(
                name=name, status="failed", reason=reason or f"the job {ending}{last}"
            )
        for name in missing:
            reason = "the job ended early" if ending else "interrupted"
            self.results.setdefault(name, StepResult(name=name, status="not-run", reason=reason))


def is_complete(options: Options, events: Events, *, of_declared_family: bool = True) -> bool:
    status = {name: result.status for name, result in events.results.items()}
    shortfalls = (
        0 < len(with_needs(options.only)) < len(STEPS),
        options.editable is not None,  # The checkout was tested in place of the image's own code.
        options.script is not None,
        options.precision != Options(options.device).precision,
        options.device == "cuda" and status["probe-driver"] == "not-run",
        recipes.engine_of(events.packages) is not None and status["serve"] == "not-run",
        status["serve"] == "passed" and not of_declared_family,
        options.trainer is not None and report.training_gaps(events.results.values(), events.packages),
    )
    return not any(shortfalls)


def _is_declared(model_type: str, options: Options, lock: Lock | None) -> bool:
    """Serving a model of some other family says little about those that the variant is for."""
    declared = [options.families.get(name).model_type for name in lock.models] if lock else []
    if not declared or any(same_type(model_type, family) for family in declared):
        return True
    say(
        f"The model's family, {model_type}, is not one that the variant declares, so the run cannot be "
        f"complete. Give --model a {declared[0]} model, or {hub.SHRUNK}OWNER/NAME for a few layers of one."
    )
    return False


def _check_checkout(lock: Lock, options: Options, store: Store, imported: StepResult) -> StepResult:
    """The `editable` step's other half: an import misses the calls that a static check sees."""

    def problems(source: Path | None) -> dict[object, str]:
        found = check.check_lock(
            lock, store, options=check.Options(native=False), source=source, workspace=options.workspace
        )
        reasons: dict[object, str] = {
            (error.consumer, error.symbol): f"{error.message} (static check, at {error.where})"
            for error in found.errors
        }
        return reasons | {gap: f"the static check could not read {gap}" for gap in found.unread}

    say("Checking the checkout against the image's packages")
    # Errors that the image has without the checkout are for `rlbake check` and the variant's acceptances.
    own = problems(None)
    new = [reason for key, reason in problems(options.editable).items() if key not in own]
    if not new:
        return imported.model_copy(
            update={"reason": f"{imported.reason}, and the check finds no error in it"}
        )
    more = f"; `rlbake check --source` lists {len(new) - 1} more" if new[1:] else ""
    return imported.model_copy(update={"status": "failed", "reason": new[0] + more})


def _save(result: Report, folder: Path, copy: Path | None) -> None:
    write_text(folder / report.FILE, result.dumps())
    write_text(folder / "junit.xml", output.junit(result))
    if copy:
        for file in folder.iterdir():
            shutil.copyfile(file, copy / file.name)


def run(target: Target, options: Options, store: Store) -> tuple[Report, Path]:
    """The report, and the folder that holds it with the logs. Both are written on Ctrl-C too."""
    name, variant = model_name(options, target.lock), target.lock.variant if target.lock else None
    model = hub.model_folder(name, options.families)
    is_declared = _is_declared(hub.model_type(name, model, options.families), options, target.lock)
    if options.report_dir:
        options.report_dir.mkdir(parents=True, exist_ok=True)
    started, clock = datetime.datetime.now(datetime.UTC), time.monotonic()
    folder = report.new_folder(store, variant, started)
    say(f"Smoke job on the {'GPU' if options.device == 'cuda' else 'CPU'} with {name}; logs in {folder}")
    reported = (
        *_REPORTED,
        *shipped_trainers().packages(),
        *(options.trainer.packages if options.trainer else ()),
    )
    events, ending = Events(), None
    try:
        with store.scratch() as code:
            if options.trainer:
                trainer.copy_files(options.trainer, code, options.script)
            ended = target.run(Job(options, model, code, folder), events.take)
        imported = events.results.get("editable")
        if options.editable and target.lock and imported and imported.status == "passed":
            del events.results["editable"]  # It has not passed until it has been checked.
            events.results["editable"] = _check_checkout(target.lock, options, store, imported)
        ending = ended
    finally:
        events.close(ending)
        steps = tuple(events.results[step.name] for step in STEPS)
        statuses = {step.status for step in steps}
        result = Report(
            format=1,
            variant=variant,
            status="passed" if ending and "passed" in statuses and "failed" not in statuses else "failed",
            complete=ending is not None and is_complete(options, events, of_declared_family=is_declared),
            mode=target.mode,
            device=options.device,
            gpus=tuple(gpu for gpu, _ in events.gpus),
            driver=events.gpus[0][1] if events.gpus else None,
            dtype=options.precision,
            model=hub.public_name(name),
            trainer=options.trainer.name if options.trainer else NO_TRAINER,
            script=options.script.name if options.script else None,
            image=target.subject,
            packages={key: events.packages[key] for key in reported if key in events.packages},
            started=started,
            seconds=round(time.monotonic() - clock, 1),
            steps=steps,
        )
        _save(result, folder, options.report_dir)
    return result, options.report_dir or folder
