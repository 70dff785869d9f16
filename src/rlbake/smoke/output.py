"""A report as text for a terminal, and as JUnit XML. No I/O."""

import re
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from rlbake.smoke.report import Report

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def device(report: Report) -> str:
    if report.device == "cpu":
        return "CPU"
    return " and ".join(f"{count} x {name}" for name, count in Counter(report.gpus).items()) or "GPU"


def _subject(report: Report) -> str:
    image = report.image
    if image.digest:
        return f"{image.reference} {image.digest}"
    return f"this one, with contents {image.contents}" if image.contents else "none (a plain environment)"


def verdict(report: Report) -> str:
    counts = Counter(step.status for step in report.steps)
    tally = f"{counts['passed']} passed, {counts['failed']} failed, {counts['not-run']} not run"
    line = f"{report.status.upper()} on the {device(report)} in {report.seconds:.0f} s: {tally}."
    if report.status == "passed" and report.device == "cpu":
        line += " Nothing ran on a GPU."
    if report.status == "passed" and not report.complete:
        line += " This was a partial run, which `publish` does not accept."
    return line


def text(report: Report, folder: Path) -> str:
    width = max(len(step.name) for step in report.steps)
    lines = [
        f"image   {_subject(report)}",
        f"device  {device(report)}, {report.dtype}" + (f", driver {report.driver}" if report.driver else ""),
        f"model   {report.model}",
        "",
    ]
    for step in report.steps:
        seconds = "" if step.status == "not-run" else f"{step.seconds:.0f} s"
        lines.append(f"{step.name:<{width}}  {step.status:<7} {seconds:>6}  {step.reason}")
    lines += ["", verdict(report)]
    if first := next((step for step in report.steps if step.status == "failed"), None):
        lines.append(f"First failure, at {first.name}: {first.reason}")
        folder = folder / first.log if first.log else folder
    return "\n".join([*lines, f"See {folder}"])


def junit(report: Report) -> str:
    counts = Counter(step.status for step in report.steps)
    # The device is in every test's name, because that is all that most CI pages show.
    name = f"smoke.{report.variant or 'here'}.{report.device}"
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=name,
        tests=str(len(report.steps)),
        failures=str(counts["failed"]),
        errors="0",
        skipped=str(counts["not-run"]),
        time=str(report.seconds),
        timestamp=f"{report.started:%Y-%m-%dT%H:%M:%S}",
    )
    properties = ElementTree.SubElement(suite, "properties")
    facts = {"device": device(report), "dtype": report.dtype, "model": report.model}
    for key, value in (facts | report.image.model_dump(exclude_none=True) | report.packages).items():
        ElementTree.SubElement(properties, "property", name=key, value=value)
    for step in report.steps:
        case = ElementTree.SubElement(
            suite, "testcase", classname=name, name=step.name, time=str(step.seconds)
        )
        if step.status == "passed":
            ElementTree.SubElement(case, "system-out").text = step.reason
        else:
            ElementTree.SubElement(
                case, "failure" if step.status == "failed" else "skipped", message=step.reason
            )
    ElementTree.indent(root)
    return _NOT_XML.sub("?", ElementTree.tostring(root, "unicode", xml_declaration=True)) + "\n"
