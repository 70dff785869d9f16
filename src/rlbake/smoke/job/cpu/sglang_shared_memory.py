"""Sends SGLang its weights through shared memory, where a GPU would use CUDA IPC."""

import torch.multiprocessing
from torch.multiprocessing import reductions

# The default passes file descriptors, which works only between a parent and its children.
torch.multiprocessing.set_sharing_strategy("file_system")
# SGLang wraps torch's reducer to name a tensor's GPU, unless this says that it already has.
reductions._reduce_tensor_original = reductions.reduce_tensor
