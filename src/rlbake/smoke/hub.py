"""Finds the files of `--model`. A hub model is fetched here, so that the job itself needs no network."""

import json
import re
from pathlib import Path

from rlbake.base.errors import InputError, MachineError, did_you_mean
from rlbake.base.files import read_text
from rlbake.base.progress import say
from rlbake.model.family import Families

# Before a hub name or a folder, this asks for a few layers of that model, with random weights.
SHRUNK = "tiny:"
_SETTINGS = ["*.json", "*.jinja", "*.model", "*.txt"]
_WEIGHTS = "*.safetensors"


def _download(name: str, patterns: list[str]) -> Path:
    from huggingface_hub import errors, snapshot_download

    say(f"Fetching {name}")
    try:
        return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns="*/*"))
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


def _require_files(name: str, folder: Path) -> None:
    for pattern in ["config.json"] if name.startswith(SHRUNK) else ["config.json", _WEIGHTS]:
        if not any(file.is_file() for file in folder.glob(pattern)):
            raise InputError(
                f"--model: {name} holds no {pattern}.",
                "Give a vision-language model as transformers saves it, with its processor.",
            )


def check_name(name: str, families: Families) -> None:
    """Refuses what can be refused without the network, and so before an image is built for it."""
    source = name.removeprefix(SHRUNK)
    folder, tiny = Path(source).expanduser(), families.tiny_models
    if name in tiny:
        return
    if folder.is_dir():
        _require_files(name, folder)
    elif folder.exists() or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", source):
        raise InputError(
            f"--model: '{name}' is not a folder, a hub name (owner/model) or a tiny model.",
            did_you_mean(name, tiny) or f"The tiny models are {', '.join(tiny)}.",
        )


def model_folder(name: str, families: Families) -> Path | None:
    """None for a tiny model, which the job makes."""
    check_name(name, families)
    if name in families.tiny_models:
        return None
    source = name.removeprefix(SHRUNK)
    folder = Path(source).expanduser()
    if not folder.is_dir():
        folder = _download(source, _SETTINGS if name.startswith(SHRUNK) else [*_SETTINGS, _WEIGHTS])
    _require_files(name, folder)
    return folder.resolve()


def model_type(name: str, folder: Path | None, families: Families) -> str:
    if folder is None:
        return families.tiny_models[name]
    try:
        return str(json.loads(read_text(folder / "config.json"))["model_type"])
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"--model: the config.json of {name} is not JSON with a model_type.",
            "Give a vision-language model as transformers saves it, with its processor.",
        ) from None


def public_name(name: str) -> str:
    """A folder's path may name its owner, and reports are published."""
    source = name.removeprefix(SHRUNK)
    folder = Path(source).expanduser()
    return name.removesuffix(source) + folder.resolve().name if folder.is_dir() else name
