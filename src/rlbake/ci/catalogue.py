"""The catalogue: each variant's versions, limits and digest, and what that image has passed where."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from rlbake.base import formats
from rlbake.base.files import read_text
from rlbake.model import digest
from rlbake.model.lock import Lock
from rlbake.model.plan import LAYER_FORMAT, portable_plan
from rlbake.publish import gate
from rlbake.publish.pull import Summary
from rlbake.publish.record import Override, SmokeRun, newest
from rlbake.smoke import report as smoke
from rlbake.workspace import Workspace

FORMAT = 1


class OtherRun(SmokeRun):
    config_digest: str | None
    """None for a run from inside an image, which cannot know it."""


class Entry(BaseModel, frozen=True):
    variant: str
    description: str
    tag: str
    versions: dict[str, str]
    models: tuple[str, ...]
    gpus: tuple[str, ...]
    driver_floor: int | None
    addons: tuple[str, ...] = ()
    fallback: tuple[str, ...] = ()
    """Those of the add-ons that are installed as their fallback."""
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
    smoke_on_other_builds: tuple[OtherRun, ...] = ()
    """Runs on the image with compiled add-ons, or on an earlier build of the same versions."""
    override: Override | None = None


class Catalogue(BaseModel, frozen=True):
    format: Literal[1] = 1
    variants: tuple[Entry, ...] = ()

    @classmethod
    def read(cls, path: Path) -> "Catalogue":
        if not path.exists():
            return cls()
        hint = "Restore it from version control: it holds past test results."
        return formats.load(cls, read_text(path), str(path), kind="a catalogue", hint=hint, newest=FORMAT)

    def entry(self, variant: str) -> Entry | None:
        return next((entry for entry in self.variants if entry.variant == variant), None)

    def dumps(self) -> str:
        return self.model_dump_json(indent=2) + "\n"


def from_lock(workspace: Workspace, lock: Lock, reports: Sequence[smoke.Report], last: Entry | None) -> Entry:
    """The image with no compiled add-on, whose digest is recorded beside the lock.

    Results in `last`, the entry as it was, are kept: they may come from another machine.
    """
    recorded = digest.expected(workspace.lock_path(lock.variant).parent, lock)
    recorded = recorded if recorded and recorded.layer_format == LAYER_FORMAT else None
    identity = recorded.config_digest if recorded else None
    versions, plan = lock.main_versions(), portable_plan(lock)

    lock_digest, locked = digest.lock_digest(lock), lock.versions()
    same_lock = last is not None and last.lock == lock_digest
    # Under another lock only a pass of the same versions says anything: a failure may be what was repaired.
    runs: list[OtherRun] = []
    if last and last.versions == versions:
        own = (OtherRun(**run.model_dump(), config_digest=last.config_digest) for run in last.smoke)
        runs += [run for run in (*last.smoke_on_other_builds, *own) if same_lock or run.status == "passed"]
    builds: dict[str | None, list[smoke.Report]] = {}
    for report in reports:
        alike = report.packages and all(
            locked.get(n, version) == version for n, version in report.packages.items()
        )
        of_this_lock = f"sha256:{report.image.lock}" == lock_digest
        if of_this_lock or (report.variant == lock.variant and alike and report.status == "passed"):
            builds.setdefault(report.image.digest, []).append(report)
    for build, history in builds.items():
        runs += [OtherRun(**SmokeRun.of(r).model_dump(), config_digest=build) for r in gate.deciding(history)]

    current = newest(
        SmokeRun(**run.model_dump()) for run in runs if identity and run.config_digest == identity
    )
    others = newest(run for run in runs if not identity or run.config_digest != identity)
    # Beside a run on this digest, another build's matters only as a newer failure.
    shown = (
        run
        for key, run in others.items()
        if key not in current or (run.status == "failed" and run.started > current[key].started)
    )
    return Entry(
        variant=lock.variant,
        description=lock.description,
        tag=plan.version,
        versions=versions,
        models=lock.models,
        gpus=lock.gpus,
        driver_floor=lock.driver_floor(),
        addons=tuple(plan.routes),
        fallback=tuple(plan.by_route("fallback")),
        without=tuple(plan.without),
        lock=lock_digest,
        size=recorded.size if recorded else None,
        digest=recorded.digest if recorded else None,
        config_digest=identity,
        check=last.check if last and same_lock else None,
        smoke=tuple(current.values()),
        smoke_on_other_builds=tuple(shown),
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
        fallback=stack.fallback,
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
