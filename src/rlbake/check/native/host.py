"""What the machine and the image's system give to native code."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from rlbake.base.errors import InputError, did_you_mean
from rlbake.check import tables


@dataclass(frozen=True)
class Host:
    capabilities: tuple[int, ...] = ()
    """90 for compute capability 9.0."""
    driver: str | None = None
    glibc: str | None = None
    system: Mapping[str, str] | None = None
    """The Debian packages and their versions, if they are known."""
    cuda: str | None = None
    """The version of the image's own CUDA toolkit."""

    def facts(self) -> dict[str, str]:
        gpus = ", ".join(f"sm_{capability}" for capability in self.capabilities)
        stated = {"gpus": gpus, "driver": self.driver, "glibc": self.glibc}
        return {name: value for name, value in stated.items() if value}


def capability(text: str) -> int:
    """Of 'H100', 'NVIDIA GeForce RTX 5090', '9.0', '90' or 'sm_90'."""
    if number := re.fullmatch(r"(?:sm_?|compute_)?(\d{1,2})\.?(\d)[af]?", text.strip().lower()):
        return int(number[1] + number[2])
    table: dict[str, list[str]] = tables.table("native")["gpus"]
    names = {name: int(key.replace(".", "")) for key, models in table.items() for name in models}
    spelled = re.sub(r"[^a-z0-9]+", " ", re.sub(r"rtx(?=\d)", "rtx ", text.lower()))
    matching = [name for name in names if re.search(rf"\b{name.lower()}\b", spelled)]
    if not matching:
        raise InputError(
            f"'{text}' is not a GPU that rlbake knows.",
            f"{did_you_mean(text, map(str.lower, names))} Give its compute capability, such as --gpu 9.0; "
            "`nvidia-smi --query-gpu=compute_cap --format=csv` prints it.".strip(),
        )
    return names[max(matching, key=len)]


def dotted_number(text: str | None, option: str, example: str) -> str | None:
    if text is not None and not re.fullmatch(r"\d+(\.\d+){0,3}", text):
        raise InputError(f"{option}: '{text}' is not a version.", f"Write it like {example}.")
    return text


def numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version))
