"""Resolves the toolchain (Python, nvcc and CUDA's headers) on conda-forge."""

import asyncio
import re
from collections.abc import Sequence
from typing import Any, Literal

from rlbake.base import progress
from rlbake.base.errors import InputError, MachineError, VerdictError, did_you_mean
from rlbake.model.lock import CondaFile, Lock
from rlbake.model.platform import PLATFORM
from rlbake.model.variant import Variant
from rlbake.net import mirrors
from rlbake.packages.interpreter import interpreter
from rlbake.store import Store

__all__ = ["interpreter", "requests", "resolve"]

Prefix = Literal["python", "cuda"]
GLIBC = "2.36"


def requests(variant: Variant) -> dict[Prefix, tuple[str, ...]]:
    """Each prefix is solved alone, so that variants with different CUDAs share one Python layer."""
    specs: dict[Prefix, tuple[str, ...]] = {"python": (f"python {variant.python}.*",)}
    if variant.toolchain:
        specs["cuda"] = (f"cuda-version {variant.cuda}.*", *sorted(variant.toolchain))
    return specs


def resolve(variant: Variant, store: Store, known: Sequence[Lock]) -> tuple[CondaFile, ...]:
    """The variant's toolchain, with as many of the pins in the `known` locks as still fit."""
    files: list[CondaFile] = []
    for prefix, specs in requests(variant).items():
        pins = [tuple(file for file in lock.toolchain if file.prefix == prefix) for lock in known]
        same = (
            held
            for lock, held in zip(known, pins, strict=True)
            if lock.toolchain_requested.get(prefix) == specs
        )
        files += next(same, ()) or _solve(variant, store, prefix, specs, next(filter(None, pins), ()))
    return tuple(files)


def _solve(
    variant: Variant, store: Store, prefix: Prefix, specs: Sequence[str], prefer: Sequence[CondaFile]
) -> list[CondaFile]:
    import rattler
    from rattler import exceptions

    progress.say(f"Resolving conda-forge's {prefix} for {variant.name}")
    channels = [rattler.Channel(mirrors.conda_channel())]
    platforms: list[Any] = [PLATFORM.conda_subdir, "noarch"]
    gateway = rattler.Gateway(cache_dir=store.directory("conda"), client=rattler.Client.default_client())
    machine = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in (("__glibc", GLIBC), ("__linux", "5.4"), ("__unix", "0"))
    ]

    async def solve() -> list[rattler.RepoDataRecord]:
        hashes = {file.sha256 for file in prefer}
        listed = await gateway.query(channels, platforms, [file.name for file in prefer], recursive=False)
        kept = [record for records in listed for record in records if (record.sha256 or b"").hex() in hashes]
        return await rattler.solve(
            channels, specs, gateway, platforms, locked_packages=kept, virtual_packages=machine
        )

    where = variant.where("python" if prefix == "python" else "toolchain")
    try:
        records = asyncio.run(solve())
    except exceptions.InvalidMatchSpecError as error:
        raise InputError(f"{where}: {error}", "Write a conda spec such as 'name >=1.0'.") from None
    except exceptions.SolverError as error:
        blamed = set(re.findall(r"[\w.-]+", str(error))) & set(variant.optional_toolchain)
        required = [spec for spec in specs if re.split(r"[^\w.-]", spec)[0] not in blamed]
        if len(required) < len(specs):
            progress.say(f"Leaving out {', '.join(sorted(blamed))}: there is none for CUDA {variant.cuda}.")
            return _solve(variant, store, prefix, required, prefer)
        unknown = re.search(r"No candidates were found for ([\w.-]+) \*", str(error))
        if unknown:
            where = variant.where("toolchain", unknown[1])
            names = asyncio.run(gateway.names(channels, platforms))
            raise InputError(
                f"{where}: 'toolchain': conda-forge has no package '{unknown[1]}'.",
                did_you_mean(unknown[1], (name.normalized for name in names)) or "Correct the name.",
            ) from None
        raise VerdictError(
            f"{where}: conda-forge cannot satisfy {', '.join(specs)}:\n{error}",
            "Change 'python', 'cuda' or 'toolchain'.",
        ) from None
    except (exceptions.GatewayError, exceptions.FetchRepoDataError) as error:
        raise MachineError(
            f"Cannot read conda-forge's package list: {error}",
            "Check the network, and the mirror in your .condarc.",
        ) from None
    files = [
        CondaFile(
            name=record.name.normalized,
            version=str(record.version),
            filename=record.file_name,
            size=record.size,
            sha256=(record.sha256 or b"").hex(),
            subdir="noarch" if record.subdir == "noarch" else PLATFORM.conda_subdir,
            prefix=prefix,
        )
        for record in records
    ]
    return sorted(files, key=lambda file: file.name)
