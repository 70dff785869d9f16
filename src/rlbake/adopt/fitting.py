"""Fits a draft to the index: which pins it has, the as-of date, the overrides and the CUDA version."""

import datetime
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from packaging.version import Version

from rlbake.adopt.draft import Draft
from rlbake.doctor.inventory import DEFAULT_PYTHON
from rlbake.net.index import Index, IndexFile
from rlbake.packages.reader.pins import releases
from rlbake.resolve import uv

_PYTHONS = (DEFAULT_PYTHON, "3.11", "3.10", "3.13", "3.9", "3.8")
# Blackwell needs CUDA 12.8, so an older stack cannot promise the default list of GPUs.
_GPUS_BEFORE_BLACKWELL = ("8.0", "8.9", "9.0")
_COMES_WITH_TORCH = re.compile(r"nvidia-(?:cu(?!tlass|dnn-frontend)|nccl|nv[jst]).*|cuda-toolkit|triton")


def guess_python(pins: Mapping[str, str]) -> str:
    """The first Python, in order of preference, for which the fewest pins lack a wheel that another has."""

    def wheels(name: str) -> list[str]:
        released = (file.filename for file in Index.default().files(name) if file.filename.endswith(".whl"))
        prefix = f"-{Version(pins[name]).public}-"
        own = [filename for filename in released if prefix in filename]
        return [] if any(filename.endswith("-any.whl") for filename in own) else own

    with ThreadPoolExecutor(8) as pool:
        compiled = list(filter(None, pool.map(wheels, pins)))

    def lacking(python: str) -> int:
        return sum(all(uv.wheel_rank(filename, python) is None for filename in own) for own in compiled)

    return min(_PYTHONS, key=lacking)


def fit(draft: Draft, as_of: datetime.date | None) -> None:
    files = _look_up(draft)
    days = {name: file.upload_time[:10] for name, file in files.items() if file.upload_time}
    if as_of:
        draft.as_of = as_of
    elif days:
        newest = max(days, key=lambda name: (days[name], name))
        draft.as_of = datetime.date.fromisoformat(days[newest])
        draft.as_of_reason = f"A guess: the upload day of the newest pin, {newest} {draft.pins[newest]}."
    else:
        draft.as_of_reason = "The day of adoption: no pin gave a date."
    try:
        resolved = _resolve(draft, may_advance=as_of is None)
    except uv.Unsatisfiable as error:
        why = " ".join(error.explanation.split())
        draft.changed["the requirements"] = (
            f"they do not resolve as written, so `rlbake lock` will refuse: {why}"
        )
        return
    _avoid_compiling(draft, resolved)
    _choose_cuda(draft, resolved)


def _look_up(draft: Draft) -> dict[str, IndexFile]:
    """Each pin's file. What the index lacks is dropped, and a local build becomes the index's."""
    names = [name for name in draft.requirements if name not in draft.sources]
    with ThreadPoolExecutor(8) as pool:
        listed = dict(zip(names, pool.map(lambda name: releases(name, draft.python), names), strict=True))
    files: dict[str, IndexFile] = {}
    for name in names:
        if not listed[name]:
            draft.drop(name, "the index has no such package for Linux: give it a [sources] entry")
        elif name in draft.pins:
            version = Version(draft.pins[name])
            if file := listed[name].get(version):
                files[name] = file
            elif file := listed[name].get(Version(version.public)):
                files[name] = file
                draft.requirements[name] = draft.requirements[name].partition("+")[0]
                draft.pins[name] = version.public
                draft.changed[name] = (
                    f"the index has no +{version.local} build, so it gets plain {version.public}"
                )
            else:
                draft.drop(
                    name, f"the index has no version {version}: pin a release, or give it a [sources] entry"
                )
    if "torch" in draft.changed:
        for name in [name for name in files if _COMES_WITH_TORCH.fullmatch(name)]:
            del files[name]
            draft.drop(name, "torch's build has changed, and it chooses its own")
    return files


