"""What the machine and the image's system give to native code."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from rlbake.base.errors import InputError, did_you_mean
from rlbake.check import tables
from rlbake.check.options import Options
from rlbake.model.lock import Lock


@dataclass(frozen=True)
class Host:
    capabilities: tuple[int, ...] = ()
    """90 for compute capability 9.0."""
    driver: str | None = None
    glibc: str | None = None
    system: Mapping[str, str] | None = None
    """The Debian packages and their versions, if they are known."""
    has_steps: bool = False
    """Whether Dockerfile steps may add libraries that the lock does not list."""
    cuda: str | None = None
    """The version of the image's own CUDA toolkit."""
    gpus_were_named: bool = True
    """False if the GPUs are only those that the lock declares."""
    arm_machines: tuple[str, ...] = ()
    """The named GPUs that are sold only together with an arm64 CPU."""
    floor: int | None = None
    """The oldest driver that the image admits."""
    stated_floor: int | None = None
    """The same, if the variant sets it with `driver`."""
    compat: int | None = None
    """The driver whose libraries the image carries for forward compatibility. They replace the host's."""
    patches: tuple[str, ...] = ()

    @classmethod
    def of(cls, options: Options, lock: Lock | None = None) -> "Host":
        gpus = options.gpus or (lock.gpus if lock else ())
        arm = tables.table("native")["arm64-gpus"]
        host = cls(
            capabilities=tuple(sorted(set(map(capability, gpus)))),
            driver=dotted_number(options.driver, "--driver", "570 or 570.86.15"),
            glibc=dotted_number(options.glibc, "--glibc", "2.31"),
            gpus_were_named=bool(options.gpus),
            arm_machines=tuple(name for name in arm if name in map(_model, gpus)),
        )
        if lock is None:
            return host
        system = {file.name: file.version for file in lock.system.packages} if lock.system else {}
        compat = (file.version for file in lock.toolchain if file.name == "cuda-compat-impl")
        return replace(
            host,
            glibc=host.glibc or system.get("libc6", "").partition("-")[0] or None,
            system=system if lock.system and not lock.base_image else None,
            has_steps=bool(lock.steps),
            cuda=lock.cuda,
            floor=lock.driver_floor(),
            stated_floor=lock.driver,
            compat=next((numbers(version)[0] for version in compat), None),
            patches=tuple(f"{patch.package}/{patch.name}" for patch in lock.patches),
        )

    def driver_branch(self) -> int | None:
        """Such as 570: of the driver that was named, or else of the oldest that the image admits."""
        if self.driver is None:
            return self.floor
        # A small number is the CUDA version that nvidia-smi prints beside the driver's own.
        given = numbers(self.driver)[0]
        return given if given > 99 else first_driver("cuda", self.driver)

    def ptx_driver(self, gpu: int) -> int | None:
        """The oldest driver that may be asked to compile PTX for this GPU."""
        branch = self.compat or self.driver_branch()
        if branch is None or self.driver:
            return branch
        return max(branch, first_driver("gpu", f"{gpu // 10}.{gpu % 10}"))

    def facts(self) -> dict[str, str]:
        gpus = ", ".join(f"sm_{capability}" for capability in self.capabilities)
        stated = {"gpus": gpus, "driver": self.driver, "glibc": self.glibc}
        return {name: value for name, value in stated.items() if value}


def first_driver(column: Literal["cuda", "ptx", "gpu"], version: str) -> int:
    """The first driver that knows this version of CUDA or PTX, or this compute capability."""
    rows = [row for row in tables.table("native")["drivers"] if column in row]
    wanted = (*numbers(version), 0)[:2]
    if wanted < numbers(rows[0][column]):
        return 1
    # For a version that is newer than the table, all that is known is that the listed drivers are too old.
    return int(
        next((row["driver"] for row in rows if numbers(row[column]) >= wanted), rows[-1]["driver"] + 1)
    )


def _capabilities() -> dict[str, int]:
    table: dict[str, list[str]] = tables.table("native")["gpus"]
    return {name: int(key.replace(".", "")) for key, models in table.items() for name in models}


def _model(text: str) -> str | None:
    """The table's name for a GPU, such as H100 for 'NVIDIA H100 80GB HBM3'."""
    spelled = re.sub(r"[^a-z0-9]+", " ", re.sub(r"rtx(?=\d)", "rtx ", text.lower()))
    matching = [name for name in _capabilities() if re.search(rf"\b{name.lower()}\b", spelled)]
    return max(matching, key=len, default=None)


def capability(text: str) -> int:
    """Of 'H100', 'NVIDIA GeForce RTX 5090', '9.0', '90' or 'sm_90'."""
    if number := re.fullmatch(r"(?:sm_?|compute_)?(\d{1,2})\.?(\d)[af]?", text.strip().lower()):
        return int(number[1] + number[2])
    names, model = _capabilities(), _model(text)
    if model is None:
        raise InputError(
            f"'{text}' is not a GPU that rlbake knows.",
            f"{did_you_mean(text, map(str.lower, names))} Give its compute capability, such as --gpu 9.0; "
            "`nvidia-smi --query-gpu=compute_cap --format=csv` prints it.".strip(),
        )
    return names[model]


def dotted_number(text: str | None, option: str, example: str) -> str | None:
    if text is not None and not re.fullmatch(r"\d+(\.\d+){0,3}", text):
        raise InputError(f"{option}: '{text}' is not a version.", f"Write it like {example}.")
    return text


def numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version))
