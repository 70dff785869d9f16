"""The catalogue as Markdown: its own page, and the table in a README."""

import re
from collections.abc import Iterator

from rlbake.base.progress import human_size
from rlbake.ci.catalogue import Catalogue, Entry, OtherRun
from rlbake.ci.markdown import markdown_table
from rlbake.publish.labels import spell_addons, spell_versions
from rlbake.publish.record import SmokeRun

START, END = "<!-- catalogue:start -->", "<!-- catalogue:end -->"
_FAILED, _TRAINED, _PASSED, _INCOMPLETE = "**failed**", "trained", "passed", "incomplete"


def _verdict(run: SmokeRun) -> str:
    if run.status == "failed":
        return _FAILED
    if run.skipped_training:
        return _INCOMPLETE
    return _TRAINED if run.trained else _PASSED


def _outcome(entry: Entry, device: str) -> str:
    """Any failure shows before any pass."""
    for verdict in (_FAILED, _TRAINED, _PASSED, _INCOMPLETE):
        for runs, note in ((entry.smoke, ""), (entry.smoke_on_other_builds, " on another build")):
            if any((run.device, _verdict(run)) == (device, verdict) for run in runs):
                return verdict + note
    return "not run"


def table(catalogue: Catalogue) -> str:
    rows = [
        (
            f"`{entry.variant}`",
            spell_versions({n: v for n, v in entry.versions.items() if n != "python"} or entry.versions),
            f"{entry.driver_floor}+" if entry.driver_floor else "none",
            human_size(entry.size) if entry.size else "not built",
            _outcome(entry, "cpu"),
            _outcome(entry, "cuda"),
        )
        for entry in catalogue.variants
    ]
    return markdown_table(("variant", "stack", "driver", "size", "smoke: CPU", "smoke: GPU"), rows)


def _run(run: SmokeRun) -> str:
    build = ""
    if isinstance(run, OtherRun):
        build = ", on another build" + (f" (`{run.config_digest[:19]}`)" if run.config_digest else "")
    passed = f" Passed: {', '.join(run.passed)}." if run.passed else ""
    not_run = f" Not run: {', '.join(run.not_run)}." if run.not_run else ""
    return f"{run}{build}.{passed}{not_run}"


def _facts(entry: Entry) -> Iterator[tuple[str, str]]:
    yield "Versions", spell_versions(entry.versions)
    yield "Model families", ", ".join(entry.models)
    yield "GPU architectures", ", ".join(entry.gpus)
    yield "NVIDIA driver", f"{entry.driver_floor} or later" if entry.driver_floor else "none needed"
    yield "Add-ons in this image", spell_addons(entry.addons, entry.fallback)
    yield "Add-ons not in this image", ", ".join(entry.without)
    yield "Moving tag", f"`{entry.tag}`"
    yield "Size, compressed", human_size(entry.size) if entry.size else ""
    yield "Digest", f"`{entry.digest}`" if entry.digest else "not recorded"
    yield "Configuration digest", f"`{entry.config_digest}`" if entry.config_digest else ""
    yield "Published at", f"`{entry.reference}`" if entry.reference else ""
    yield "Check", entry.check or "not run"
    runs = (*entry.smoke, *entry.smoke_on_other_builds)
    for device, name in (("cpu", "CPU"), ("cuda", "GPU")):
        for text in [_run(run) for run in runs if run.device == device] or ["not run"]:
            yield f"Smoke job, {name}", text
    yield "**Gate overridden**", entry.override.reason if entry.override else ""


def page(catalogue: Catalogue) -> str:
    if any(entry.reference for entry in catalogue.variants):
        origin = "Get an image with `rlbake pull VARIANT`, where one is listed as published."
    else:
        origin = (
            "None of these images is published: build one with `rlbake build VARIANT`. Sizes and digests "
            "are those of a build with no compiled add-on."
        )
    parts = [
        "# Catalogue",
        f"Written by `rlbake catalogue`, with the same facts in [catalogue.json](catalogue.json).\n{origin}\n"
        f'"{_TRAINED}" means that the whole smoke job passed, with the training command of the image\'s own '
        "trainer.\nA pass on a CPU says nothing of the GPU kernels.",
        table(catalogue),
    ]
    for entry in catalogue.variants:
        facts = "\n".join(f"- {name}: {' '.join(text.split())}" for name, text in _facts(entry) if text)
        parts += [f"## {entry.variant}", entry.description, facts]
    return "\n\n".join(filter(None, parts)) + "\n"


def with_table(readme: str, catalogue: Catalogue) -> str:
    """`readme` with the table between its two markers. Without them it is unchanged."""
    return re.sub(f"(?s){START}.*?{END}", lambda _: f"{START}\n{table(catalogue)}\n{END}", readme)
