"""Cuts any model's config.json down to a few layers. Its widths, and so its kernels, stay. No I/O."""

from typing import Any

_DEPTH_KEYS = ("num_hidden_layers", "depth", "num_layers")
_LEAST_DEPTH = 2


def _is_per_layer(value: object, depth: int) -> bool:
    return isinstance(value, list) and len(value) == depth


def _names_layers(key: str, value: object) -> bool:
    """Such as the layers that have full attention, or whose features go to the language model."""
    named = key.endswith(("_indexes", "_layers"))
    return named and isinstance(value, list) and all(isinstance(item, int) and item >= 0 for item in value)


def _depth_needed(settings: dict[str, Any], depth: int) -> int:
    """Enough to hold each kind of layer."""
    needs = [_LEAST_DEPTH]
    for key, value in settings.items():
        if key == "layer_types" and value:
            needs += [value.index(kind) + 1 for kind in value]
        elif _names_layers(key, value) and not _is_per_layer(value, depth):
            needs.append(len(value) + 1)
    return max(needs)


def shallow(written: dict[str, Any], complete: dict[str, Any]) -> dict[str, Any]:
    """`written` is the file, and `complete` the same with the defaults that transformers fills in."""
    parts = {"": complete} | {key: part for key, part in complete.items() if key.endswith("_config") and part}
    depths = {name: {key: part[key] for key in _DEPTH_KEYS if part.get(key)} for name, part in parts.items()}
    # One depth for all parts: a vision tower may feed each of the language model's first layers.
    needs = [_depth_needed(parts[name], depth) for name in parts for depth in depths[name].values()]
    result = dict(written)
    for name, part in parts.items():
        changes: dict[str, Any] = {}
        for depth_key, depth in depths[name].items():
            kept = changes[depth_key] = min(depth, max(needs))
            for key, value in part.items():
                if key == "layer_types" or (key.endswith("_layers") and _is_per_layer(value, depth)):
                    changes[key] = value and value[:kept]
                elif _names_layers(key, value):
                    changes[key] = list(range(kept - len(value), kept))
        # Older files have the language model's settings at the top.
        if name in ("", "text_config") and name not in written:
            result |= changes
        elif changes:
            result[name] = (written.get(name) or {}) | changes
    return result
