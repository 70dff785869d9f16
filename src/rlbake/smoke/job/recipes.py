"""Picks the entries of recipes.toml that fit the installed versions, and merges them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

ENGINES = ("vllm", "sglang")


def normalise(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def installed() -> dict[str, str]:
    """Name to version. Where two share a name, the one that Python would import."""
    versions: dict[str, str] = {}
    for distribution in metadata.distributions():
        fields = distribution.metadata
        if fields["Name"]:
            versions.setdefault(normalise(fields["Name"]), fields["Version"])
    return versions


def engine_of(versions: Mapping[str, str]) -> str | None:
    # Some SGLang stacks hold vLLM for its kernels; no vLLM stack holds SGLang.
    return next((name for name in reversed(ENGINES) if name in versions), None)


def release(version: str) -> tuple[int, ...]:
    """The leading numbers, without trailing zeros: 0.7.0.dev0 and 0.7 are the same release."""
    numbers = re.match(r"\d+(\.\d+)*", version)
    parts = [int(part) for part in numbers[0].split(".")] if numbers else []
    while parts and not parts[-1]:
        parts.pop()
    return tuple(parts)


def fits(version: str | None, condition: str) -> bool:
    """Whether a version (None: not installed) meets 'absent', 'any', or bounds such as '>=0.11,<0.12'."""
    if version is None or condition in ("absent", "any"):
        return (version is None) == (condition == "absent")
    for bound in condition.split(","):
        operator, limit = re.findall(r"^(>=|<)([\d.]+)$", bound)[0]
        if (release(version) >= release(limit)) != (operator == ">="):
            return False
    return True


@dataclass
class Recipe:
    """recipes.toml explains the engines' fields, and `Run` in model/trainer.py those of a trainer."""

    env: dict[str, str] = field(default_factory=dict)
    imports: list[str] = field(default_factory=list)
    extensions: list[str] = field(default_factory=list)
    serve: list[str] = field(default_factory=list)
    resets: list[str] = field(default_factory=list)
    engine_env: dict[str, str] = field(default_factory=dict)
    engine_plugins: list[str] = field(default_factory=list)
    gpu_only: list[str] = field(default_factory=list)
    command: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    config_command: list[str] = field(default_factory=list)
    metrics: dict[str, str] = field(default_factory=dict)
    weights: str = ""
    must_move: list[str] = field(default_factory=list)
    data_file: str = ""
    row: dict[str, Any] = field(default_factory=dict)
    not_run: str = ""
    config_function: str = ""
    model_function: str = ""
    step_function: str = ""
    trainer_env: dict[str, str] = field(default_factory=dict)
    trainer_plugins: list[str] = field(default_factory=list)


def select(entries: Iterable[Mapping[str, Any]], versions: Mapping[str, str], device: str) -> Recipe:
    engine = engine_of(versions)
    versions = {name: version for name, version in versions.items() if name == engine or name not in ENGINES}
    recipe = Recipe()
    for entry in entries:
        conditions = entry.get("when", {}).items()
        if entry.get("device", device) != device or not all(
            fits(versions.get(name), condition) for name, condition in conditions
        ):
            continue
        if "command" in entry:
            # Both spoke of the command that is being replaced.
            recipe.not_run, recipe.config_command = "", []
        for key in entry.keys() - {"when", "device"}:
            name, value = key.replace("-", "_"), entry[key]
            if key in ("command", "config-command", "row") or isinstance(value, str):
                setattr(recipe, name, value)
            elif isinstance(value, dict):
                getattr(recipe, name).update(value)
            else:
                getattr(recipe, name).extend(value)
    return recipe


def fill(words: Iterable[str], **values: object) -> list[str]:
    """Replace each <name> that has a value. Braces would collide with JSON and with Hydra."""
    return [re.sub(r"<([\w-]+)>", lambda found: str(values.get(found[1], found[0])), word) for word in words]
