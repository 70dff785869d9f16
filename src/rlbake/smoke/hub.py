"""Finds the files of `--model`. A hub model is fetched here, so that the job itself needs no network."""

import re
from pathlib import Path

from rlbake.base.errors import InputError, MachineError, did_you_mean
from rlbake.base.progress import say
from rlbake.model.family import Families

_WANTED = ["*.json", "*.jinja", "*.model", "*.safetensors", "*.txt"]


def _download(name: str) -> Path:
    from huggingface_hub import errors, snapshot_download

    say(f"Fetching {name}")
    try:
        return Path(snapshot_download(name, allow_patterns=_WANTED, ignore_patterns="*/*"))
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(
            f"--model: '{name}' is not a folder, and the hub has no such model that you may read.",
            "Check the name. For a gated or private model, set HF_TOKEN.",
        ) from None
    except Exception as error:  # The client raises its HTTP library's errors as well as its own.
        raise MachineError(
            f"Could not fetch {name}: {str(error).strip().splitlines()[0] if str(error) else repr(error)}",
            "Check the network, HF_ENDPOINT and HF_TOKEN, or give --model a folder.",
        ) from error


def _require_weights(name: str, folder: Path) -> None:
    for pattern in ("config.json", "*.safetensors"):
        if not any(file.is_file() for file in folder.glob(pattern)):
            raise InputError(
                f"--model: {name} holds no {pattern}.",
                "Give a vision-language model as transformers saves it, with its processor.",
            )


def check_name(name: str, families: Families) -> None:
    """Refuses what can be refused without the network, and so before an image is built for it."""
    folder, tiny = Path(name).expanduser(), families.tiny_models
    if name in tiny:
        return
    if folder.is_dir():
        _require_weights(name, folder)
    elif folder.exists() or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        raise InputError(
            f"--model: '{name}' is not a folder, a hub name (owner/model) or a tiny model.",
            did_you_mean(name, tiny) or f"The tiny models are {', '.join(tiny)}.",
        )


def model_folder(name: str, families: Families) -> Path | None:
    """None for a tiny model, which the job makes."""
    check_name(name, families)
    if name in families.tiny_models:
        return None
    folder = Path(name).expanduser()
    folder = folder if folder.is_dir() else _download(name)
    _require_weights(name, folder)
    return folder.resolve()
