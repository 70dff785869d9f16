"""The reports in reports.toml, and what it means to answer one correctly."""

import tomllib
from pathlib import Path

from rlbake.doctor import output

REPORTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())


def assert_answered(report, diagnosis):
    text, cause = output.as_text(diagnosis), diagnosis.cause
    assert cause, text
    answer = f"{cause.finding.message} {cause.finding.advice}"
    assert [words for words in report["says"] if words not in answer] == [], text
    assert [words for words in report.get("never", ()) if words in text] == [], text
    assert report.get("runs", "") in "".join(cause.commands[:1]), text
