"""The trainer's copy of the model, in transformers."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from . import checkpoints
from .engines import Sample
from .prompts import Prompt
from .spec import Spec


class Policy:
    """Computes in float32, on weights that the server's type holds exactly."""

    def __init__(self, spec: Spec, folder: Path) -> None:
        self.spec = spec
        self.folder = folder
        self.device = spec.device
        self.served_dtype = getattr(torch, spec.dtype)
        if (spec.device, spec.dtype) == ("cpu", "bfloat16"):
            importlib.import_module(".cpu.bfloat16", __package__)
        model = transformers.AutoModelForImageTextToText.from_pretrained(folder)
        self.model = model.to(self.device, torch.float32).eval()
        for weight in self.model.parameters():
            weight.data.copy_(weight.data.to(self.served_dtype))

    def inputs(self, prompt: Prompt, response: Sequence[int]) -> dict[str, Any]:
        """The processor's tensors, with the response appended."""
        inputs = dict(prompt.inputs)
        inputs["input_ids"] = torch.tensor([[*prompt.tokens, *response]])
        inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
        if "mm_token_type_ids" in inputs:
            inputs["mm_token_type_ids"] = torch.nn.functional.pad(
                inputs["mm_token_type_ids"], (0, len(response))
            )
        moved = {key: item.to(self.device) if torch.is_tensor(item) else item for key, item in inputs.items()}
        return moved | {"use_cache": False}

    def log_probs(self, samples: Sequence[Sample]) -> Any:
        """One row for each sample, one column for each token of its response."""
        rows = []
        for sample in samples:
            inputs, length = self.inputs(sample.prompt, sample.tokens), len(sample.tokens)
            logits = self.model(**inputs).logits[0, -length - 1 : -1].float()
            rows.append(logits.log_softmax(-1).gather(-1, inputs["input_ids"][0, -length:, None])[:, 0])
        return torch.stack(rows)

    def score(self, samples: Sequence[Sample]) -> list[float]:
        with torch.no_grad():
            return list(self.log_probs(samples).flatten().tolist())

    def score_as_served(self, samples: Sequence[Sample]) -> list[float]:
        """In the server's type, to learn how far rounding alone moves the log-probs of these samples."""
        # Not model.to(): that would round the rotary frequencies too, which no server does.
        weights = list(self.model.parameters())
        for weight in weights:
            weight.data = weight.data.to(self.served_dtype)
        try:
            return self.score(samples)
        finally:
            for weight in weights:
                weight.data = weight.data.float()

    def save(self) -> None:
        checkpoints.save_weights(self.spec, self.model, self.folder)
