"""The catalogue: each variant's versions, limits and digest, and what that image has passed where."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ValidationError

from rlbake.errors import InputError
from rlbake.files import read_text
from rlbake.lock import digest
from rlbake.lock.model import Lock
from rlbake.plan import LAYER_FORMAT, make_plan
from rlbake.release.pull import Summary
from rlbake.release.record import Override, SmokeRun
from rlbake.smoke import report as smoke
from rlbake.workspace import Workspace

FORMAT = 1
Run = TypeVar("Run", bound=SmokeRun)


class EarlierRun(SmokeRun):
    config_digest: str


class Entry(BaseModel, frozen=True):
    variant: str
    description: str
    tag: str
    versions: dict[str, str]
    models: tuple[str, ...]
    gpus: tuple[str, ...]
    driver_floor: int | None
    addons: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    lock: str
    size: int | None = None
    digest: str | None = None
    config_digest: str | None = None
    reference: str | None = None
    """Where it is published, if it is."""
    check: Literal["passed", "failed"] | None = None
    smoke: tuple[SmokeRun, ...] = ()
    """Runs on this very digest."""
    smoke_on_earlier_builds: tuple[EarlierRun, ...] = ()
    """Where this digest has no run: runs on another build with the same versions. No gate accepts them."""
    override: Override | None = None


class Catalogue(BaseModel, frozen=True):
    format: Literal[1] = 1
    variants: tuple[Entry, ...] = ()

    @classmethod
    def read(cls, path: Path) -> "Catalogue":
        try:
            data = json.loads(read_text(path))
            if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > FORMAT:
                raise InputError(
                    f"{path} has format {data['format']}; this rlbake reads up to {FORMAT}.",
                    "Upgrade rlbake.",
                )
            return cls.model_validate(data)
        except FileNotFoundError:
            return cls()
        except (ValueError, ValidationError):
            raise InputError(
                f"{path} is not a catalogue.", "Restore it from version control: it holds past test results."
            ) from None

    def entry(self, variant: str) -> Entry | None:
        return next((entry for entry in self.variants if entry.variant == variant), None)

    def dumps(self) -> str:
        return self.model_dump_json(indent=2) + "\n"


def _newest(runs: Sequence[Run]) -> dict[tuple[str, str], Run]:
    """One for each device and model. On one day, the later in `runs`."""
    by_date = sorted(runs, key=lambda run: run.date)
    return dict(sorted({(run.device, run.model or ""): run for run in by_date}.items()))


def _earlier(run: SmokeRun, config_digest: str) -> EarlierRun:
    return EarlierRun(**run.model_dump(), config_digest=config_digest)


def from_lock(workspace: Workspace, lock: Lock, reports: Sequence[smoke.Report], last: Entry | None) -> Entry:
    """The image without add-ons, whose digest is recorded beside the lock.

    Results in `last`, the entry as it was, are kept: they may come from another machine.
    """
    recorded = digest.expected(workspace.lock_path(lock.variant).parent, lock)
    recorded = recorded if recorded and recorded.layer_format == LAYER_FORMAT else None
    identity = recorded.config_digest if recorded else None
    versions, without = lock.main_versions(), tuple(addon.name for addon in lock.addons)

    runs: list[EarlierRun] = []
    if last and last.versions == versions:
        runs += last.smoke_on_earlier_builds
        runs += [_earlier(run, last.config_digest) for run in last.smoke if last.config_digest]
    locked = lock.versions()
    for report in sorted(reports, key=lambda report: report.started):
        # Another build counts only as a pass of the same versions; a failure there may be what was repaired.
        alike = all(locked.get(name, version) == version for name, version in report.packages.items())
        relevant = report.image.digest == identity or (
            alike and report.packages and report.status == "passed"
        )
        if report.variant == lock.variant and report.image.digest and report.complete and relevant:
            runs.append(_earlier(SmokeRun.of(report), report.image.digest))

    current = _newest([SmokeRun(**run.model_dump()) for run in runs if run.config_digest == identity])
    earlier = _newest([run for run in runs if run.config_digest != identity])
    same_lock = last is not None and last.lock == digest.lock_digest(lock)
    return Entry(
        variant=lock.variant,
        description=lock.description,
        tag=make_plan(lock, without).version,
        versions=versions,
        models=lock.models,
        gpus=lock.gpus,
        driver_floor=lock.driver_floor(),
        without=without,
        lock=digest.lock_digest(lock),
        size=recorded.size if recorded else None,
        digest=recorded.digest if recorded else None,
        config_digest=identity,
        check=last.check if last and same_lock else None,
        smoke=tuple(current.values()),
        smoke_on_earlier_builds=tuple(run for key, run in earlier.items() if key not in current),
    )


def from_registry(summary: Summary) -> Entry:
    """The image that a variant's moving tag names, with the results that were attached to it."""
    published, release = summary.published, summary.release
    stack, remote = published.stack, published.remote
    return Entry(
        variant=stack.variant,
        description=remote.config["config"]["Labels"].get("org.opencontainers.image.description", ""),
        tag=stack.tag,
        versions=stack.versions,
        models=release.models if release else (),
        gpus=stack.gpus,
        driver_floor=stack.driver_floor,
        addons=stack.addons,
        without=stack.without,
        lock=stack.lock,
        size=summary.size,
        digest=remote.digest,
        config_digest=published.config_digest,
        reference=str(remote.reference),
        check=release.check if release else None,
        smoke=release.smoke if release else (),
        override=release.override if release else None,
    )
