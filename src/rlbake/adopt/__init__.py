"""Turns a repository, an install file or a live environment into a variant, and locks it.

`routes` reads the install instructions into a recipe, and `survey` finds what the run scripts start. `wishes`
plays the recipe through, and `adoption` repairs the result until it resolves.
"""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

from rlbake.adopt import routes, survey
from rlbake.adopt.adoption import Adoption, Request, Subject
from rlbake.adopt.checkout import Checkout, is_project, project_name, read
from rlbake.adopt.draft import Draft
from rlbake.adopt.readers import requirements
from rlbake.adopt.recipe import Recipe
from rlbake.adopt.routes import Routes
from rlbake.base.errors import InputError, RlbakeError
from rlbake.base.files import write_text
from rlbake.doctor import edits, live, paste
from rlbake.doctor.evidence import Evidence, Weight
from rlbake.model.lock import Lock
from rlbake.model.variant import NAME
from rlbake.resolve import lockfile
from rlbake.store import Store
from rlbake.workspace import Workspace

__all__ = ["Adopted", "Request", "Subject", "adopt", "inside", "of_environment", "of_path", "variant_path"]

_STDIN_NAMES = {"project": "pyproject.toml", "lock": "uv.lock"}


@dataclass(frozen=True)
class Adopted:
    draft: Draft
    files: list[Path]
    lock: Lock | None = None
    problem: RlbakeError | None = None
    """Why the variant does not lock. It is written all the same, so that it can be edited."""


def variant_path(workspace: Workspace, request: Request) -> Path:
    """Where the variant will go, once it is sure that nothing will be lost or hidden by that."""
    if not NAME.fullmatch(request.name):
        raise InputError(
            f"'{request.name}' cannot name a variant.",
            "Use lower-case letters and digits, joined by single '-', '_' or '.'.",
        )
    if request.name in workspace.names() and not request.force:
        raise InputError(
            f"There is already a variant called '{request.name}'.",
            "Choose another with --name, or replace it with --force.",
        )
    return workspace.root / "variants" / f"{request.name}.toml"


def of_path(path: Path, start: Path | None, request: Request, workspace: Workspace, scratch: Path) -> Subject:
    """Read a repository, one file, or standard input (-). `start` is the install file to follow."""
    if str(path) == "-":
        if sys.stdin is None:
            raise InputError("Standard input is closed.", "Give a file or a directory.")
        (path := scratch / "input").write_bytes(sys.stdin.buffer.read())
        if name := _STDIN_NAMES.get(routes.kind_of("", read(path))):
            path = path.rename(scratch / name)
        return _of_a_file(path, Checkout(scratch if name else Path.cwd(), whole=False), request)
    if not path.exists():
        hint = (
            "Clone it first: git clone URL"
            if ":" in str(path)
            else "Give a repository's directory, or a file."
        )
        raise InputError(f"{path} does not exist.", hint)
    if not path.is_dir():
        if start:
            raise InputError(
                "--from chooses a file in a repository, and PATH is a file.", "Give the directory."
            )
        if not path.is_file():
            (copy := scratch / "input").write_bytes(path.read_bytes())  # A pipe can be read only once.
            return _of_a_file(copy, Checkout(Path.cwd(), whole=False), request)
        path = path.parent.resolve() / path.name
        if routes.kind_of(path.name, read(path)) not in _STDIN_NAMES or not project_name(path.parent):
            return _of_a_file(path, Checkout(path.parent, whole=False), request)
        path, start = path.parent, path
    checkout = Checkout(path.resolve())
    found = survey.survey(checkout, workspace.families())
    started = [checkout.root / launch.file for launch in found.launches]
    directories = [
        parent for file in started for parent in file.parents if parent.is_relative_to(checkout.root)
    ]
    directories += [
        *checkout.projects,
        *((checkout.root / name).parent for name in checkout.matching(r"[^/]+/[^/]+")),
    ]
    return Subject(
        checkout, routes.choose(checkout, start and inside(checkout.root, start), directories), found
    )


def inside(root: Path, file: Path) -> Path:
    """A file that an option names, from the repository's top or from the current directory."""
    for path in (root / file, file):
        if path.is_file():
            return path.parent.resolve() / path.name
    raise InputError(f"There is no file {file} in {root}.", "Give its path from the top of the repository.")


def _of_a_file(path: Path, checkout: Checkout, request: Request) -> Subject:
    text = read(path)
    if routes.kind_of(path.name, text) == "requirements":
        recipe = _listing(paste.read(path, as_requirements=True), text, checkout, request, path.name)
    else:
        recipe = routes.follow(checkout, path)
    if path.parent == checkout.root and is_project(path.parent) and project_name(path.parent):
        recipe.notes.append(
            f"To adopt the code beside this file too: rlbake adopt {path.parent} --from {path.name}"
        )
    return Subject(checkout, Routes(recipe, []))


def of_environment(python: Path, request: Request, store: Store) -> Subject:
    environment = live.inspect(python)
    live.add_to(evidence := Evidence(), environment)
    checkout = Checkout(Path.cwd(), whole=False)
    recipe = _listing(evidence, "", checkout, request, "the environment")
    return Subject(checkout, Routes(recipe, []), edits=edits.find(environment, store))


def _listing(evidence: Evidence, text: str, checkout: Checkout, request: Request, label: str) -> Recipe:
    requirements.keep_listed(evidence)
    if request.python:
        evidence.host["python"] = {request.python: Weight.LISTED}
    unsettled = {name: mentions for name, mentions in evidence.mentions.items() if name not in request.pins}
    requirements.refuse_disagreements(replace(evidence, mentions=unsettled), request.python or "3.12")
    return routes.of_a_listing(evidence, text, checkout, label)


def adopt(subject: Subject, request: Request, workspace: Workspace, store: Store) -> Adopted:
    with store.scratch() as scratch:
        adoption = Adoption(subject, request, workspace, store, scratch)
        adoption.read()
        try:
            adoption.resolve()
        except RlbakeError as error:
            return Adopted(adoption.draft, _write(adoption.draft, workspace, request), problem=error)
    files = _write(adoption.draft, workspace, request)
    if not request.lock:
        return Adopted(adoption.draft, files)
    try:
        # The lock of a variant that is being replaced must not hold its old versions in place.
        lock = lockfile.make_lock(
            workspace, store, workspace.latest(request.name), lockfile.Upgrade(afresh=True), []
        )
    except RlbakeError as error:
        return Adopted(adoption.draft, files, problem=error)
    lockfile.write_lock(workspace, lock)
    return Adopted(adoption.draft, files, lock)


def _write(draft: Draft, workspace: Workspace, request: Request) -> list[Path]:
    """The patches go first, so that the variant never names a file that is missing."""
    files = {
        workspace.root / "patches" / f"{name}.patch": text for name, text in draft.patches.items() if text
    }
    for path, text in files.items():
        if path.exists() and path.read_text() != text and not request.force:
            raise InputError(f"{path} exists.", "Choose another --name, or replace it with --force.")
    path = variant_path(workspace, request)
    files[path] = draft.text(path.parent)
    for path, text in files.items():
        write_text(path, text)
    return list(files)
