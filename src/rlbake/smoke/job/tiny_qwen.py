"""Writes the tokenizer and settings of a tiny Qwen model. The family's file gives what is its own.

They are in the layout of the hub's checkpoints, which every version of transformers and of the engines
reads. What `save_pretrained` writes differs by version, and engines misread some.

Head sizes are those of the released models: kernels are picked by head size, so smaller ones would test
other code. Every count of heads is even, for tensor parallelism.
"""

from pathlib import Path
from typing import Any

from .checkpoints import write_json

_CONTROL = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
_VISION = ("<|vision_start|>", "<|vision_end|>", "<|vision_pad|>", "<|image_pad|>", "<|video_pad|>")
_VOCABULARY = 320
_IDS = {token: _VOCABULARY - 8 + index for index, token in enumerate(_CONTROL + _VISION)}
# With these a random model sometimes gives the answer that a rule-based reward looks for.
_ANSWERS = [f"\\boxed{{7}}{letter}" for letter in "abcdefghijklmnop"]
_WIDTH = 512
_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message['role'] }}\n"
    "{% if message['content'] is string %}{{ message['content'] }}"
    "{% else %}{% for part in message['content'] %}"
    "{% if part['type'] in ('image', 'image_url') %}<|vision_start|><|image_pad|><|vision_end|>"
    "{% elif part['type'] in ('video', 'video_url') %}<|vision_start|><|video_pad|><|vision_end|>"
    "{% else %}{{ part['text'] }}{% endif %}{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_TEXT = {
    "vocab_size": _VOCABULARY,
    "hidden_size": _WIDTH,
    "intermediate_size": 512,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "hidden_act": "silu",
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e6,
    "bos_token_id": _IDS["<|endoftext|>"],
    "eos_token_id": _IDS["<|im_end|>"],
}
_TOWER = {
    "num_heads": 2,
    "intermediate_size": 256,
    "out_hidden_size": _WIDTH,
    "spatial_merge_size": 2,
    "temporal_patch_size": 2,
}


def _configuration(own: dict[str, Any]) -> dict[str, Any]:
    shared = {
        "image_token_id": _IDS["<|image_pad|>"],
        "video_token_id": _IDS["<|video_pad|>"],
        "vision_start_token_id": _IDS["<|vision_start|>"],
        "vision_end_token_id": _IDS["<|vision_end|>"],
    }
    tying = {"tie_word_embeddings": own.get("tie_word_embeddings", False)}
    configuration = shared | tying | own | {"vision_config": _TOWER | own["vision_config"]}
    if "text_config" in own:
        return configuration | {"text_config": _TEXT | tying | own["text_config"]}
    # Before Qwen3-VL, the language model's settings are at the top.
    return _TEXT | {"vision_token_id": _IDS["<|vision_pad|>"]} | configuration


def _write_tokenizer(folder: Path) -> None:
    """Byte-level BPE, as Qwen's, with just enough merges that every row of the embedding decodes."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    symbols = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = [(first, second) for first in "bcdfghjklmnp" for second in "aeiou"]
    merges = merges[: _VOCABULARY - len(_IDS) - len(symbols) - len(_ANSWERS)]
    vocabulary = {token: index for index, token in enumerate([*symbols, *map("".join, merges), *_ANSWERS])}
    tokenizer = Tokenizer(models.BPE(vocab=vocabulary, merges=merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(_IDS))
    tokenizer.save(str(folder / "tokenizer.json"))
    tokenizer.model.save(str(folder))
    settings = {
        "tokenizer_class": "Qwen2Tokenizer",
        "added_tokens_decoder": {index: {"content": token, "special": True} for token, index in _IDS.items()},
        "additional_special_tokens": list(_IDS)[1:],
        "bos_token": None,
        "unk_token": None,
        "eos_token": "<|im_end|>",
        "pad_token": "<|endoftext|>",
        "chat_template": _TEMPLATE,
    }
    write_json(folder, "tokenizer_config.json", settings)
    write_json(folder, "chat_template.json", {"chat_template": _TEMPLATE})


def write(model_type: str, tiny: dict[str, Any], folder: Path) -> None:
    configuration = _configuration({"model_type": model_type} | tiny["config"])
    write_json(folder, "config.json", configuration)
    ends = {"eos_token_id": _IDS["<|im_end|>"], "pad_token_id": _IDS["<|endoftext|>"]}
    write_json(folder, "generation_config.json", ends)
    _write_tokenizer(folder)
    images = {
        "image_processor_type": "Qwen2VLImageProcessor",
        "patch_size": configuration["vision_config"]["patch_size"],
        "temporal_patch_size": 2,
        "merge_size": 2,
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
        **tiny["images"],
    }
    write_json(folder, "preprocessor_config.json", images)
    if tiny["videos"]:
        write_json(folder, "video_preprocessor_config.json", images | tiny["videos"])
