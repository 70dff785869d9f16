"""The release record: what the gate saw when an image was published. It is attached to the image."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from rlbake.base import formats

if TYPE_CHECKING:
    from rlbake.smoke.report import Report

FORMAT = 1
Device = Literal["cpu", "cuda"]
# A record comes from a registry, and these become paths and addresses.
FileName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9._-]*$")]
Digest = Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]


class _Entry(BaseModel):
    # Unknown fields are ignored, so that a newer publisher's additions do not lock out an older reader.
    model_config = ConfigDict(frozen=True)


class SmokeRun(_Entry):
    """One run of the smoke job, in brief."""

    status: Literal["passed", "failed"]
    device: Device
    gpus: tuple[str, ...] = ()
    driver: str | None = None
    model: str | None = None
    mode: Literal["container", "here"] = "container"
    started: AwareDatetime
    passed: tuple[str, ...] = ()
    failed: tuple[str, ...] = ()
    not_run: tuple[str, ...] = ()

    @classmethod
    def of(cls, report: "Report") -> "SmokeRun":
        def steps(status: str) -> tuple[str, ...]:
            return tuple(step.name for step in report.steps if step.status == status)

        return cls(
            status=report.status,
            device=report.device,
            gpus=tuple(report.gpus),
            driver=report.driver,
            # A stack with no engine names a model, and never loads it.
            model=None if "serve" in steps("not-run") and not steps("failed") else report.model,
            mode=report.mode,
            started=report.started,
            passed=steps("passed"),
            failed=steps("failed"),
            not_run=steps("not-run"),
        )

    @property
    def place(self) -> str:
        if self.device == "cpu":
            return "a CPU"
        return f"{len(self.gpus)} x {' / '.join(dict.fromkeys(self.gpus))}" if self.gpus else "a GPU"

    @property
    def trained(self) -> bool:
        return "trainer" in self.passed

    @property
    def skipped_training(self) -> bool:
        """It found a trainer and did not run it, which the first release counted as a pass."""
        return self.status == "passed" and "trainer-config" in self.passed and not self.trained

    def __str__(self) -> str:
        outcome = (
            "passed" if self.status == "passed" else f"FAILED at {', '.join(self.failed) or 'its start'}"
        )
        driver = f" (driver {self.driver})" if self.device == "cuda" and self.driver else ""
        model = f" with {self.model}" if self.model else ""
        inside = ", run from inside the image" if self.mode == "here" else ""
        steps = "step" if len(self.passed) == 1 else "steps"
        counts = f"{len(self.passed)} {steps} passed, {len(self.not_run)} not run"
        caveat = "; the trainer itself was not run" if self.skipped_training else ""
        return f"{outcome} on {self.place}{driver}{model}{inside}, {self.started.date()}: {counts}{caveat}"


Run = TypeVar("Run", bound=SmokeRun)


def newest(runs: Iterable[Run]) -> dict[tuple[str, str], Run]:
    """One run for each device and model."""
    in_order = sorted(runs, key=lambda run: run.started)
    return dict(sorted({(run.device, run.model or ""): run for run in in_order}.items()))


class Override(_Entry):
    reason: str
    objections: tuple[str, ...]


class Release(_Entry):
    format: Literal[1] = 1
    digest: Digest
    config_digest: Digest
    published: AwareDatetime
    models: tuple[str, ...] = ()
    require: Device
    check: Literal["passed", "failed"]
    smoke: tuple[SmokeRun, ...]
    override: Override | None = None
    evidence: dict[FileName, Digest]
    """Each attached file's digest, by name. A signature on this record therefore covers them."""

    @classmethod
    def loads(cls, content: bytes, image: str) -> "Release":
        origin, hint = f"A release record of {image}", "Publishing again adds a new one."
        return formats.load(cls, content, origin, kind="readable", hint=hint, newest=FORMAT)

    def repeats(self, other: "Release") -> bool:
        return self == other.model_copy(update={"published": self.published})


def combined(history: Sequence[Release]) -> Release:
    """The last record, with the runs that only earlier publishers knew of, and the override of a failure."""
    runs = tuple(newest(run for release in history for run in release.smoke).values())
    failures = {run for run in runs if run.status != "passed"}
    overriding = [release for release in history if failures & set(release.smoke)]
    override = history[-1].override or (overriding[-1].override if overriding else None)
    return history[-1].model_copy(update={"smoke": runs, "override": override})
