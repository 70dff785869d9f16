"""Tries each declared model family in transformers alone, with no engine."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from . import checkpoints
from .context import Context
from .steps import Failed, NotRun, Passed

if TYPE_CHECKING:
    from .prompts import Prompt


def _tiny_models(context: Context) -> dict[str, str]:
    """One for each declared family that has any."""
    spec = context.spec
    if not spec.families:
        raise NotRun("no model family is declared")
    described = {family: spec.descriptions.get(family, {}).get("tiny") for family in spec.families}
    return {family: next(iter(tiny)) for family, tiny in described.items() if tiny}


def _folder(context: Context, name: str) -> Path:
    folder = context.scratch / f"{name}-description"
    return folder if folder.exists() else checkpoints.write_description(context.spec, name, folder)


def _prompts(context: Context, *, videos: bool) -> Iterator[tuple[str, Path, "Prompt"]]:
    from . import media, prompts

    messages = prompts.about_image(0)
    if videos:
        messages = prompts.with_tool_reply(messages, "Red.", media.videos(0, context.scratch))
    for family, name in _tiny_models(context).items():
        folder = _folder(context, name)
        yield family, folder, prompts.Prompter(context.spec, folder).prompt(messages)


def processors(context: Context) -> Passed:
    tiny = _tiny_models(context)
    others = ", ".join(family for family in context.spec.families if family not in tiny)
    if not tiny:
        raise NotRun(f"there is no tiny model of {others}")
    from . import media

    for family, _, prompt in _prompts(context, videos=True):
        inputs = prompt.inputs
        lengths = tuple(2 * int(grid[0]) for grid in inputs["video_grid_thw"])
        if lengths != media.VIDEO_FRAMES:
            raise Failed(f"{family}: videos of {media.VIDEO_FRAMES} frames came out with {lengths}")
        for pixels, grid in (("pixel_values", "image_grid_thw"), ("pixel_values_videos", "video_grid_thw")):
            if len(inputs[pixels]) != inputs[grid].prod(dim=1).sum() or not inputs[pixels].std() > 0:
                raise Failed(f"{family}: {pixels} is blank, or does not fit {grid}")
    covered = ", ".join(tiny) + (f" (not {others}: no tiny model)" if others else "")
    return Passed(f"an image and two MP4 files of different lengths in one batch: {covered}")


def _import_model_class(family: str) -> None:
    import transformers

    known = {name.replace("-", "_").replace(".", "_"): name for name in transformers.CONFIG_MAPPING}
    if family not in known:
        raise Failed(f"transformers {transformers.__version__} has no model type '{family}'")
    configuration = transformers.CONFIG_MAPPING[known[family]]
    # The look-up imports the model's module.
    for classes in (transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, transformers.MODEL_MAPPING):
        classes.get(configuration, None)


def forward(context: Context) -> Passed:
    tiny = _tiny_models(context)
    import torch

    from . import weights

    others = [family for family in context.spec.families if family not in tiny]
    for family in others:
        _import_model_class(family)
    for family, folder, prompt in _prompts(context, videos=False):
        model = weights.random_model(folder).to(context.spec.device, getattr(torch, context.spec.dtype))
        with torch.no_grad():
            logits = model(**prompt.inputs.to(context.spec.device)).logits
        if logits.shape[1] != len(prompt.tokens) or not logits.isfinite().all():
            raise Failed(f"{family}: the logits are not finite, or not one row for each token")
    shown = {
        "a tiny model runs forward on an image": list(tiny),
        "only imported, for want of a tiny model": others,
    }
    return Passed("; ".join(f"{words}: {', '.join(names)}" for words, names in shown.items() if names))
