"""Publishes an image: the gate, the layers, the evidence, the signatures, and only then the tags."""

import datetime
import json
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rlbake.base.errors import MachineError, VerdictError
from rlbake.base.progress import say
from rlbake.check.report import Report as CheckReport
from rlbake.model.lock import Lock, Package
from rlbake.model.plan import Plan
from rlbake.oci.image import Image, canonical
from rlbake.oci.model import Descriptor, Manifest, digest_of
from rlbake.oci.registry import Repository
from rlbake.publish import evidence, gate, provenance, sbom
from rlbake.publish.evidence import Attachment
from rlbake.publish.labels import Stack
from rlbake.publish.push import Transfer, push
from rlbake.publish.record import Device, Override, Release, SmokeRun
from rlbake.publish.signing import Cosign
from rlbake.smoke import report as smoke
from rlbake.smoke.identity import describes
from rlbake.store import Store


@dataclass(frozen=True)
class Candidate:
    """A built image, and what it was made from."""

    image: Image
    plan: Plan
    check: CheckReport

    @property
    def lock(self) -> Lock:
        return self.plan.lock

    @property
    def addons(self) -> list[Package]:
        """The file that each add-on in the image came from."""
        return [layer.packages[0] for layer in self.plan.layers if layer.tier == "addon"]

    @property
    def stack(self) -> Stack:
        return Stack.from_config(json.loads(self.image.config), self.lock.variant)


@dataclass(frozen=True)
class Admission:
    """What let a candidate through the gate."""

    reports: Sequence[smoke.Report]
    require: Device
    override: Override | None


def _next_step(candidate: Candidate, deciding: Sequence[smoke.Report], require: Device, store: Store) -> str:
    plan, image = candidate.plan, candidate.image
    variant = plan.lock.variant
    if not candidate.check.passed:
        return f"`rlbake check {variant}` explains."
    command = f"rlbake smoke {variant}" + "".join(f" --without {name}" for name in candidate.stack.without)
    if set(plan.routes.values()) - {"prebuilt"} or not any(layer.name for layer in image.layers):
        # `smoke` might build another image: the direct builder's, with prebuilt add-ons.
        command = f"rlbake smoke --image {plan.fixed_tag(image.config_digest)}"
    if failed := next((report for report in deciding if report.status != "passed"), None):
        command += f" --device {failed.device} --model {shlex.quote(failed.model)}"
        if not failed.complete:
            steps = (step.name for step in failed.steps if step.status == "failed")
            command += f" --dtype {failed.dtype}" + "".join(f" --only {name}" for name in steps)
        return (
            f"Pass `{command}`. If the fault "
            f"was not the image's, delete that run's folder under {store.root / 'smoke' / variant}."
        )
    device = " --device cuda" if require == "cuda" else ""
    return f"Run `{command}{device}`, or bring a report from another machine with --report."


def admit(
    candidate: Candidate,
    store: Store,
    given: Mapping[Path, smoke.Report],
    require: Device,
    reason: str | None,
) -> Admission:
    """Judge by the reports in the cache and those `given`. `reason` overrides any objection."""
    image, variant = candidate.image, candidate.lock.variant
    # The lock's hash comes first: telling whether a `--here` report fits reads every layer.
    lock = candidate.stack.lock.removeprefix("sha256:")
    known = (*smoke.stored(store), *given.values())
    reports = [report for report in known if report.image.lock == lock and describes(report, image, store)]
    deciding = gate.deciding(reports)
    objections = gate.objections(candidate.check, [SmokeRun.of(report) for report in deciding], require)
    objections += [
        f"The report {path.parent.name}/{path.name} is of another image."
        for path, report in given.items()
        if report not in reports
    ]
    for report in reports:
        if not gate.counts(report) and (report in given.values() or not deciding):
            say(f"The run of {report.started:%Y-%m-%d %H:%M} does not count: {gate.why_not_whole(report)}.")
    if objections and not reason:
        raise VerdictError(
            f"{variant} ({image.config_digest[:19]}) was not published.\n  " + "\n  ".join(objections),
            f"{_next_step(candidate, deciding, require, store)} To publish it as it is, give "
            "--override REASON; everyone who pulls it sees the reason.",
        )
    for objection in objections:
        say(f"Overridden: {objection}")
    override = Override(reason=reason, objections=tuple(objections)) if reason and objections else None
    return Admission(deciding, require, override)


