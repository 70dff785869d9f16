"""Locks, smoke reports and small labelled images, for the tests of publishing and running."""

import datetime
import hashlib
from pathlib import Path

from support.made_images import make_image, make_layer

from rlbake.check.report import Finding
from rlbake.check.report import Report as CheckReport
from rlbake.model.digest import lock_digest
from rlbake.model.lock import IN_IMAGE, Lock, Package
from rlbake.model.plan import make_plan
from rlbake.oci.image import Image
from rlbake.publish.labels import Stack
from rlbake.publish.pipeline import Candidate
from rlbake.smoke.report import Report, StepResult, Subject
from rlbake.workspace import SHIPPED

NOON = datetime.datetime(2026, 3, 2, 12, tzinfo=datetime.UTC)
BROKEN_IMPORT = Finding(
    "error", "missing-name", "verl", "vllm", "vllm.lora.Model", "It is gone.", "Pin vllm."
)


def shipped_lock(name: str) -> Lock:
    return Lock.read(SHIPPED / "lockfiles" / name / "lock.json")


def wheel(name: str, version: str, size: int = 1000) -> Package:
    sha256 = hashlib.sha256(f"{name} {version} {size}".encode()).hexdigest()
    return Package(
        name=name, version=version, filename=f"{name}-{version}-py3-none-any.whl", size=size, sha256=sha256
    )


def with_package(lock: Lock, package: Package) -> Lock:
    others = tuple(each for each in lock.packages if each.name != package.name)
    return lock.model_copy(update={"packages": (*others, package)})


def stack_of(lock: Lock) -> Stack:
    return Stack.from_labels(make_plan(lock).labels, lock.variant)


def candidate_of(folder: Path, lock: Lock, *layers: dict[str, bytes], findings=(), without=()) -> Candidate:
    """An image with `lock` and its labels, but with `layers` in place of the locked packages."""
    plan = make_plan(lock, without)
    inside = make_layer(folder, {IN_IMAGE.lstrip("/"): lock.dumps().encode()}, "lock")
    image = make_image(folder, *layers, inside, Labels=plan.labels)
    return Candidate(image, plan, CheckReport(lock.versions(), tuple(findings)))


def report_of(image: Image | None, lock: Lock, status="passed", device="cpu", hours=0, **fields) -> Report:
    steps = (
        StepResult(name="serve", status="passed", reason=""),
        StepResult(name="sync", status=status, reason=""),
        StepResult(name="nccl", status="not-run", reason="It needs two GPUs."),
    )
    subject = Subject(digest=image.config_digest if image else None, lock=lock_digest(lock).partition(":")[2])
    gpu = {"gpus": ("NVIDIA H100",), "driver": "570.86"} if device == "cuda" else {}
    plain = {
        "complete": True,
        "mode": "container",
        "dtype": "float32",
        "model": "tiny-qwen3-vl",
        "image": subject,
        "steps": steps,
    }
    started = NOON + datetime.timedelta(hours=hours)
    return Report(
        format=1,
        variant=lock.variant,
        status=status,
        device=device,
        started=started,
        seconds=1,
        **plain | gpu | fields,
    )
