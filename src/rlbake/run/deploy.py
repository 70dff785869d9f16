"""Renders the files that run a published image under Apptainer, Slurm or KubeRay."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from packaging.version import Version

from rlbake.base.errors import InputError
from rlbake.base.files import read_text, replacing
from rlbake.model.lock import Lock
from rlbake.model.plan import HOME
from rlbake.oci.reference import Reference
from rlbake.publish.labels import Stack
from rlbake.run.request import CACHE_ENV, FORWARDED, MODELS
from rlbake.workspace import Workspace

# Names that end in .j2 are rendered; the others are copied.
TARGETS = {
    "apptainer": ("apptainer.sh.j2",),
    "slurm": ("job.sbatch.j2", "apptainer.sh.j2", "node.py", "preflight.py", "smoke.sbatch.j2"),
    "pyxis": ("job.sbatch.j2", "pyxis.sh.j2", "node.py", "preflight.py", "smoke.sbatch.j2"),
    "kuberay": ("rayjob.yaml.j2",),
}
# Slurm's choice of GPUs, and what node.py reads.
_FROM_THE_SCHEDULER = ("CUDA_VISIBLE_DEVICES", "SLURM_*", "RLBAKE_HEAD")


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    nodes: int
    gpus: int
    """On each node."""
    timeout: int
    """Seconds for the cluster to form and pass the pre-flight."""


def _for_bash(word: str) -> str:
    """One word on one line. YAML would change a control character or a line separator, or refuse it."""
    if word.isprintable():
        return shlex.quote(word)
    plain = (
        chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\x{byte:02x}"
        for byte in os.fsencode(word)
    )
    return f"$'{''.join(plain)}'"


def _source(workspace: Workspace, name: str) -> str:
    path = workspace.find("templates", f"deploy/{name}")
    assert path is not None
    return read_text(path)


def render(
    workspace: Workspace, target: str, reference: Reference, stack: Stack, lock: Lock, job: Job
) -> dict[str, str]:
    """Each file's name and text. `reference` is pinned by digest."""
    ray = lock.package("ray")
    if target != "apptainer" and ray is None:
        raise InputError(
            f"{stack.variant} has no Ray, which a cluster job starts on every node.",
            "Add `ray[default]` to the variant's requirements, or use --to apptainer.",
        )
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters["sh"] = _for_bash
    user_variables = (*FORWARDED, *workspace.trainers().variables())
    values = {
        "variant": stack.variant,
        "tag": stack.tag,
        # A Kubernetes name, short enough for the suffixes that KubeRay adds.
        "name": re.sub(r"[^a-z0-9]+", "-", f"rl-{stack.variant}")[:30].strip("-"),
        "image": str(reference),
        # Of enroot's spellings for a digest, the one that its older versions read too.
        "enroot_image": f"docker://{reference.host}#{reference.repository}:{reference.digest}",
        "pyxis": target == "pyxis",
        "launcher": "pyxis.sh" if target == "pyxis" else "apptainer.sh",
        "host": reference.host,
        "plain_http": reference.plain_http,
        "digest": reference.digest,
        "lock": stack.lock.removeprefix("sha256:"),
        "stack": stack.cache_name,
        "cuda": lock.cuda,
        "driver_floor": stack.driver_floor,
        "ray": ray.version if ray else None,
        "ray_has_tokens": ray is not None and Version(ray.version) >= Version("2.52"),
        "home": HOME,
        "models": MODELS,
        "env": CACHE_ENV,
        "forwarded": (*_FROM_THE_SCHEDULER, *user_variables),
        "user_variables": user_variables,
        "preflight": _source(workspace, "preflight.py"),
        **vars(job),
    }
    files = {}
    for name in TARGETS[target]:
        text = _source(workspace, name)
        try:
            files[name.removesuffix(".j2")] = (
                environment.from_string(text).render(values) if name.endswith(".j2") else text
            )
        except jinja2.TemplateError as error:
            raise InputError(f"templates/deploy/{name}: {error}", "Correct or remove that file.") from None
    return files


def write(files: dict[str, str], folder: Path, *, force: bool) -> list[Path]:
    """People edit these files, so none that differs is replaced unasked."""
    paths = {folder / name: text.encode() for name, text in files.items()}
    differing = [path.name for path, text in paths.items() if path.exists() and path.read_bytes() != text]
    if differing and not force:
        raise InputError(
            f"{folder} already holds another {', '.join(differing)}.",
            "Give --force to replace, or another --output to compare.",
        )
    for path, text in paths.items():
        with replacing(path) as file:
            file.write(text)
        if text.startswith(b"#!"):
            mode = path.stat().st_mode
            path.chmod(mode | (mode & 0o444) >> 2)
    return list(paths)
