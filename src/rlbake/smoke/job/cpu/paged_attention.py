"""Causal attention over a paged cache, in plain torch. A cache is [block, slot, head, channel]."""

import itertools
from typing import Any

import torch


def store(cache: Any, rows: Any, slots: Any) -> None:
    """Write each row to its slot. A negative slot marks padding."""
    kept = (slots >= 0).nonzero()[:, 0]
    size = cache.shape[1]
    cache[slots[kept] // size, slots[kept] % size] = rows[kept]


def attend(
    query: Any, keys: Any, values: Any, out: Any, *, starts: Any, lengths: Any, tables: Any, scale: float
) -> None:
    """Request i has the queries from starts[i], which are the last of its lengths[i] cached tokens."""
    spans = itertools.pairwise(starts.tolist())
    for (start, end), length, table in zip(spans, lengths.tolist(), tables, strict=False):
        blocks = table[: (length - 1) // keys.shape[1] + 1].long()
        key, value = (cache[blocks].flatten(0, 1)[:length].transpose(0, 1) for cache in (keys, values))
        visible = torch.arange(length) <= torch.arange(length - (end - start), length)[:, None]
        out[start:end] = torch.nn.functional.scaled_dot_product_attention(
            query[start:end].transpose(0, 1), key, value, visible, scale=scale, enable_gqa=True
        ).transpose(0, 1)
