"""What the job is asked to do. The caller writes it as job.json."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Spec:
    device: str
    dtype: str
    model: str
    """The name of a tiny model, or a folder."""
    logs: str
    steps: list[str]
    time_limit: float
    """Seconds for one step."""
    rounds: int = 1
    seed: int = 0
    """Of the tiny model's weights, the pictures and the sampling."""
    shrink: bool = False
    """Take only the settings from the model's folder, and make a few layers with random weights."""
    families: list[str] = field(default_factory=list)
    """The model types that the variant declares."""
    descriptions: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By model type, what its file under families/ says."""
    requirements: list[str] = field(default_factory=list)
    """Names of the packages that the variant asks for directly."""
    architectures: list[str] = field(default_factory=list)
    uses_cuda: bool = True
    """False if the variant is known to have no CUDA, so that this machine's nvcc is beside the point."""
    has_toolkit: bool = False
    """The environment is meant to hold nvcc, so its absence is a failure."""
    editable: str | None = None
    trainer: str | None = None
    trainer_modules: list[str] = field(default_factory=list)
    """The top-level modules of the trainer's packages."""
    entry: list[str] = field(default_factory=list)
    """Modules at which a run starts. All of them must import."""
    recipes: list[dict[str, Any]] = field(default_factory=list)

    @property
    def tiny_models(self) -> dict[str, str]:
        """The name of each, and its model type."""
        return {name: family for family, described in self.descriptions.items() for name in described["tiny"]}

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, path: Path) -> "Spec":
        return cls(**json.loads(path.read_text()))
