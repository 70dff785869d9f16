"""`rlbake check`."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rlbake.base.errors import InputError
from rlbake.base.files import read_text
from rlbake.cli.commands import Invocation, invoked
from rlbake.cli.renamed import RenamedOption

if TYPE_CHECKING:
    from rlbake.check import Finding, Options, Report
    from rlbake.model.lock import Lock
    from rlbake.model.variant import Variant

_MOST_SUGGESTED = 5


@click.command("check")
@click.argument("variants", nargs=-1)
@click.option("--pin", "pins", multiple=True, metavar="NAME==VERSION", help="Check exactly these releases.")
@click.option(
    "--source",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Check your own checkout (such as a trainer's fork) against the variant's lock.",
)
@click.option(
    "--gpu", "gpus", multiple=True, metavar="GPU", help="It must run on this GPU: H100, 9.0 or sm_90."
)
@click.option("--driver", metavar="VERSION", help="The host's NVIDIA driver, such as 570.86.")
@click.option("--glibc", metavar="VERSION", help="The glibc that it will run on (default: the lock's).")
@click.option("--model", "models", multiple=True, metavar="FAMILY", help="It must serve this model family.")
@click.option(
    "--entry", multiple=True, metavar="MODULE|SCRIPT", help="Also check from this module or .py file."
)
@click.option(
    "--python-version",
    "python",
    cls=RenamedOption,
    formerly="--python",
    metavar="VERSION",
    help="With --pin: the Python to check for (default: 3.12).",
)
@click.option(
    "--witnesses/--no-witnesses", default=True, help="With --pin: look for a release that fits each use."
)
@click.option("--explain", is_flag=True, help="List each possible fault that was not reported, and why.")
@click.option("--without", multiple=True, metavar="ADDON", help="Leave this add-on of the variant out.")
@click.option("--suggest", is_flag=True, help="Find the nearest releases that are free of each error.")
@click.option("--all", "everything", is_flag=True, help="Show every error and warning in full.")
@click.option("--known-faults/--no-known-faults", default=True, help="Use the table of known faults.")
@click.option("--native/--no-native", default=True, help="Read compiled libraries too.")
@click.option(
    "--format",
    "style",
    type=click.Choice(["text", "github"]),
    default="text",
    help="github prints workflow annotations.",
)
@invoked
def cli(
    invocation: Invocation,
    variants: tuple[str, ...],
    pins: tuple[str, ...],
    source: Path | None,
    without: tuple[str, ...],
    python: str | None,
    suggest: bool,
    everything: bool,
    style: str,
    **settings: Any,
) -> int:
    """Say whether a stack will break, with no GPU and no install.

    Reads the wheels of VARIANTS (default: all), or of the releases named with --pin, and never runs them.
    Exits with 1 if there is an error, or if code that will run could not be read.
    """
    from rlbake import check
    from rlbake.check import output

    if pins and (variants or source or without):
        raise InputError(
            "--pin takes exactly the packages named, so it goes with no variant, --source or --without.",
            "To try another version in a variant, extend the variant with that requirement and lock it.",
        )
    for name in settings["entry"]:
        if not (re.fullmatch(r"\w+(\.\w+)*", name) or name.endswith(".py")):
            raise InputError(
                f"--entry: '{name}' is neither a module nor a Python script.",
                "Write it like my_project.train or scripts/train.py.",
            )
        if pins and name.endswith(".py"):
            raise InputError(
                "A script is checked against a variant.", f"Try `rlbake check vllm --entry {name}`."
            )
    if python and not pins:
        raise InputError("--python-version goes with --pin.", "A variant states its own Python.")
    if source and len(variants) != 1:
        raise InputError(
            "--source needs one variant to check against.", "Try `rlbake check vllm --source DIR`."
        )
    options = check.Options(python=python, workspace=invocation.workspace.root, **settings)
    chosen = [] if pins else [invocation.workspace.variant(name) for name in variants or _all(invocation)]
    documents, texts = [], []
    subjects: Sequence[Variant | None] = [None] if pins else chosen
    for variant in subjects:
        lock = invocation.workspace.lock(variant.name) if variant else None
        if variant and lock:
            _require_addons(lock, without)
            root = invocation.workspace.root
            report = check.check_lock(
                lock,
                invocation.store,
                variant.accept,
                options,
                source=source,
                without=without,
                workspace=root,
            )
            # An inherited entry is not this variant's to remove.
            own = read_text(variant.files[-1])
            unused = tuple(symbol for symbol in report.unused_acceptances if symbol in own)
            report = dataclasses.replace(report, unused_acceptances=unused)
        else:
            report = check.check_pins(pins, invocation.store, options)
        suggestions: list[dict[str, Any]] = []
        if suggest:
            report, suggestions = _with_suggestions(invocation, report, options, lock, source)
        documents.append(report.to_json() | ({"suggestions": suggestions} if suggest else {}))
        if style == "github":
            texts.append(output.annotations(report, _Locator(variant, source), everything))
        else:
            texts.append(output.terminal(report, everything))
    invocation.result(documents[0] if len(documents) == 1 else _together(documents), "\n\n".join(texts))
    return 0 if all(document["status"] == "passed" for document in documents) else 1


def _all(invocation: Invocation) -> list[str]:
    return invocation.workspace.own_names() or invocation.workspace.names()


def _require_addons(lock: "Lock", names: tuple[str, ...]) -> None:
    offered = [addon.name for addon in lock.addons]
    for name in set(names) - set(offered):
        raise InputError(
            f"'{lock.variant}' has no add-on '{name}'.", f"It has: {', '.join(offered) or 'none'}."
        )


def _together(documents: list[dict[str, Any]]) -> dict[str, Any]:
    findings = [row | {"variant": report["variant"]} for report in documents for row in report["findings"]]
    status = min((report["status"] for report in documents), key=["failed", "incomplete", "passed"].index)
    return {"format": documents[0]["format"], "status": status, "findings": findings, "reports": documents}


def _with_suggestions(
    invocation: Invocation, report: "Report", options: "Options", lock: "Lock | None", source: Path | None
) -> tuple["Report", list[dict[str, Any]]]:
    from rlbake.base import progress
    from rlbake.check import suggest

    if len(report.errors) > _MOST_SUGGESTED:
        progress.say(f"Looking for fixes for the first {_MOST_SUGGESTED} errors of {len(report.errors)}")
    advised: dict[Finding, Finding] = {}
    rows: list[dict[str, Any]] = []
    for finding in report.errors[:_MOST_SUGGESTED]:
        found = suggest.for_report(report, finding, invocation.store, options, lock, source)
        advice = suggest.in_words(found)
        keeps = finding.known or not found
        advised[finding] = dataclasses.replace(
            finding, advice=f"{finding.advice} {advice}" if keeps else advice
        )
        rows += [{"symbol": finding.symbol} | dataclasses.asdict(suggestion) for suggestion in found]
    return dataclasses.replace(report, findings=tuple(advised.get(f, f) for f in report.findings)), rows


@dataclasses.dataclass(frozen=True)
class _Locator:
    """Where in the repository a finding belongs: in the checkout, or else at the variant's requirement."""

    variant: "Variant | None"
    source: Path | None

    def __call__(self, finding: "Finding") -> tuple[Path, int] | None:
        from rlbake.packages.reader.neighbours import PACKAGE_ROOTS

        path, _, line = finding.where.partition(":")
        roots = [self.source / root for root in (*PACKAGE_ROOTS, "..")] if self.source and path else []
        for file in (root / path for root in roots):
            if file.is_file():
                return Path(os.path.relpath(file)), int(line or 1)
        if self.variant is None:
            return None
        keys = [("requirements", name) for name in (finding.provider, finding.consumer)]
        file, number = self.variant.origin(*next((key for key in keys if key in self.variant.origins), ()))
        return Path(os.path.relpath(file)), number