def _attachments(candidate: Candidate, admission: Admission, name: str) -> list[Attachment]:
    lock, addons, digest = candidate.lock, candidate.addons, candidate.image.digest
    return [
        Attachment("sbom.cdx.json", evidence.SBOM, sbom.bill_of_materials(lock, addons, digest)),
        Attachment(
            "provenance.json",
            evidence.PROVENANCE,
            provenance.statement(lock, addons, name, digest, os.environ),
        ),
        Attachment("check.json", evidence.CHECK, canonical(candidate.check.to_json())),
        *(
            Attachment(
                f"smoke-{number}-{report.device}.json", evidence.SMOKE, report.model_dump_json().encode()
            )
            for number, report in enumerate(admission.reports, 1)
        ),
    ]


def _attach_evidence(
    repository: Repository, subject: Descriptor, candidate: Candidate, admission: Admission
) -> evidence.AttachedRelease:
    attachments = _attachments(candidate, admission, repository.reference.name)
    for attachment in attachments:
        evidence.attach(repository, subject, attachment)
    release = Release(
        digest=subject.digest,
        config_digest=candidate.image.config_digest,
        published=datetime.datetime.now(datetime.UTC),
        models=candidate.lock.models,
        require=admission.require,
        check="passed" if candidate.check.passed else "failed",
        smoke=tuple(SmokeRun.of(report) for report in admission.reports),
        override=admission.override,
        evidence={attachment.name: digest_of(attachment.content) for attachment in attachments},
    )
    earlier = evidence.releases(repository, subject.digest)
    if earlier and release.repeats(earlier[-1].release):
        return earlier[-1]
    record = Attachment("release.json", evidence.RELEASE, release.model_dump_json().encode())
    attached = evidence.AttachedRelease(release, evidence.attach(repository, subject, record).digest)
    if attached not in evidence.releases(repository, subject.digest):
        raise MachineError(
            f"{repository.reference.name} took the release record, but does not list it. No tag was written.",
            "Without it, `pull` cannot show what the image passed. Run the command again; "
            "if that does not help, the registry drops OCI referrers, so publish to another.",
        )
    return attached


def publish(
    repository: Repository,
    candidate: Candidate,
    admission: Admission,
    siblings: Sequence[Repository],
    cosign: Cosign | None,
) -> tuple[Release, list[Transfer]]:
    image, stack, reference = candidate.image, candidate.stack, repository.reference
    subject = Descriptor.of(Manifest.model_validate_json(image.manifest).media_type, image.manifest)
    fixed = stack.fixed_tag(image.config_digest)
    held = repository.manifest(fixed, repository.push_scope)
    if held and held[0].digest != image.digest:
        raise VerdictError(
            f"{reference.tagged(fixed)} already names {held[0].digest}, and that tag never moves.",
            "The same image may have been pushed there by another tool, which compresses it differently. "
            f"Compare the two with `rlbake verify {stack.variant}:{fixed}`; to replace it, delete it first.",
        )
    transfers = push(repository, image, siblings)
    attached = _attach_evidence(repository, subject, candidate, admission)
    if cosign:
        cosign.sign(reference.pinned(image.digest))
        cosign.sign(reference.pinned(attached.digest))
    # A registry with immutable tags refuses even a write that changes nothing.
    if not held:
        repository.put_manifest(fixed, subject.media_type, image.manifest)
    try:
        current = repository.manifest(stack.tag, repository.push_scope)
        if current is None or current[0].digest != image.digest:
            repository.put_manifest(stack.tag, subject.media_type, image.manifest)
    except MachineError as error:
        hint = f"{error.hint} The image is whole under {reference.tagged(fixed)}."
        raise MachineError(error.message, hint) from error
    return attached.release, transfers
