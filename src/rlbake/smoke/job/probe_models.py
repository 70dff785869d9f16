"""Tries each declared model family in transformers alone, with no engine."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from .context import Context
from .spec import FAMILIES
from .steps import Failed, NotRun, Passed

if TYPE_CHECKING:
    from .prompts import Prompt


def _families(context: Context) -> tuple[list[str], str]:
    """The declared families that there is a tiny model for, and the words for what was covered."""
    known = [family for family in context.spec.families if family in FAMILIES]
    others = ", ".join(family for family in context.spec.families if family not in FAMILIES)
    if not known:
        raise NotRun(f"there is no tiny model of {others}" if others else "no model family is declared")
    return known, ", ".join(known) + (f" (not {others}: no tiny model)" if others else "")


def _folder(context: Context, family: str) -> Path:
    from . import checkpoints

    folder = context.scratch / family
    return folder if folder.exists() else checkpoints.write_description(family, folder)


def _prompts(context: Context, families: list[str], *, videos: bool) -> Iterator[tuple[str, "Prompt"]]:
    from . import media, prompts

    messages = prompts.about_image(0)
    if videos:
        messages = prompts.with_tool_reply(messages, "Red.", media.videos(0, context.scratch))
    for family in families:
        yield family, prompts.Prompter(_folder(context, family)).prompt(messages)


def processors(context: Context) -> Passed:
    families, covered = _families(context)
    from . import media

    for family, prompt in _prompts(context, families, videos=True):
        inputs = prompt.inputs
        lengths = tuple(2 * int(grid[0]) for grid in inputs["video_grid_thw"])
        if lengths != media.VIDEO_FRAMES:
            raise Failed(f"{family}: videos of {media.VIDEO_FRAMES} frames came out with {lengths}")
        for pixels, grid in (("pixel_values", "image_grid_thw"), ("pixel_values_videos", "video_grid_thw")):
            if len(inputs[pixels]) != inputs[grid].prod(dim=1).sum() or not inputs[pixels].std() > 0:
                raise Failed(f"{family}: {pixels} is blank, or does not fit {grid}")
    return Passed(f"an image and two MP4 files of different lengths in one batch: {covered}")


def forward(context: Context) -> Passed:
    families, covered = _families(context)
    import torch

    from . import checkpoints

    for family, prompt in _prompts(context, families, videos=False):
        dtype = getattr(torch, context.spec.dtype)
        model = checkpoints.random_model(_folder(context, family)).to(context.spec.device, dtype)
        with torch.no_grad():
            logits = model(**prompt.inputs.to(context.spec.device)).logits
        if logits.shape[1] != len(prompt.tokens) or not logits.isfinite().all():
            raise Failed(f"{family}: the logits are not finite, or not one row for each token")
    return Passed(f"a tiny model runs forward on an image: {covered}")
