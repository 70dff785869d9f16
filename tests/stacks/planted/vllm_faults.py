"""A worker extension for vLLM 0.11, which plants one fault at a time in the running server."""

import contextlib
from unittest import mock

import attention_faults
import torch
from vllm.model_executor.layers.rotary_embedding import mrope
from vllm.model_executor.models import qwen2_5_vl, qwen3_vl

_interleave = mrope.apply_interleaved_rope
_positions = mrope.MRotaryEmbedding.get_input_positions_tensor
_position_embedding = qwen3_vl.Qwen3_VisionTransformer.fast_pos_embed_interpolate
_rope_by_grid = qwen2_5_vl.Qwen2_5_VisionTransformer.get_rope_by_thw


def _in_chunks(angles, sections):
    return torch.cat([chunk[axis] for axis, chunk in enumerate(angles.split(sections, -1))], -1)


def _at_24_frames_a_second(*arguments, second_per_grid_ts, **options):
    return _positions(*arguments, second_per_grid_ts=[2 / 24] * len(second_per_grid_ts), **options)


def _as_one_frame(tower, *grid):
    *others, lengths = _rope_by_grid(tower, *grid)
    return (*others, lengths.sum(0, keepdim=True, dtype=lengths.dtype))


FAULTS = {
    "M-RoPE ignores height and width": (mrope, "apply_interleaved_rope", lambda angles, _: angles[0]),
    "M-RoPE is not interleaved": (mrope, "apply_interleaved_rope", _in_chunks),
    "M-RoPE swaps height and width": (
        mrope,
        "apply_interleaved_rope",
        lambda angles, sections: _interleave(angles[[0, 2, 1]], sections),
    ),
    "vision rotary is dropped": (qwen2_5_vl, "apply_rotary_pos_emb_vision", lambda heads, _: heads),
    "vision position embedding is dropped": (
        qwen3_vl.Qwen3_VisionTransformer,
        "fast_pos_embed_interpolate",
        lambda tower, grids: 0 * _position_embedding(tower, grids),
    ),
    "deepstack is dropped": (
        qwen3_vl.Qwen3VLForConditionalGeneration,
        "_set_deepstack_input_embeds",
        lambda model, features: None,
    ),
    "video frame rate is taken as 24": (
        mrope.MRotaryEmbedding,
        "get_input_positions_tensor",
        _at_24_frames_a_second,
    ),
    "vision attention crosses frames": (
        qwen2_5_vl.Qwen2_5_VisionTransformer,
        "get_rope_by_thw",
        _as_one_frame,
    ),
}
_planted = contextlib.ExitStack()


class Planter:
    def plant(self, name):
        _planted.close()
        if name in attention_faults.FAULTS:
            _planted.enter_context(attention_faults.patch(lambda: name))
        elif name != "none":
            _planted.enter_context(mock.patch.object(*FAULTS[name]))
