"""The smoke report's format, and where reports are kept."""

import contextlib
import datetime
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, model_validator

from rlbake.base import formats
from rlbake.base.errors import InputError
from rlbake.base.files import read_text
from rlbake.model import released
from rlbake.model.trainer import NO_TRAINER
from rlbake.smoke.job import recipes
from rlbake.store import Store

FORMAT = 1
FILE = "report.json"
# JSON has no NaN or infinity.
Figure = Annotated[float | None, AfterValidator(lambda x: x if x is not None and math.isfinite(x) else None)]


class _Record(BaseModel):
    # Unknown fields are ignored: a format gains fields without a new version.
    model_config = ConfigDict(frozen=True)


class StepResult(_Record):
    name: str
    status: Literal["passed", "failed", "not-run"]
    reason: str
    seconds: float = 0
    metrics: dict[str, Figure] = {}
    log: str | None = None
    """A file beside the report."""


def training_gaps(steps: Iterable[StepResult], packages: Mapping[str, str]) -> list[str]:
    """The steps that did not pass, of those that show training: the trainer's own, and the weight push."""
    needed = ["trainer-config", "trainer"]
    if recipes.engine_of(packages):
        needed.insert(0, "sync")
    passed = {step.name for step in steps if step.status == "passed"}
    return [name for name in needed if name not in passed]


class Subject(_Record):
    """The image that was tested. Every field is null for an environment that is not an image."""

    reference: str | None = None
    digest: str | None = None
    """The configuration digest. A job started inside an image cannot know it."""
    lock: str | None = None
    """The SHA-256 of the image's lock."""
    contents: str | None = None
    """For a job started inside an image, the sum of its files: see identity.py."""


class Report(_Record):
    format: Literal[1]
    variant: str | None
    status: Literal["passed", "failed"]
    complete: bool
    """False if the run says less than a plain, whole run on this device would. No gate should accept it."""
    mode: Literal["container", "here"]
    device: Literal["cpu", "cuda"]
    gpus: tuple[str, ...] = ()
    driver: str | None = None
    dtype: str
    model: str
    trainer: str | None = None
    """The trainer that the job was to run, or "none". Reports of the first release do not say."""
    script: str | None = None
    """The file name of the user's script, if one replaced the trainer's command."""
    image: Subject
    packages: dict[str, str] = {}
    started: AwareDatetime
    seconds: float
    steps: tuple[StepResult, ...]

    @model_validator(mode="after")
    def _status_follows_from_steps(self) -> Self:
        statuses = {step.status for step in self.steps}
        if self.status == "passed" and ("failed" in statuses or "passed" not in statuses):
            raise ValueError("its status is 'passed', and its steps do not bear that out")
        return self

    def step(self, name: str) -> StepResult | None:
        return next((step for step in self.steps if step.name == name), None)

    def training_gaps(self) -> list[str]:
        """What `complete` must include for a stack with a trainer, and this report lacks.

        The first release called a run complete without these steps, so a gate must ask this too.
        """
        has_trainer = self.trainer != NO_TRAINER if self.trainer else released.TRAINER in self.packages
        return training_gaps(self.steps, self.packages) if has_trainer else []

    def dumps(self) -> str:
        return self.model_dump_json(indent=2) + "\n"


def loads(text: str | bytes, origin: str) -> Report:
    hint = f"Give the {FILE} that `rlbake smoke` wrote."
    return formats.load(Report, text, origin, kind="a smoke report", hint=hint, newest=FORMAT)


def load(path: Path) -> Report:
    """From a report's file, or from its folder."""
    path = path / FILE if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"There is no smoke report at {path}.", "`rlbake smoke` writes one.")
    return loads(read_text(path), str(path))


def new_folder(store: Store, variant: str | None, started: datetime.datetime) -> Path:
    folder = store.directory("smoke") / (variant or "_here") / f"{started:%Y%m%dT%H%M%S.%f}"
    folder.mkdir(parents=True)
    return folder


def stored(store: Store) -> list[Report]:
    """Every readable report in the cache, newest first."""
    reports = []
    for path in (store.root / "smoke").glob(f"*/*/{FILE}"):
        with contextlib.suppress(InputError):
            reports.append(load(path))
    return sorted(reports, key=lambda report: report.started, reverse=True)
