"""Makes the model's folder: a tiny model with a real architecture, or links to the user's files.

The tiny ones are written in the layout of the hub's checkpoints, which every version of transformers
and of the engines reads. What `save_pretrained` writes differs by version, and engines misread some.
"""

import json
import shutil
from pathlib import Path
from typing import Any

from .spec import TINY_MODELS

_CONTROL = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
_VISION = ("<|vision_start|>", "<|vision_end|>", "<|vision_pad|>", "<|image_pad|>", "<|video_pad|>")
_VOCABULARY = 320
_IDS = {token: _VOCABULARY - 8 + index for index, token in enumerate(_CONTROL + _VISION)}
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


def _configuration(family: str) -> dict[str, Any]:
    """Head sizes are the released models': 128 for text, and 80 (Qwen2.5-VL) or 72 (Qwen3-VL) for vision.

    Kernels are picked by head size, so smaller ones would test other code. Every count of heads is
    even, for tensor parallelism.
    """
    shared = {
        "model_type": family,
        "image_token_id": _IDS["<|image_pad|>"],
        "video_token_id": _IDS["<|video_pad|>"],
        "vision_start_token_id": _IDS["<|vision_start|>"],
        "vision_end_token_id": _IDS["<|vision_end|>"],
        "tie_word_embeddings": False,
    }
    text = {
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
        "tie_word_embeddings": False,
    }
    vision = {
        "num_heads": 2,
        "intermediate_size": 256,
        "out_hidden_size": _WIDTH,
        "spatial_merge_size": 2,
        "temporal_patch_size": 2,
    }
    if family == "qwen2_5_vl":
        vision |= {"depth": 2, "hidden_size": 160, "patch_size": 14, "window_size": 112}
        return {
            **shared,
            **text,
            "architectures": ["Qwen2_5_VLForConditionalGeneration"],
            "vision_token_id": _IDS["<|vision_pad|>"],
            "rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]},
            "vision_config": {**vision, "fullatt_block_indexes": [1], "tokens_per_second": 2},
        }
    text |= {
        "model_type": f"{family}_text",
        "head_dim": 128,
        "rope_scaling": {"rope_type": "default", "mrope_section": [24, 20, 20], "mrope_interleaved": True},
    }
    sparse = family == "qwen3_vl_moe"
    if sparse:
        text |= {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
    vision |= {"depth": 4, "hidden_size": 144, "patch_size": 16, "num_position_embeddings": 64}
    return {
        **shared,
        "architectures": [f"Qwen3VL{'Moe' if sparse else ''}ForConditionalGeneration"],
        "text_config": text,
        "vision_config": {**vision, "model_type": family, "deepstack_visual_indexes": [0, 1, 2]},
    }


def _write(folder: Path, name: str, document: object) -> None:
    (folder / name).unlink(missing_ok=True)  # It may be a link to the user's file.
    (folder / name).write_text(json.dumps(document, indent=1))


def _write_tokenizer(folder: Path) -> None:
    """Byte-level BPE, as Qwen's, with just enough merges that every row of the embedding decodes."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    symbols = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = [(first, second) for first in "bcdfghjklmnp" for second in "aeiou"]
    merges = merges[: _VOCABULARY - len(_IDS) - len(symbols)]
    vocabulary = {token: index for index, token in enumerate([*symbols, *map("".join, merges)])}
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
    _write(folder, "tokenizer_config.json", settings)
    _write(folder, "chat_template.json", {"chat_template": _TEMPLATE})


def write_description(family: str, folder: Path) -> Path:
    """Every file of a tiny model except its weights."""
    folder.mkdir(parents=True)
    configuration = _configuration(family)
    _write(folder, "config.json", configuration)
    ends = {"eos_token_id": _IDS["<|im_end|>"], "pad_token_id": _IDS["<|endoftext|>"]}
    _write(folder, "generation_config.json", ends)
    _write_tokenizer(folder)
    pixels: dict[str, Any] = {
        "image_processor_type": "Qwen2VLImageProcessor",
        "patch_size": configuration["vision_config"]["patch_size"],
        "temporal_patch_size": 2,
        "merge_size": 2,
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
    }
    if family == "qwen2_5_vl":
        pixels |= {"processor_class": "Qwen2_5_VLProcessor", "min_pixels": 56 * 56, "max_pixels": 448 * 448}
    else:
        pixels |= {"processor_class": "Qwen3VLProcessor"}
        # A video's limit counts the pixels of all its frames.
        video = {"size": {"shortest_edge": 64 * 64, "longest_edge": 8 * 448 * 448}}
        video_class = {"video_processor_type": "Qwen3VLVideoProcessor"}
        _write(folder, "video_preprocessor_config.json", pixels | video | video_class)
        pixels |= {"size": {"shortest_edge": 64 * 64, "longest_edge": 448 * 448}}
    _write(folder, "preprocessor_config.json", pixels)
    return folder


def random_model(folder: Path) -> Any:
    """Seeded weights for the description in `folder`, scaled so that the image sways every token."""
    import torch
    import transformers

    torch.manual_seed(0)
    configuration = transformers.AutoConfig.from_pretrained(folder)
    model = transformers.AutoModelForImageTextToText.from_config(configuration).float().eval()
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.ndim > 1:
                weight.normal_(std=weight[0].numel() ** -0.5)
            if name.endswith(("o_proj.weight", "down_proj.weight")) and "visual" not in name:
                weight[0] = 0
        # A sampled image token has no image, and would crash the trainer. No layer writes to channel 0,
        # so it stays positive at each text position, where it rules these tokens out.
        model.get_input_embeddings().weight.mul_(_WIDTH**0.5 / 4)[:, 0] = 1
        model.lm_head.weight[[_IDS[token] for token in _VISION], 0] = -100
    return model


def save_weights(model: Any, folder: Path) -> None:
    """Replace the weights in `folder`, and nothing else in it."""
    draft = folder.with_name(f"{folder.name}-draft")
    model.save_pretrained(draft)
    for old in folder.glob("*.safetensors*"):
        old.unlink()
    for new in draft.glob("*.safetensors*"):
        new.rename(folder / new.name)
    shutil.rmtree(draft)


def prepare(model: str, folder: Path) -> Path:
    if model in TINY_MODELS:
        save_weights(random_model(write_description(TINY_MODELS[model], folder)), folder)
        return folder
    folder.mkdir()
    for file in Path(model).iterdir():
        if file.is_file():
            (folder / file.name).symlink_to(file)
    name = "preprocessor_config.json"
    settings = json.loads((folder / name).read_text()) if (folder / name).exists() else {}
    if settings.get("do_image_splitting") and {"size", "max_image_size"} <= settings.keys():
        # SmolVLM enlarges every image and cuts it into up to 17 tiles. Fewer run the same code.
        edge = settings["max_image_size"]["longest_edge"] * (1 if _counts_an_uncut_image(folder) else 2)
        size = {"longest_edge": min(edge, settings["size"]["longest_edge"])}
        _write(folder, name, settings | {"size": size})
    return folder


def _counts_an_uncut_image(folder: Path) -> bool:
    """Some releases of transformers count it as no tile at all, and vLLM then drops its pixels."""
    import transformers

    images = transformers.AutoProcessor.from_pretrained(folder).image_processor
    count = getattr(images, "get_number_of_image_patches", None)
    return count is None or count(64, 64, {"do_image_splitting": False}) != (0, 0, 0)
