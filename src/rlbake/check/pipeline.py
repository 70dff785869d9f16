"""Reads a stack's packages and puts every analysis to them."""

import contextlib
import dataclasses
import gc
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from rlbake.base import progress
from rlbake.base.errors import InputError, MachineError
from rlbake.check import known_faults, metadata, result_cache, tables
from rlbake.check.native import analysis as native
from rlbake.check.native import gpus
from rlbake.check.native.host import Host, capability, dotted_number
from rlbake.check.options import DEFAULT_PYTHON, Options
from rlbake.check.python import analysis as python
from rlbake.check.report import Finding, Gap, Report, in_order
from rlbake.check.stack import Stack
from rlbake.model.lock import Lock
from rlbake.packages.reader import locked, pins
from rlbake.packages.reader.distribution import Distribution, UnreadableError
from rlbake.store import Store

_PARALLEL = 8
_MANY = 20
_Opener = Callable[[], Distribution]


def on_pins(
    texts: list[str], store: Store, options: Options, strict: bool, checkout: Distribution | None = None
) -> Report:
    version = options.python or DEFAULT_PYTHON
    if not re.fullmatch(r"3\.\d+(\.\d+)?", version):
        raise InputError(f"--python: '{options.python}' is not a version of Python 3.", "Write it like 3.12.")
    wanted, host = pins.parse(texts), _host(options)

    def opened(pin: pins.Pin) -> Distribution:
        try:
            return pins.read(pins.find(pin, version, store), store)
        except pins.NotOnIndexError as error:
            if strict:
                raise
            raise UnreadableError(error.message) from None

    openers: dict[str, _Opener] = {pin.name: partial(opened, pin) for pin in wanted}
    if checkout:
        openers[checkout.name] = lambda: checkout
    distributions, gaps = _open(openers)
    versions = {pin.name: str(pin.version) for pin in wanted}
    stack = Stack(
        distributions, versions, version, False, options.env, models=options.models, focus=options.focus
    )
    return _examine(stack, host, store, options, gaps, {})


def on_lock(
    lock: Lock,
    store: Store,
    options: Options,
    checkout: Distribution | None,
    without: Collection[str],
    workspace: Path,
) -> tuple[Report, bool]:
    """The report, and whether it would be the same next time."""
    system = {file.name: file.version for file in lock.system.packages} if lock.system else None
    host = _host(dataclasses.replace(options, gpus=options.gpus or lock.gpus))
    glibc = host.glibc or (system or {}).get("libc6", "").partition("-")[0] or None
    host = dataclasses.replace(host, glibc=glibc, system=None if lock.base_image else system, cuda=lock.cuda)
    addons = locked.addons(lock, without)
    unreachable: list[str] = []

    def addon_opened(opener: _Opener) -> Distribution:
        try:
            return opener()
        except MachineError as error:  # A build goes on without an add-on that it can't fetch.
            unreachable.append(error.message)
            raise UnreadableError("the add-on could not be fetched") from None

    openers: dict[str, _Opener] = {
        p.name: partial(locked.read, lock, p, store, workspace) for p in lock.packages
    }
    for addon in addons:
        opener = partial(locked.read, lock, locked.addon_package(addon, store), store, workspace)
        openers[addon.name] = partial(addon_opened, opener)
    versions = lock.versions() | {addon.name: addon.version for addon in addons}
    if checkout:
        openers[checkout.name], versions[checkout.name] = (lambda: checkout), checkout.version
    if len(openers) > _MANY:
        progress.say(f"Checking the {len(openers)} packages of {lock.variant}")
    distributions, gaps = _open(openers)
    for name in (
        *(addon.name for addon in addons),
        *(p.name for p in lock.packages if p.build and p.build.native),
    ):
        if name in distributions and not distributions[name].complete and distributions[name] is not checkout:
            gaps.append(Gap(name, "*.so", "only its source is at hand; `rlbake build` brings the binary"))
    stack = Stack(
        distributions,
        versions,
        lock.python,
        closed=True,
        env=lock.env
        | {name: value for addon in addons for name, value in addon.env.items()}
        | dict(options.env),
        requested=tuple(pins.names(lock.requirements)),
        checkout=checkout.name if checkout else None,
        models=(*lock.models, *options.models),
        errors_only=options.errors_only,
    )
    patches = {f"{p.package}/{p.name}": p.diff for p in lock.patches if p.package != stack.checkout}
    return _examine(stack, host, store, options, gaps, patches), not unreachable


