"""Turns conversations into model inputs the way trainers do: the family's reader, then the processor."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers

from . import checkpoints, media
from .recipes import fits
from .spec import Spec

Message = dict[str, Any]


@dataclass(frozen=True)
class Prompt:
    messages: list[Message]
    text: str
    """The chat template's output, with one placeholder for each image and video."""
    images: list[Any]
    videos: list[Path]
    inputs: Any
    """The processor's tensors."""

    @property
    def tokens(self) -> list[int]:
        return list(self.inputs["input_ids"][0].tolist())


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def about_image(seed: int) -> list[Message]:
    image = {"type": "image", "image": media.picture(seed)}
    return [{"role": "user", "content": [image, _text("What colour is this image?")]}]


def with_tool_reply(first_turn: list[Message], answer: str, videos: Sequence[Path]) -> list[Message]:
    width, height = media.VIDEO_SIZE
    clips = [
        {"type": "video", "video": str(path), "resized_width": width, "resized_height": height}
        for path in videos
    ]
    return [
        *first_turn,
        {"role": "assistant", "content": [_text(answer)]},
        {"role": "tool", "tool_call_id": "clips", "content": [*clips, _text("What colour is each clip?")]},
    ]


def _parts(messages: Sequence[Message], kind: str) -> list[Any]:
    return [part[kind] for message in messages for part in message["content"] if part["type"] == kind]


class Prompter:
    def __init__(self, spec: Spec, folder: Path) -> None:
        self.processor = transformers.AutoProcessor.from_pretrained(folder)
        self.takes_videos = checkpoints.description(spec, folder).get("reader") == "qwen-vl-utils"

    def _decode(self, messages: list[Message]) -> dict[str, Any]:
        """The processor's arguments for the images and videos."""
        if not self.takes_videos:
            return {"images": _parts(messages, "image")}
        from qwen_vl_utils import process_vision_info

        if fits(transformers.__version__, "<4.57"):
            images, videos = process_vision_info(messages)
            return {"images": images, "videos": videos}
        patch = self.processor.image_processor.patch_size
        images, videos = process_vision_info(messages, image_patch_size=patch, return_video_metadata=True)
        if not videos:
            return {"images": images}
        frames, metadata = map(list, zip(*videos, strict=True))
        return {"images": images, "videos": frames, "video_metadata": metadata, "do_sample_frames": False}

    def prompt(self, messages: list[Message]) -> Prompt:
        text = self.processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        decoded = self._decode(messages)
        inputs = self.processor(text=[text], return_tensors="pt", **decoded)
        return Prompt(messages, text, decoded["images"], list(map(Path, _parts(messages, "video"))), inputs)
