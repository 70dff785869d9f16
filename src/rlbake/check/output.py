"""A report in words, and as GitHub annotations."""

import collections
import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path

import click

from rlbake.check.report import Finding, Report

_WIDTH = 110
_MOST_LISTED = 3


def _count(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'' if number == 1 else 's'}"


def _some(items: Iterable[str]) -> str:
    listed = list(items)
    more = f" and {len(listed) - _MOST_LISTED} more" if len(listed) > _MOST_LISTED else ""
    return ", ".join(listed[:_MOST_LISTED]) + more


def _row(label: str, text: str) -> list[str]:
    lead = f"  {label:<10}"
    wrapped = textwrap.wrap(text, _WIDTH - len(lead), break_long_words=False, break_on_hyphens=False)
    return [f"{lead if index == 0 else ' ' * len(lead)}{line}" for index, line in enumerate(wrapped)]


def describe(finding: Finding) -> str:
    """Both sides, what will be raised, and what to do."""
    lines = [f"{finding.severity}[{finding.kind}] {finding.consumer} -> {finding.provider}: {finding.symbol}"]
    lines += textwrap.wrap(
        finding.message.rstrip(".") + ".", _WIDTH, initial_indent="  ", subsequent_indent="  "
    )
    for label, where, code in (
        ("used at", finding.where, finding.code),
        ("provider", finding.provider_where, finding.provider_code),
    ):
        lines += _row(label, where) + ([f"{'':14}{code}"] if code else [])
    lines += _row("also at", _some(finding.also))
    lines += _row("raises", finding.raises)
    lines += _row("accepted", finding.accepted) if finding.accepted else _row("fix", finding.advice)
    return "\n".join(lines + _row("source", finding.source))


def summary(report: Report) -> str:
    accepted = sum(bool(finding.accepted) for finding in report.findings)
    warnings = len(report.findings) - len(report.errors) - accepted
    parts = [_count(len(report.errors), "error"), _count(warnings, "warning")]
    parts += [f"{accepted} accepted"] * bool(accepted)
    parts += [f"{len(report.not_analysed)} not analysed"] * bool(report.not_analysed)
    return ", ".join(parts)


def _styled(finding: Finding) -> str:
    head, _, rest = describe(finding).partition("\n")
    return click.style(head, fg="red" if finding.severity == "error" else "yellow", bold=True) + f"\n{rest}"


def terminal(report: Report, everything: bool = False) -> str:
    """Warnings are folded into a line a package, unless `everything` is asked for."""
    shown = [f for f in report.findings if everything or f.severity == "error" or f.accepted or f.known]
    folded: dict[str, list[Finding]] = collections.defaultdict(list)
    for finding in report.findings:
        if finding not in shown:
            folded[finding.consumer].append(finding)
    notes = [
        f"{consumer}: {_count(len(found), 'warning')} about {_some(sorted({f.provider for f in found}))}"
        for consumer, found in folded.items()
    ]
    notes += ["--all shows each warning."] * bool(folded)
    notes += [
        f"not analysed: {' '.join(part for part in (gap.package, gap.path) if part != '*')}: {gap.reason}"
        for gap in report.not_analysed
    ]
    notes += [f"[[accept]] {symbol} matches no finding: remove it." for symbol in report.unused_acceptances]
    subject = report.variant or ", ".join(f"{name} {version}" for name, version in report.packages.items())
    blocks = [*map(_styled, shown), "\n".join(notes), f"{subject}: {summary(report)}"]
    return "\n\n".join(filter(None, blocks))


def _escaped(text: str, in_property: bool = False) -> str:
    text = text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
    return text.replace(":", "%3A").replace(",", "%2C") if in_property else text


def annotations(
    report: Report, locate: Callable[[Finding], tuple[Path, int] | None], everything: bool = False
) -> str:
    """Workflow commands. `locate` gives the place in the repository that a finding belongs to."""
    lines = []
    for finding in report.findings:
        if everything or finding.severity == "error":
            place = locate(finding)
            properties = {"file": place[0].as_posix(), "line": str(place[1])} if place else {}
            properties["title"] = f"{finding.kind}: {finding.symbol}"
            listed = ",".join(f"{name}={_escaped(value, True)}" for name, value in properties.items())
            lines.append(f"::{finding.severity} {listed}::{_escaped(describe(finding))}")
    lines += [
        f"::notice title=not analysed::{_escaped(f'{g.package} {g.path}: {g.reason}')}"
        for g in report.not_analysed
    ]
    return "\n".join([*lines, f"{report.variant or 'pins'}: {summary(report)}"])
