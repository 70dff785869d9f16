"""What `adopt` prints. The text and the JSON hold the same facts."""

import os
from typing import Any

from rlbake.adopt import Adopted, Subject
from rlbake.adopt.draft import describe
from rlbake.workspace import Workspace


def data(adopted: Adopted, subject: Subject, workspace: Workspace) -> dict[str, Any]:
    draft, problem = adopted.draft, adopted.problem
    inherited = [addon.name for addon in adopted.lock.addons] if adopted.lock else []
    return {
        "variant": draft.name,
        "files": [os.path.relpath(path) for path in adopted.files],
        "read": subject.routes.taken.files,
        "not_taken": [recipe.start for recipe in subject.routes.others],
        "extends": draft.extends,
        "python": draft.python,
        "cuda": draft.cuda,
        "as_of": str(draft.as_of),
        "trainer": draft.trainer,
        "entry": draft.entry,
        "models": draft.models,
        "requirements": sorted(draft.requirements.values()),
        "overrides": sorted(draft.overrides),
        "sources": sorted(draft.sources),
        "addons": sorted({*draft.addons, *inherited}),
        "patches": list(draft.patches),
        "changed": [{"what": what, "why": why} for what, why in draft.changed.items()],
        "not_carried": [
            {"what": each.what, "why": each.why, "text": each.text} for each in draft.not_carried
        ],
        "notes": draft.notes,
        "lock": os.path.relpath(workspace.lock_path(draft.name)) if adopted.lock else None,
        "packages": adopted.lock.versions() if adopted.lock else None,
        "problem": {"message": problem.message, "hint": problem.hint} if problem else None,
    }


def text(adopted: Adopted, subject: Subject, workspace: Workspace, rlbake: str) -> str:
    """`rlbake` is the command, with its -C if it needs one."""
    draft, facts = adopted.draft, data(adopted, subject, workspace)
    cuda = f", CUDA {draft.cuda}" if draft.cuda else ""
    lines = [f"Read {', '.join(facts['read'])}", *(f"Wrote {path}" for path in facts["files"])]
    lines += [f"{len(draft.requirements)} requirements, Python {draft.python}{cuda}, as of {draft.as_of}."]
    summary = {
        "starts from": "" if draft.extends.startswith("_") else draft.extends,
        "trainer": draft.trainer,
        "entry": ", ".join(draft.entry),
        "models": ", ".join(draft.models),
        "sources": ", ".join(facts["sources"]),
    }
    lines += [f"  {label:12} {value}" for label, value in summary.items() if value]

    changed: dict[str, list[str]] = {}
    for what, why in draft.changed.items():
        changed.setdefault(why, []).append(what)
    if changed:
        lines += [
            "",
            "Changed on the way:",
            *(f"  {', '.join(names)}: {why}" for why, names in changed.items()),
        ]
    dropped: dict[str, list[str]] = {}
    for each in draft.not_carried:
        dropped.setdefault(each.why, []).append(describe(each))
    if dropped:
        lines += ["", "Not carried over:"]
    for why, things in dropped.items():
        lines += (
            [f"  {things[0]}: {why}"]
            if len(things) == 1
            else [f"  {why}:", *(f"    {each}" for each in things)]
        )
    if draft.notes:
        lines += ["", *draft.notes]
    if adopted.lock:
        lines += ["", f"Locked {len(adopted.lock.packages)} packages in {facts['lock']}"]
        lines += [f"Next: {rlbake} check {draft.name} && {rlbake} smoke {draft.name}"]
    elif not adopted.problem:
        lines += ["", f"Next: {rlbake} lock {draft.name} && {rlbake} build {draft.name}"]
    return "\n".join(lines)
