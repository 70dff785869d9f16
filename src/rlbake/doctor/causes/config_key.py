"""A Hydra key that came or went, from the trainer's own YAML files across its releases."""

import difflib
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import yaml
from packaging.version import Version

from rlbake.doctor import calls, fixes
from rlbake.doctor.case import Case, Cause, error
from rlbake.doctor.evidence import Failure
from rlbake.doctor.names import ENGINES
from rlbake.doctor.releases import History, Release, Span

_KEY = re.compile(r"key '(\w{1,80})' (?:is )?not in (?:struct|')|missing key (\w{1,80})\b", re.I)
_OVERRIDE = re.compile(r"could not override '([\w.]{1,200})'", re.I)
_FULL_KEY = re.compile(r"full_key: ([\w.]{1,200})")
_APPEND = re.compile(r"could not append to config\. an item is already at '([\w.]{1,200})'", re.I)
_MANDATORY = re.compile(r"missing mandatory value: ([\w.]{0,200}\w)", re.I)
_MOST_RELEASES = 30
_MOST_ADDED = 4
_ALIKE = 0.6
_MISSPELT = 0.9


def _flat(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(node, dict):
        for key, value in node.items():
            yield f"{prefix}{key}", value
            yield from _flat(value, f"{prefix}{key}.")


def _keys(release: Release | None, leaf: str = "") -> dict[str, Any]:
    """The keys, or those with this last part, in the release's top-level configs, with their defaults."""
    paths = [path for path in release.files.sizes if path.endswith((".yaml", ".yml"))] if release else []
    # Files in deeper directories are Hydra's groups, whose keys have no fixed place.
    depth = min((path.count("/") for path in paths if "config" in path), default=0)
    found: dict[str, Any] = {}
    for path in sorted((path for path in paths if path.count("/") == depth), key=len, reverse=True):
        text = release.text(path) if release else ""
        try:
            config = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)) if leaf in text else None
        except yaml.YAMLError:
            continue
        found |= {key: value for key, value in _flat(config) if leaf in ("", key.rpartition(".")[2])}
    return found


def explain(case: Case) -> Cause | None:
    if appended := _APPEND.search(case.text):
        message = f"The command adds {appended[1]} with +, but this release's config already has that key"
        # Any other value may be private.
        value = re.search(
            rf"\+{re.escape(appended[1])}=(true|false|null|\d{{1,9}})(?![\w.-])", case.text, re.I
        )
        advice = f"Remove the + and write {appended[1]}={value[1] if value else 'VALUE'}."
        finding = error("config", message, advice, symbol=appended[1])
        return Cause("message", finding, case.failure_at(appended.start()))
    if unset := _MANDATORY.search(case.text):
        message = f"The config has no default for {unset[1]}, and the command does not set it"
        values = ["VALUE"]
        if unset[1] == "actor_rollout_ref.rollout.name":
            values = [engine for engine in ENGINES if engine in case.inventory.known] or list(ENGINES)
        settings = " or ".join(f"{unset[1]}={value}" for value in values)
        finding = error("config", message, f"Add {settings} to the command.", symbol=unset[1])
        return Cause("message", finding, case.failure_at(unset.start()))
    override, missing = _OVERRIDE.search(case.text), _KEY.search(case.text)
    if (shown := override or missing) is None:
        return None
    named = override or _FULL_KEY.search(case.text, shown.start())
    key = named[1] if named else next(filter(None, shown.groups()))
    failure = case.failure_at(shown.start())
    # With no trainer named, only a whole key or a long name can show whose config this is.
    telling = "." in key or key.count("_") > 1
    trainers = case.trainer.lineage if case.trainer else case.trainers.all if telling else ()
    for package in dict.fromkeys(t.package for t in trainers if t.package and t.on_index):
        if cause := _in_releases(case, case.history(package), key, failure, bool(override)):
            return cause
    if override:
        message = (
            "The command sets a key that the trainer's config lacks, and no release that was read has it"
        )
        advice = "Check its spelling. If it belongs to a fork, install that fork. To add it, put + before it."
        return Cause("message", error("config", message, advice), failure)
    return None


def refused_by_its_class(case: Case, failure: Failure) -> Cause | None:
    """Hydra hands a config's keys to a class, which refuses one. A range of releases comes first."""
    call = calls.refused(failure)
    if not (call and call.keyword and re.search(rf"call to target '[\w.]+\.{call.owner}'", case.text)):
        return None
    message = f"The config has the key {call.keyword}, which the installed {call.owner} does not take"
    advice = (
        "Remove that key from the command or the YAML file. If it came with a project's own YAML, "
        "install the commit of the trainer that the project was written for."
    )
    return Cause("message", error("config", message, advice, symbol=call.symbol), failure)


