"""What the user asked for, and the decisions that turn it into the job's spec."""

import tomllib
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any, Literal

from rlbake.base.errors import InputError, MachineError
from rlbake.model.family import Families
from rlbake.model.lock import Lock
from rlbake.model.trainer import Trainer
from rlbake.model.variant import requirement_name
from rlbake.smoke.hub import SHRUNK
from rlbake.smoke.job import gpus, steps
from rlbake.smoke.job.spec import Spec
from rlbake.workspace import shipped_families

Device = Literal["cpu", "cuda"]
# They are in every image for the user's sake. A plain environment needs neither.
_INSTALLERS = ("pip", "uv")
# The name of the user's script among the trainer's files.
SCRIPT = "launch-script.sh"


@dataclass(frozen=True)
class Options:
    device: Device
    dtype: str | None = None
    model: str | None = None
    rounds: int = 1
    only: tuple[str, ...] = ()
    editable: Path | None = None
    script: Path | None = None
    """A shell script of the user's, which replaces the trainer's command."""
    time_limit: float = 900
    gpus: str = "all"
    memory_bytes: int | None = None
    report_dir: Path | None = None
    trainer: Trainer | None = None
    workspace: Path = Path()
    families: Families = field(default_factory=shipped_families)
    seed: int = 0

    @property
    def precision(self) -> str:
        return self.dtype or ("bfloat16" if self.device == "cuda" else "float32")


def choose_device(asked: str, lock: Lock | None) -> Device:
    """A GPU that is there is never passed over for being unsuitable: the job is to say so."""
    if asked == "cpu":
        return "cpu"
    present = gpus.present()
    if asked == "cuda" and not present:
        raise MachineError(
            "--device cuda needs a GPU, and nvidia-smi lists none on this machine.",
            "Run it on a machine with an NVIDIA GPU and its driver, or pass --device cpu.",
        )
    if lock and not lock.package("torch"):
        if asked == "cuda":
            raise InputError(f"'{lock.variant}' has no torch, so nothing in it uses a GPU.", "Drop --device.")
        return "cpu"
    return "cuda" if present else "cpu"


def recipes(trainer: Trainer | None = None) -> list[dict[str, Any]]:
    text = resources.files("rlbake.smoke").joinpath("recipes.toml").read_text()
    return [*tomllib.loads(text)["recipe"], *(trainer.recipes() if trainer else ())]


def _declared(options: Options, lock: Lock | None, model: str) -> list[str]:
    """As model types. With no lock, the tiny model's own family is the one to try."""
    if lock:
        return list(dict.fromkeys(options.families.get(name).model_type for name in lock.models))
    return [family for name, family in options.families.tiny_models.items() if name == model]


def model_name(options: Options, lock: Lock | None) -> str:
    return options.model or options.families.default_models(lock.models if lock else ())[0]


def make_spec(
    options: Options, lock: Lock | None, *, in_image: bool, model: str, logs: str, editable: str | None
) -> Spec:
    """`model`, `logs` and `editable` are as the job will see them."""
    asked = [name for name in map(requirement_name, lock.requirements) if lock.package(name)] if lock else []
    lineage = options.trainer.lineage if options.trainer else ()
    modules = [name for name in lock.entry if not name.endswith(".py")] if lock else []
    entries = recipes(options.trainer)
    if options.script:
        entries.append({"command": ["bash", SCRIPT]})
    return Spec(
        device=options.device,
        dtype=options.precision,
        model=model,
        logs=logs,
        steps=steps.with_needs(options.only or steps.BY_NAME),
        time_limit=options.time_limit,
        rounds=options.rounds,
        seed=options.seed,
        shrink=model_name(options, lock).startswith(SHRUNK),
        families=_declared(options, lock, model),
        descriptions={family.model_type: family.model_dump(mode="json") for family in options.families.all},
        requirements=[name for name in dict.fromkeys(asked) if in_image or name not in _INSTALLERS],
        architectures=list(lock.gpus) if lock else [],
        uses_cuda=lock is None or lock.cuda is not None,
        has_toolkit=bool(in_image and lock and lock.cuda),
        editable=editable,
        trainer=options.trainer.name if options.trainer else None,
        trainer_modules=[part.top_module for part in lineage if part.top_module],
        entry=[*filter(None, (part.marker for part in lineage)), *modules],
        recipes=entries,
    )
