"""Chooses the trainer that a smoke job runs, and hands the job that trainer's own files."""

import json
import shutil
import subprocess
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name

from rlbake.base.errors import InputError
from rlbake.base.files import read_text
from rlbake.model.plan import site_packages
from rlbake.model.trainer import Trainer, Trainers, modules_in
from rlbake.smoke.job.environment import TRAINER_FILES, import_roots
from rlbake.smoke.options import SCRIPT
from rlbake.smoke.targets import Container, Here, Target


def _import_path(python: Path) -> list[str]:
    script = "import json, sys; print(json.dumps(sys.path[1:]))"
    done = subprocess.run([python, "-c", script], capture_output=True, text=True, errors="replace")
    # The job reports an interpreter that does not start, with its output.
    lines = done.stdout.splitlines()
    return json.loads(lines[-1]) if done.returncode == 0 and lines else []


def _of_environment(trainers: Trainers, python: Path) -> Trainer | None:
    path = _import_path(python)
    installed = metadata.distributions(path=path)
    packages = {canonicalize_name(name) for each in installed for name in each.metadata.get_all("Name") or ()}
    return trainers.recognise(packages, modules_in(map(Path, path)))


def _of_image(trainers: Trainers, image: Container) -> Trainer | None:
    def has_module(module: str) -> bool:
        try:
            path = f"{site_packages(image.lock)}/{module.replace('.', '/')}.py"
            image.engine.read_file(image.image_id, path)
        except InputError:
            return False
        return True

    # Only a package that did not come from the index can be another trainer under the same name.
    held = filter(None, map(image.lock.package, trainers.packages()))
    is_foreign = any(package.git or package.path or package.url for package in held)
    return trainers.of_lock(image.lock, has_module if is_foreign else None)


def choose(trainers: Trainers, target: Target, checkout: Path | None) -> Trainer | None:
    """The checkout's trainer, else the one that the variant names, else the one that is installed."""
    if isinstance(target, Container):
        own = _of_image(trainers, target)
    elif isinstance(target, Here) and not (target.lock and target.lock.trainer):
        own = _of_environment(trainers, target.python)
    else:
        own = trainers.of_lock(target.lock) if target.lock else None
    mounted = trainers.of_checkout(import_roots(checkout)) if checkout else None
    # A user's command that is built on the checkout's trainer still applies.
    if mounted and not (own and mounted.name in (part.name for part in own.lineage)):
        return mounted
    return own


def copy_files(trainer: Trainer, code: Path, script: Path | None = None) -> None:
    """Put the trainer's `files`, and the user's script, beside the job's code."""
    folder = code / TRAINER_FILES.name
    folder.mkdir()
    if script:
        (folder / SCRIPT).write_text(read_text(script), encoding="utf-8")
    for path in trainer.own_files():
        if path.is_dir():
            skipped = shutil.ignore_patterns(".git", "__pycache__")
            shutil.copytree(path, folder / path.name, ignore=skipped, dirs_exist_ok=True)
        elif path.is_file():
            shutil.copy(path, folder)
        else:
            raise InputError(
                f"{trainer.path}: 'files': there is no {path}.", "Give each path relative to that file."
            )
