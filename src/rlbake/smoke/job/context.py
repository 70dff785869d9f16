"""What every step is given."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING

from . import recipes
from .spec import Spec
from .steps import NotRun

if TYPE_CHECKING:
    from .session import Session


class Context:
    def __init__(self, spec: Spec, scratch: Path) -> None:
        self.spec = spec
        self.scratch = scratch
        self.logs = Path(spec.logs)
        self.versions = recipes.installed()
        self.engine = recipes.engine_of(self.versions)
        self.recipe = recipes.select(spec.recipes, self.versions, spec.device)
        self.on_gpu = spec.device == "cuda"
        self.session: Session

    def require(self, *packages: str) -> None:
        if missing := [name for name in packages if name not in self.versions]:
            raise NotRun(f"{missing[0]} is not installed")

    def require_engine(self) -> str:
        if not self.engine:
            raise NotRun("neither vLLM nor SGLang is installed")
        return self.engine

    def require_gpus(self, count: int) -> int:
        """Returns how many there are."""
        present = 0
        if self.on_gpu:
            import torch

            present = torch.cuda.device_count()
        if present < count:
            raise NotRun("needs a GPU" if count == 1 else f"needs {count} GPUs")
        return present

    @functools.cached_property
    def model(self) -> Path:
        """A folder of the model under test, whose files may be replaced."""
        from . import checkpoints

        return checkpoints.prepare(self.spec, self.spec.model, self.scratch / "model")
