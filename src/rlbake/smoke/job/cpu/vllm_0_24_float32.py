"""vLLM 0.24's CPU platform, for a trainer that has no setting for its inference engine's type.

Left to itself, vLLM would pick a 16-bit type, whose rounding would hide small disagreements.
"""

from typing import Any

import torch

from . import vllm_0_24


class Platform(vllm_0_24.Platform):
    @property
    def supported_dtypes(self) -> list[Any]:
        return [torch.float32]
