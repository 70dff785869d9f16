"""Faults that no analysis of the wheels can see, from data/known-faults.toml."""

import dataclasses
import functools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from packaging.specifiers import SpecifierSet

from rlbake.check import tables
from rlbake.check.report import Finding, Severity


@dataclass(frozen=True)
class KnownFault:
    id: str
    kind: str
    consumer: str
    provider: str
    symbol: str
    when: Mapping[str, SpecifierSet]
    """It applies when every one of these packages is there, in its range."""
    message: str
    fix: str
    source: str
    raises: str = ""
    symptom: str = ""
    severity: Severity = "error"
    where: str = ""
    model: str = ""
    """It applies only to a stack that must serve this family."""
    python: str = ""
    """It applies only on these Pythons."""
    unmet: bool = False
    """It applies only when the consumer's declared requirement of the provider is not met."""
    advice_only: bool = False
    """It is never a finding by itself, and only tells what to do about one that analysis makes."""
    patch: str = ""
    """The shipped patch that cures it."""
    cured_by_editing: str = ""
    """Any carried patch that edits this file is taken for a cure."""
    cured_by_env: Mapping[str, str] = field(default_factory=dict)

    def explains(self, text: str) -> bool:
        return bool(self.symptom and re.search(self.symptom, text))

    def applies(
        self, versions: Mapping[str, str], models: Collection[str] = (), python: str | None = None
    ) -> bool:
        """As far as versions tell. An `unmet` fault needs the wheel's metadata as well."""
        if python and not SpecifierSet(self.python).contains(python):
            return False
        families = [tables.family(model).name for model in models]
        return (not self.model or any(family.startswith(self.model) for family in families)) and all(
            name in versions and allowed.contains(versions[name], prereleases=True)
            for name, allowed in self.when.items()
        )

    def finding(self) -> Finding:
        return Finding(
            severity=self.severity,
            kind=self.kind,
            consumer=self.consumer,
            provider=self.provider,
            symbol=self.symbol,
            message=self.message,
            advice=self.fix,
            where=self.where,
            raises=self.raises,
            symptom=self.symptom,
            known=self.id,
            source=self.source,
        )


@functools.cache
def faults() -> tuple[KnownFault, ...]:
    return tuple(map(_fault, tables.table("known-faults")["fault"]))


def _fault(entry: dict[str, Any]) -> KnownFault:
    fields = {key.replace("-", "_"): value for key, value in entry.items()}
    fields["when"] = {name: SpecifierSet(allowed) for name, allowed in entry["when"].items()}
    return KnownFault(**fields)


def findings(
    versions: Mapping[str, str],
    models: Collection[str] = (),
    env: Mapping[str, str] | None = None,
    patches: Mapping[str, str] | None = None,
    python: str | None = None,
    unmet: Collection[tuple[str, str]] = (),
    advice: bool = False,
) -> list[Finding]:
    """The table alone, which reads no wheel.

    `patches` maps each carried 'package/name' to its diff. `unmet` holds the consumer and the provider of
    each declared requirement that is not met. With `advice`, the entries that only give advice are returned.
    """
    found = []
    for fault in faults():
        if (
            fault.advice_only != advice
            or not fault.applies(versions, models, python)
            or fault.patch in (patches or {})
        ):
            continue
        if fault.unmet and (fault.consumer, fault.provider) not in unmet:
            continue
        if fault.cured_by_env and fault.cured_by_env.items() <= (env or {}).items():
            continue
        finding, edited = fault.finding(), f"+++ b/{fault.cured_by_editing}"
        editors = [
            name for name, diff in (patches or {}).items() if fault.cured_by_editing and edited in diff
        ]
        if editors:
            fix = f"The patch {editors[0]} edits that file and may cure this. If it does not: {fault.fix}"
            finding = dataclasses.replace(finding, severity="warning", advice=fix)
        found.append(finding)
    return found


def merged(
    analysed: Iterable[Finding], listed: Sequence[Finding], advice: Sequence[Finding] = ()
) -> list[Finding]:
    """Where analysis and the table see one fault, keep what analysis saw and add what the table knows."""
    by_fault = {(entry.consumer, entry.symbol): entry for entry in (*listed, *advice)}
    result, seen = [], set()
    for finding in analysed:
        if entry := by_fault.get((finding.consumer, finding.symbol)):
            seen.add(entry)
            finding = dataclasses.replace(
                finding,
                severity=finding.severity if entry in advice else min(finding.severity, entry.severity),
                advice=entry.advice,
                raises=finding.raises or entry.raises,
                symptom="|".join(filter(None, (finding.symptom, entry.symptom))),
                known=entry.known,
                source=entry.source,
            )
        result.append(finding)
    return result + [entry for entry in listed if entry not in seen]
