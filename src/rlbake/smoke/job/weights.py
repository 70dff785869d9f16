"""Random weights, scaled so that a fault anywhere between the pixels and the logits shows in the log-probs.

With transformers' own small initial weights, attention is an even average, and positions hardly count.
Larger scales than these make rounding grow as fast as a fault's effect.
"""

import re
from pathlib import Path
from typing import Any

import torch
import transformers

VISION = re.compile(r"visual|vision")
_SHARPNESS = 1.5
_EMBEDDING_SCALE = 0.25
_POSITION_SCALE = 0.7
_VECTOR_SCALE = 0.1
# The last matrix of each block of the language model, which adds to the residual stream.
_WRITES_TO_THE_STREAM = re.compile(r"\b(o_proj|out_proj|down_proj)\b")


def _draw(name: str, weight: Any) -> None:
    if weight.ndim == 1:
        # Biases of zero and norms of one would look the same in a server that never loaded them.
        weight += _VECTOR_SCALE * torch.randn_like(weight)
    elif re.search(r"pos(ition)?_embed", name):
        weight.normal_(std=_POSITION_SCALE)
    elif "experts" in name and weight.ndim == 3:
        # Versions of transformers differ on which of an expert's axes is its input.
        weight.normal_(std=max(weight.shape[1:]) ** -0.5)
    else:
        weight.normal_(std=weight[0].numel() ** -0.5)


def _sharpen_attention(name: str, weight: Any) -> None:
    if name.endswith(("qkv.weight", "attn.proj.weight", "q_norm.weight")):
        # Not the values, which are the last third of a joint matrix.
        rows = 2 * len(weight) // 3 if "qkv" in name else len(weight)
        weight[:rows] *= _SHARPNESS


def _rule_out(model: Any, tokens: list[int]) -> None:
    """A sampled image token has no image, and would crash the trainer.

    No layer writes to channel 0, so it stays positive at each text position, where it rules these tokens out.
    """
    embedding, output = model.get_input_embeddings().weight, model.get_output_embeddings().weight
    for name, weight in model.named_parameters():
        if _WRITES_TO_THE_STREAM.search(name) and not VISION.search(name):
            stream_is_last = weight.ndim == 3 and weight.shape[-1] == embedding.shape[1]
            weight.select(-1 if stream_is_last else max(0, weight.ndim - 2), 0).zero_()
    embedding[:, 0] = 1
    output[tokens, 0] = -100


def _temper_tied_logits(model: Any) -> None:
    """With tied embeddings the logits are large, and each token predicts itself. The last norm stops both."""
    norms = [weight for name, weight in model.named_parameters() if name.endswith("norm.weight")]
    width = model.get_input_embeddings().weight.shape[1]
    norm = [weight for weight in norms if len(weight) == width][-1]
    signs = torch.randint_like(norm[1:], 2) * 2 - 1
    norm[1:] *= signs / (_EMBEDDING_SCALE * len(norm) ** 0.5)


def random_model(folder: Path, seed: int = 0) -> Any:
    """The model that `folder` describes."""
    configuration = transformers.AutoConfig.from_pretrained(folder)
    torch.manual_seed(seed)
    model = transformers.AutoModelForImageTextToText.from_config(configuration).float().eval()
    added = transformers.AutoTokenizer.from_pretrained(folder).get_added_vocab()
    embedding = model.get_input_embeddings().weight
    with torch.no_grad():
        for name, weight in model.named_parameters():
            _draw(name, weight)
            _sharpen_attention(name, weight)
        embedding.normal_(std=_EMBEDDING_SCALE)
        if embedding is model.get_output_embeddings().weight:
            _temper_tied_logits(model)
        _rule_out(
            model, [index for token, index in added.items() if re.search("vision|image|img|video", token)]
        )
        # As in a released checkpoint, bfloat16 holds each weight exactly.
        for weight in model.parameters():
            weight.copy_(weight.bfloat16())
    return model
