"""Lets verl 0.6 train on a CPU. It has no platform plug-ins, but names the CPU when it finds no GPU."""

from typing import Any

from verl.utils import attention_utils, device

from . import training_device  # noqa: F401  (Importing it sets torch up.)


def _padding_functions() -> tuple[Any, ...]:
    from flash_attn.bert_padding import index_first_axis, pad_input, rearrange, unpad_input

    return index_first_axis, pad_input, rearrange, unpad_input


# verl picks these by the kind of device, and has no choice for a CPU. Both are its choices for CUDA.
attention_utils._get_attention_functions = _padding_functions
device.get_visible_devices_keyword = lambda: "CUDA_VISIBLE_DEVICES"