def _in_releases(case: Case, history: History, key: str, failure: Failure, overridden: bool) -> Cause | None:
    package, leaf, stated = history.name, key.rpartition(".")[2], case.release_of(history.name)
    if not _has_yaml(history.nearest(stated)):
        return None
    versions = history.versions[-_MOST_RELEASES:]
    everywhere = {version: _keys(history.open(version), leaf) for version in versions}
    here = _keys(history.open(stated), leaf) if stated else {}

    def distance(version: Version) -> int:
        place = sum(other < stated for other in versions) if stated else len(versions)
        return abs(versions.index(version) - place)

    places = [
        (version, path)
        for version in sorted(versions, key=distance)
        for path in everywhere[version]
        if path == key or key == leaf
    ]
    if not places:
        return (
            _misspelt(history, stated, key, failure) if case.trainer and not case.is_fork(package) else None
        )
    # A bare name is a top-level key if there is one, and otherwise the last part of a longer key.
    places = [place for place in places if place[1] == key] or places
    path = places[0][1]
    having = tuple(version for version in versions if path in everywhere[version])
    span = Span(having, having[0] == versions[0], having[-1] == versions[-1])
    # The code that reads a key was released with it, so a traceback means that the YAML file is not its own.
    # OmegaConf raises a ConfigAttributeError only when code reads a key.
    is_read = bool(_outside_hydra(failure).frames) or failure.type == "ConfigAttributeError"
    read_by_code = is_read and not overridden
    if (span.is_all or (stated is None and history.is_nearly_all(span))) and not read_by_code:
        return _in_another_file(package, path, failure) if overridden else None
    message = f"The config key {path} is in {package} {span}, and the config that was loaded lacks it"
    default = everywhere[places[0][0]][path]
    if read_by_code:
        leaves = _flat(default, f"{path}.") if isinstance(default, dict) and default else [(path, default)]
        added = [f"'+{name}={_written(value)}'" for name, value in leaves if not isinstance(value, dict)]
        advice = "The code and its YAML file are of different releases."
        if 0 < len(added) <= _MOST_ADDED:
            advice += f" Add {' '.join(added)} to the command."
        else:
            advice += f" Copy {path} into your YAML file from that of {package} {places[0][0]}."
        cause = Cause("message", error("config", message, advice, package, package, path), failure)
        # A project that is built on the trainer reads the trainer's YAML, so the trainer can move instead.
        if span.to_the_newest or case.raised_in(_outside_hydra(failure)) in ("", package):
            return cause
        return fixes.offered(case, cause, [fixes.into(case, package, span)], resolve=False, read=False)
    if path in here:
        message = (
            f"The config key {path} is in {package} {span}, and the installed {package} no longer has it"
        )
        remark = f"The release {stated} has it. So this is a later commit or a fork under the same number."
        finding = error(
            "config", message, f"Remove {path} from the command, or go back.", package, package, path
        )
        command = fixes.pip_install(["--force-reinstall", "--no-deps", f"{package}=={stated}"])
        return Cause("message", finding, failure, (remark,), (command,))
    present = here if stated else {} if span.to_the_newest else everywhere[versions[-1]]
    moved = [other for other in present if other not in everywhere[places[0][0]]]
    advice = f"Remove {path} from the command, or install the {package} that the script was written for."
    if renamed := difflib.get_close_matches(path, moved, 1, _ALIKE):
        advice = f"It has probably moved to {renamed[0]}. {advice}"
    cause = Cause("message", error("config", message, advice, package, package, path), failure)
    return fixes.within(case, cause, package, span, resolve=bool(stated))


def _in_another_file(package: str, path: str, failure: Failure) -> Cause:
    message = f"Every recent {package} has the config key {path}, so another YAML file was loaded"
    advice = (
        f"Look at --config-path, --config-name and any copy of {package} in your project. Or write +{path}."
    )
    return Cause("message", error("config", message, advice, package, package, path), failure)


def _outside_hydra(failure: Failure) -> Failure:
    return replace(
        failure, frames=tuple(f for f in failure.frames if f.top_level not in ("hydra", "omegaconf"))
    )


def _written(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _misspelt(history: History, stated: Version | None, key: str, failure: Failure) -> Cause | None:
    """A key that no release has, beside one that is spelt almost the same."""
    parent, _, leaf = key.rpartition(".")
    siblings = [
        path for path in _keys(history.nearest(stated)) if not parent or path.rpartition(".")[0] == parent
    ]
    paths = {path.rpartition(".")[2]: path for path in reversed(siblings)}
    longer = [name for name in paths if "_" in leaf and name.endswith(f"_{leaf}")]
    meant = longer if len(longer) == 1 else difflib.get_close_matches(leaf, paths, 1, _MISSPELT)
    if not meant or meant[0] == leaf:
        return None
    path = paths[meant[0]]
    message = f"No release of {history.name} that was read has this config key. It is probably {meant[0]}"
    advice = f"Write {path} in its place."
    return Cause("message", error("config", message, advice, history.name, history.name, path), failure)


def _has_yaml(release: Release | None) -> bool:
    return bool(release and any("config" in path and path.endswith(".yaml") for path in release.files.sizes))
