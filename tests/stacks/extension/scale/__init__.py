import torch

from scale import _ops  # noqa: F401  Importing it registers the operator.

scale = torch.ops.scale.scale
