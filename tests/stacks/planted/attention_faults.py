"""Faults in the vision tower's attention. On a CPU, both engines compute that with torch's own function."""

from unittest import mock

import torch

HEAD = 72  # Of tiny-qwen3-vl's vision tower. Its language model's is 128.
_attend = torch.nn.functional.scaled_dot_product_attention


def causal(query, key, value, *_, **__):
    return _attend(query, key, value, is_causal=True)


def values_unchanged(query, key, value, *_, **__):
    return value


def scale_of_a_padded_head(*arguments, **options):
    return _attend(*arguments, **options | {"scale": 96**-0.5})


FAULTS = {
    "vision attention is causal": causal,
    "vision attention returns its values": values_unchanged,
    "vision softmax has the scale of a padded head": scale_of_a_padded_head,
}


def patch(current):
    """`current()` names the fault, each time that attention is computed."""

    def attend(query, *arguments, **options):
        chosen = FAULTS.get(current(), _attend) if query.shape[-1] == HEAD else _attend
        return chosen(query, *arguments, **options)

    return mock.patch("torch.nn.functional.scaled_dot_product_attention", attend)
