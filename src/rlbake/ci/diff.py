"""What changes from one lock to another: versions, findings, and the bytes to pull."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rlbake.base.progress import human_size
from rlbake.build.layers import LayerMaker, expected_size, layer_files, layer_key
from rlbake.check.report import Finding
from rlbake.ci.markdown import markdown_table
from rlbake.model.lock import CondaFile, File, Lock, Package
from rlbake.model.plan import LayerPlan, make_plan
from rlbake.store import Store, key_of

_WARNINGS_SHOWN = 10


@dataclass(frozen=True)
class Change:
    kind: str
    name: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Download:
    """What someone who has the first image fetches to get the second."""

    size: int
    size_in_order: int
    """The same for Docker's classic store, which reuses a layer only if all those below it are unchanged."""
    total: int
    layers: tuple[str, ...]
    exact: bool
    """False if a layer has not been built here, so that its size is reckoned from its locked files."""


def _entries(lock: Lock) -> Iterator[tuple[tuple[str, str], tuple[str, str]]]:
    """(kind, name) with (what to show, what to compare)."""

    def of(kind: str, file: File) -> tuple[tuple[str, str], tuple[str, str]]:
        where = f" (/opt/{file.prefix})" if isinstance(file, CondaFile) else ""
        commit = f" at {file.commit[:12]}" if isinstance(file, Package) and file.commit else ""
        return (kind, file.name + where), (file.version + commit, file.sha256)

    yield from (of("python", package) for package in lock.packages)
    yield from (of("add-on", form) for addon in lock.addons if (form := addon.prebuilt or addon.source))
    for addon in lock.addons:
        if fallback := addon.forms().get("fallback"):
            yield (
                ("add-on", f"{addon.name} (fallback)"),
                (fallback.version, key_of(fallback.model_dump(mode="json"))),
            )
        if addon.leave_out:
            yield ("setting", f"{addon.name} leave-out"), (", ".join(addon.leave_out),) * 2
    if lock.driver:
        yield ("setting", "driver"), (str(lock.driver),) * 2
    for patch in lock.patches:
        yield ("patch", f"{patch.package}/{patch.name}"), ("applied", key_of(patch.diff))
    yield from (of("toolchain", file) for file in lock.toolchain)
    yield from (of("system", file) for file in (lock.system.packages if lock.system else ()))
    if base := lock.base_image:
        yield ("base image", "base"), (base.reference, base.digest.removeprefix("sha256:"))
    yield from ((("variable", name), (value, value)) for name, value in lock.env.items())
    if lock.steps:
        yield ("steps", "Dockerfile steps"), (f"{len(lock.steps)} steps", key_of(lock.steps))
    for name, value in (("models", lock.models), ("gpus", lock.gpus), ("as-of", (str(lock.as_of),))):
        if value:
            yield ("setting", name), (", ".join(value), ", ".join(value))


def changes(before: Lock, after: Lock) -> list[Change]:
    old, new = dict(_entries(before)), dict(_entries(after))
    kinds = list(dict.fromkeys(kind for kind, _ in (*new, *old)))
    found = []
    for key in sorted(old | new, key=lambda key: (kinds.index(key[0]), key[1])):
        was, now = old.get(key), new.get(key)
        if was and now and was != now and was[0] == now[0]:
            # A version does not identify a file: it can be built again.
            found.append(Change(*key, f"{was[0]} ({was[1][:8]})", f"{now[0]} ({now[1][:8]})"))
        elif was != now:
            found.append(Change(*key, was[0] if was else None, now[0] if now else None))
    return found


def download(before: Lock, after: Lock, store: Store) -> Download:
    """Add-ons and a base image are left out: a lock need not know their size."""

    def layers(lock: Lock) -> dict[str, LayerPlan]:
        plan = make_plan(lock, [addon.name for addon in lock.addons])
        return {layer_key(lock, layer): layer for layer in plan.layers}

    old, new = layers(before), layers(after)
    made = {key: LayerMaker(after, store).cached(layer) for key, layer in new.items()}
    sizes = {
        key: built.layer.size if (built := made[key]) else expected_size(layer_files(after, layer))
        for key, layer in new.items()
    }
    shared = next((n for n, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]), len(old))
    lacking = [key for key in new if key not in old]
    return Download(
        size=sum(sizes[key] for key in lacking),
        size_in_order=sum(list(sizes.values())[shared:]),
        total=sum(sizes.values()),
        layers=tuple(new[key].name for key in lacking),
        exact=all(made.values()),
    )


def only_in(findings: Sequence[Finding], others: Sequence[Finding]) -> list[Finding]:
    """A finding that only moved to another line is the same; one that became an error is not."""

    def identity(finding: Finding) -> tuple[str, ...]:
        return finding.severity, finding.kind, finding.consumer, finding.provider, finding.symbol

    known = set(map(identity, others))
    return [finding for finding in findings if identity(finding) not in known]


@dataclass(frozen=True)
class Diff:
    before: str
    after: str
    changes: list[Change]
    download: Download
    gained: list[Finding] | None
    """None if the check was not run."""
    lost: list[Finding] | None

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def markdown(self) -> str:
        return "\n\n".join(
            [f"### {self.before} to {self.after}", self._size(), *self._findings(), self._table()]
        )

    def _size(self) -> str:
        pull = self.download
        if not pull.layers:
            return "Nothing to pull."
        about = "" if pull.exact else "about "
        return (
            f"To pull: {about}{human_size(pull.size)} of {human_size(pull.total)}, in {len(pull.layers)} "
            f"layers ({about}{human_size(pull.size_in_order)} with Docker's classic image store)."
        )

    def _findings(self) -> list[str]:
        if self.gained is None or self.lost is None:
            return ["Findings were not compared."]
        parts = []
        for verb, findings in (("gained", self.gained), ("lost", self.lost)):
            errors = [finding for finding in findings if finding.severity == "error"]
            shown = errors + [f for f in findings if f.severity != "error"][:_WARNINGS_SHOWN]
            lines = [f"- {f.severity}: {f.consumer} uses `{f.symbol}` ({f.kind})" for f in shown]
            lines += (
                [f"- and {len(findings) - len(shown)} more warnings"] if len(findings) > len(shown) else []
            )
            parts.append("\n".join([f"Findings {verb}: {len(findings) or 'none'}", *lines]))
        return parts

    def _table(self) -> str:
        if not self.changes:
            return "No version moved."
        rows = [(c.kind, c.name, c.before or "-", c.after or "-") for c in self.changes]
        return markdown_table(("kind", "name", "before", "after"), rows)
