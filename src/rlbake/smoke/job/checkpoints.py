"""Makes the model's folder: a tiny model with a real architecture, or links to the user's files."""

import importlib
import json
import shutil
from pathlib import Path
from typing import Any

from . import shrinking
from .spec import Spec


def write_json(folder: Path, name: str, document: object) -> None:
    (folder / name).unlink(missing_ok=True)  # It may be a link to the user's file.
    (folder / name).write_text(json.dumps(document, indent=1))


def model_type(folder: Path) -> str:
    return str(json.loads((folder / "config.json").read_text())["model_type"])


def description(spec: Spec, folder: Path) -> dict[str, Any]:
    """What the file of this model's family says. Empty if it has none."""
    return spec.descriptions.get(model_type(folder), {})


def write_description(spec: Spec, name: str, folder: Path) -> Path:
    """Every file of the tiny model `name` except its weights."""
    folder.mkdir(parents=True)
    family = spec.tiny_models[name]
    tiny = spec.descriptions[family]["tiny"][name]
    importlib.import_module(f".tiny_{tiny['builder']}", __package__).write(family, tiny, folder)
    return folder


def _turn_experts(path: Path, hidden_axes: dict[str, int], hidden_size: int) -> None:
    from safetensors.torch import load_file, save_file

    tensors = load_file(path)
    for name, tensor in tensors.items():
        if any(name.endswith(end) and tensor.shape[axis] != hidden_size for end, axis in hidden_axes.items()):
            tensors[name] = tensor.mT.contiguous()
    turned = path.with_suffix(".turned")  # The tensors may still be mapped from the file.
    save_file(tensors, turned, {"format": "pt"})
    turned.replace(path)


def save_weights(spec: Spec, model: Any, folder: Path) -> None:
    """Replace the weights in `folder`, and nothing else in it."""
    draft = folder.with_name(f"{folder.name}-draft")
    model.save_pretrained(draft)
    if hidden_axes := description(spec, folder).get("hidden_axis"):
        for path in list(draft.glob("*.safetensors")):
            _turn_experts(path, hidden_axes, model.config.get_text_config().hidden_size)
    for old in folder.glob("*.safetensors*"):
        old.unlink()
    for new in draft.glob("*.safetensors*"):
        new.rename(folder / new.name)
    shutil.rmtree(draft)


def prepare(spec: Spec, model: str, folder: Path) -> Path:
    """`model` is the name of a tiny model, or a folder."""
    from . import weights

    if model in spec.tiny_models:
        write_description(spec, model, folder)
        save_weights(spec, weights.random_model(folder, spec.seed), folder)
        return folder
    folder.mkdir()
    for file in Path(model).iterdir():
        if file.is_file():
            (folder / file.name).symlink_to(file)
    _use_fewer_tiles(folder)
    if spec.shrink:
        _cut_layers(folder)
        save_weights(spec, weights.random_model(folder, spec.seed), folder)
    return folder


def _cut_layers(folder: Path) -> None:
    import transformers

    written = json.loads((folder / "config.json").read_text())
    complete = transformers.AutoConfig.from_pretrained(folder).to_dict()
    write_json(folder, "config.json", shrinking.shallow(written, complete))


def _use_fewer_tiles(folder: Path) -> None:
    name = "preprocessor_config.json"
    settings = json.loads((folder / name).read_text()) if (folder / name).exists() else {}
    if settings.get("do_image_splitting") and {"size", "max_image_size"} <= settings.keys():
        # SmolVLM enlarges every image and cuts it into up to 17 tiles. Fewer run the same code.
        edge = settings["max_image_size"]["longest_edge"] * (1 if _counts_an_uncut_image(folder) else 2)
        size = {"longest_edge": min(edge, settings["size"]["longest_edge"])}
        write_json(folder, name, settings | {"size": size})


def _counts_an_uncut_image(folder: Path) -> bool:
    """Some releases of transformers count it as no tile at all, and vLLM then drops its pixels."""
    import transformers

    images = transformers.AutoProcessor.from_pretrained(folder).image_processor
    count = getattr(images, "get_number_of_image_patches", None)
    return count is None or count(64, 64, {"do_image_splitting": False}) != (0, 0, 0)
