"""What a GPU container takes from the user's environment, so that it behaves as a plain command would."""

import itertools
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from rlbake.base.errors import InputError

# The settings of the inference engines, and of torch's memory allocator.
TUNING = ("VLLM_*", "SGLANG_*", "SGL_*", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")


def matching(environment: Mapping[str, str], patterns: Iterable[str]) -> dict[str, str]:
    patterns = tuple(patterns)
    return {name: value for name, value in environment.items() if any(fnmatchcase(name, p) for p in patterns)}


def visible_gpus(environment: Mapping[str, str], asked: str = "auto") -> str:
    """`asked` as `RunRequest.gpus` spells it. "auto" and a count keep within CUDA_VISIBLE_DEVICES.

    The variable itself must stay outside a container, in which the GPUs are numbered from 0 again.
    """
    listed = environment.get("CUDA_VISIBLE_DEVICES")
    count = int(asked) if asked.isdecimal() else 0
    if listed is None or not (count or asked == "auto"):
        return "all" if asked == "auto" else asked
    # CUDA reads the list up to the first entry that names no GPU, such as -1.
    entries = (entry.strip() for entry in listed.split(","))
    names = list(itertools.takewhile(re.compile(r"\d+|(GPU|MIG)-[\w/-]+").fullmatch, entries))
    if len(names) < count:
        raise InputError(
            f"{count} GPUs were asked for, and CUDA_VISIBLE_DEVICES is '{listed}'.",
            "Ask for fewer, or change the variable.",
        )
    return f"device={','.join(names[: count or None])}" if names else ""