def _ask(draft: Draft, overridden: set[str], as_of: datetime.date) -> Mapping[str, uv.Pin]:
    question = uv.Question(
        [line for name, line in draft.requirements.items() if name not in draft.sources],
        draft.python,
        as_of,
        overrides=[draft.requirements[name] for name in overridden],
        constraints=list(draft.constraints.values()),
    )
    return uv.ask(question).pins


def _resolve(draft: Draft, may_advance: bool) -> Mapping[str, uv.Pin]:
    """Resolve. Real environments break declared ranges, so pins that clash with one become overrides."""
    overridden: set[str] = set()
    while True:
        try:
            resolved = _ask(draft, overridden, draft.as_of)
            break
        except uv.UnreadableSdist as error:
            if error.name not in draft.requirements:
                raise
            overridden.discard(error.name)
            draft.drop(
                error.name, "it comes only as source and does not build alone: add it with a [builds] entry"
            )
        except uv.Unsatisfiable as error:
            today = datetime.date.today()
            if may_advance and draft.as_of < today and _attempt(draft, overridden, today) is not None:
                draft.as_of, draft.as_of_reason = (
                    today,
                    "The day of adoption: the pins' own date is too early.",
                )
                continue
            # Only what something depends on can be overridden.
            words = set(
                re.findall(r"(?:depends on|requires?|and) ([\w.-]+)", " ".join(error.explanation.split()))
            )
            if not (suspects := (words & draft.pins.keys()) - overridden):
                raise
            overridden |= suspects
    for name in sorted(overridden):
        if (without := _attempt(draft, overridden - {name}, draft.as_of)) is not None:
            overridden.remove(name)
            resolved = without
    for name in overridden:
        draft.overrides[name] = (
            "The adopted environment has this version, which another package's range excludes."
        )
        draft.changed[name] = (
            f"{draft.pins[name]} is outside a range that another package declares, so it is an override"
        )
    for name in (draft.constraints.keys() & resolved.keys()) - draft.requirements.keys():
        draft.requirements[name] = draft.constraints[name]
    return resolved


def _attempt(draft: Draft, overridden: set[str], as_of: datetime.date) -> Mapping[str, uv.Pin] | None:
    try:
        return _ask(draft, overridden, as_of)
    except (uv.Unsatisfiable, uv.UnreadableSdist):
        return None


def _avoid_compiling(draft: Draft, resolved: Mapping[str, uv.Pin]) -> None:
    """A guessed date can fall on a release of a compiled package that has no wheel. Step back from it."""
    for name, pin in resolved.items():
        if pin.filename.endswith(".whl") or name in draft.pins or name in draft.sources:
            continue
        listed = releases(name, draft.python)
        earlier = [
            version for version in listed if version < Version(pin.version) and not version.is_prerelease
        ]
        if not earlier or "x86_64" not in listed[max(earlier)].filename:
            continue
        before, line = dict(draft.requirements), draft.requirements.get(name, name)
        draft.requirements[name] = f"{line}{',' if re.search('[<>=]', line) else ''}!={pin.version}"
        if _attempt(draft, set(draft.overrides), draft.as_of) is None:
            draft.requirements = before
        else:
            draft.changed[name] = f"{pin.version}, the newest at that date, has no wheel, so it is ruled out"


def _choose_cuda(draft: Draft, resolved: Mapping[str, uv.Pin]) -> None:
    """The toolkit has to be the CUDA of torch's own libraries."""
    runtimes = [
        Version(pin.version) for name, pin in resolved.items() if name.startswith("nvidia-cuda-runtime")
    ]
    if not runtimes:
        return
    version = max(runtimes).release[:2]
    if version < (12, 0):
        draft.not_carried["nvcc"] = "conda-forge has it only from CUDA 12 on"
        return
    draft.cuda = "{}.{}".format(*version)
    if version < (12, 8):
        draft.gpus = _GPUS_BEFORE_BLACKWELL