def _host(options: Options) -> Host:
    return Host(
        tuple(sorted({capability(gpu) for gpu in options.gpus})),
        dotted_number(options.driver, "--driver", "570 or 570.86.15"),
        dotted_number(options.glibc, "--glibc", "2.31"),
    )


def _open(openers: Mapping[str, _Opener]) -> tuple[dict[str, Distribution], list[Gap]]:
    distributions, gaps = {}, []
    with ThreadPoolExecutor(_PARALLEL) as pool:
        futures = {name: pool.submit(opener) for name, opener in sorted(openers.items())}
        try:
            for name, future in futures.items():
                try:
                    distributions[name] = future.result()
                except UnreadableError as error:
                    gaps.append(Gap(name, "*", str(error)))
        finally:
            pool.shutdown(cancel_futures=True)
    return distributions, gaps


def _examine(
    stack: Stack, host: Host, store: Store, options: Options, gaps: list[Gap], patches: Mapping[str, str]
) -> Report:
    findings, imported = _python(stack, store)
    findings += [*metadata.unmet(stack), *gpus.driver_faults(stack, host)]
    gaps = [*gaps, *_unanswered(stack, host, options)]
    if options.native:
        found, skipped = native.analyse(stack, host, store, imported)
        findings, gaps = findings + found, gaps + skipped
    elif any(distribution.libraries for distribution in stack.distributions.values()):
        gaps = [*gaps, Gap("*", "*.so", "native code was left out of this check")]
    if options.known_faults:
        unmet = [(finding.consumer, finding.provider) for finding in findings if finding.kind == "metadata"]
        version = stack.python if stack.closed else options.python
        listed = known_faults.findings(stack.versions, stack.models, stack.env, patches, version, unmet)
        findings = known_faults.merged(findings, listed, known_faults.findings(stack.versions, advice=True))
    for distribution in stack.distributions.values():
        gaps += [
            Gap(distribution.name, path, reason) for path, reason in sorted(distribution.damaged.items())
        ]
    return Report(
        dict(sorted(stack.versions.items())),
        in_order(findings),
        tuple(gaps),
        known_faults=options.known_faults,
        host=host.facts(),
    )


def _unanswered(stack: Stack, host: Host, options: Options) -> Iterator[Gap]:
    """What was asked and can't be told, which must not read as a pass."""
    families = tables.table("entry-points")["families"]
    for model in options.models:
        if tables.family(model).name not in families:
            yield Gap("--model", model, f"the families that rlbake knows are {', '.join(families)}")
    if host.driver and gpus.cuda_of(stack) is None and not host.cuda:
        yield Gap("--driver", host.driver, "the CUDA version is read from torch, so name a torch as well")


def _python(stack: Stack, store: Store) -> tuple[list[Finding], set[str] | None]:
    """The Python analysis is kept by itself: it is the same whatever the host, and is the slow part."""
    files = {name: distribution.sha256 for name, distribution in stack.distributions.items()}
    setting = [
        stack.python,
        stack.closed,
        dict(stack.env),
        stack.requested,
        stack.checkout,
        stack.models,
        stack.focus,
        stack.errors_only,
    ]
    key = result_cache.key([files, dict(stack.versions), setting])
    saved = result_cache.recall(store, key)
    if saved is None:
        with _room_to_walk():
            analysis = python.analyse(stack)
        saved = {
            "findings": [dataclasses.asdict(finding) for finding in analysis.findings],
            "imported": None if analysis.imported is None else sorted(analysis.imported),
            "damaged": {name: distribution.damaged for name, distribution in stack.distributions.items()},
        }
        result_cache.keep(store, key, saved)
        for distribution in stack.distributions.values():
            distribution.forget_sources()
        gc.collect()
    for name, damaged in saved["damaged"].items():
        stack.distributions[name].damaged.update(damaged)
    imported = None if saved["imported"] is None else set(saved["imported"])
    return [Finding.from_json(row) for row in saved["findings"]], imported


@contextlib.contextmanager
def _room_to_walk() -> Iterator[None]:
    """Imports chain deeply, and the collector would spend longer on the syntax trees than the walk does."""
    limit, collecting = sys.getrecursionlimit(), gc.isenabled()
    sys.setrecursionlimit(max(limit, 3000))
    gc.disable()
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        if collecting:
            gc.enable()
