"""verl 0.9's CPU platform, with SGLang's weight transfer going through shared memory and not CUDA IPC."""

import torch.multiprocessing
from torch.multiprocessing import reductions

from . import verl_0_9  # noqa: F401  (Importing it registers the platform.)

# The default passes file descriptors, which works only between a parent and its children.
torch.multiprocessing.set_sharing_strategy("file_system")
# SGLang wraps torch's reducer to name a tensor's GPU, unless this says that it already has.
reductions._reduce_tensor_original = reductions.reduce_tensor
