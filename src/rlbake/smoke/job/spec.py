"""What the job is asked to do. The caller writes it as job.json."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

# The models that the job makes itself, and transformers' name for each one's family.
TINY_MODELS = {"tiny-qwen2.5-vl": "qwen2_5_vl", "tiny-qwen3-vl": "qwen3_vl"}
FAMILIES = ("qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe")


@dataclass(frozen=True)
class Spec:
    device: str
    dtype: str
    model: str
    """A key of TINY_MODELS, or a folder."""
    logs: str
    steps: list[str]
    time_limit: float
    """Seconds for one step."""
    rounds: int = 1
    families: list[str] = field(default_factory=list)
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

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, path: Path) -> "Spec":
        return cls(**json.loads(path.read_text()))
