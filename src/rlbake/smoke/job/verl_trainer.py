"""verl's own trainer: its configuration, data and reward, and two steps of `main_ppo`."""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from . import checkpoints, launch_script, recipes, training, verl_metrics
from .context import Context
from .steps import Failed, NotRun, Passed

_LOG = "main_ppo.log"
# verl picks its built-in reward by the name of the data set. All of its vision examples use this one.
_DATA_SOURCE = "hiyouga/geometry3k"
# Some tokens of the tiny models spell this answer, so that a random sample is sometimes right.
_QUESTION, _ANSWER = r"<image>What is 3 + 4? Reply with \boxed{} alone.", "7"


def _data_file(context: Context) -> Path:
    return context.scratch / "data.parquet"


def _write_data(path: Path) -> None:
    import pandas

    from . import media

    rows = [
        {
            "data_source": _DATA_SOURCE,
            # Prompts of different lengths show whether a packed batch keeps its sequences apart.
            "prompt": [{"role": "user", "content": _QUESTION + " Be brief." * index}],
            "images": [{"bytes": media.png(media.picture(index))}],
            "reward_model": {"style": "rule", "ground_truth": _ANSWER},
            "extra_info": {"index": index},
        }
        for index in range(training.PROMPTS)
    ]
    pandas.DataFrame(rows).to_parquet(path)


def _is_tiny(context: Context) -> bool:
    return context.spec.model in context.spec.tiny_models


def _is_script(recipe: recipes.Recipe) -> bool:
    return recipe.command[0] != "python"


def command_line(context: Context, recipe: recipes.Recipe, gpus: int) -> list[str]:
    """The recipe's command, or the one that its script runs, and then the job's sizes, paths and logger."""
    vision = json.loads((context.model / "config.json").read_text()).get("vision_config", {})
    values = {
        "model": context.model,
        "data": _data_file(context),
        "engine": context.engine,
        "patch": vision.get("patch_size", 14),
        "prompts": training.PROMPTS,
        "gpus": gpus,
        "checkout": context.spec.editable or "",
        # A trained model would not survive the tiny models' rate.
        "learning-rate": 2e-4 if _is_tiny(context) else 1e-6,
    }
    command = recipes.fill(recipe.command, **values)
    if _is_script(recipe):
        directory, log = training.working_directory(context), context.logs / "script.log"
        command = launch_script.trainer_command(command, context.spec.entry, directory, log)
    return [*command, *recipes.fill(recipe.arguments, **values)]


def composed(command: Sequence[str]) -> Any:
    """The configuration that Hydra makes of this command line."""
    import hydra
    import verl

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-path", "-cp", default="config")
    parser.add_argument("--config-name", "-cn", default="ppo_trainer")
    flags, words = parser.parse_known_args(command)
    overrides = [word for word in words if word.startswith("~") or "=" in word]
    directory = Path(verl.__file__).parent / "trainer" / flags.config_path
    with hydra.initialize_config_dir(str(directory), version_base=None):
        return hydra.compose(flags.config_name, overrides)


def _validated(context: Context, command: Sequence[str]) -> Any:
    """Apply the checks that main_ppo and its workers make as they start."""
    from verl.trainer.ppo.utils import need_critic
    from verl.utils.config import omega_conf_to_dataclass, validate_config

    config = composed(command)
    worker = config.actor_rollout_ref
    reference = config.algorithm.use_kl_in_reward or worker.actor.use_kl_loss
    validate_config(config=config, use_reference_policy=reference, use_critic=need_critic(config))
    omega_conf_to_dataclass(worker.rollout)
    if worker.rollout.name != context.engine:
        raise Failed(
            f"the command asks for the inference engine {worker.rollout.name}, "
            f"and this stack has {context.engine}"
        )
    return config


def _holds_image(row: Mapping[str, Any]) -> bool:
    """Early versions decode images in the dataset; later ones leave them in the messages."""
    parts = [part for turn in row.get("raw_prompt", ()) for part in turn["content"] if isinstance(part, dict)]
    return bool(row.get("multi_modal_data", {}).get("image")) or any(
        part["type"] == "image" for part in parts
    )


def _check_data(context: Context, config: Any) -> None:
    from verl.utils import hf_processor, hf_tokenizer
    from verl.utils.dataset.rl_dataset import RLHFDataset

    folder = str(context.model)
    dataset = RLHFDataset(
        data_files=config.data.train_files,
        tokenizer=hf_tokenizer(folder),
        processor=hf_processor(folder, use_fast=True),
        config=config.data,
    )
    rows = [dataset[index] for index in range(len(dataset))]
    if len(rows) != training.PROMPTS or not all(map(_holds_image, rows)):
        raise Failed("verl's dataset class lost a row or its image")


def _check_reward(context: Context) -> None:
    from verl.utils.reward_score import default_compute_score

    if "mathruler" not in context.versions:
        raise Failed(
            "verl's reward for its vision examples imports mathruler, which is not installed: "
            "add it to the variant's requirements, and run `rlbake lock`"
        )
    right, wrong = (default_compute_score(_DATA_SOURCE, rf"\boxed{{{n}}}", _ANSWER) for n in (_ANSWER, 8))
    if not right > wrong:
        raise Failed(f"verl's geo3k reward gives {right} for a right answer and {wrong} for a wrong one")


def configuration(context: Context) -> Passed:
    context.require("verl")
    context.require_engine()
    if not context.recipe.arguments:
        raise NotRun(f"there are no trainer overrides for verl {context.versions['verl']}")
    _write_data(_data_file(context))
    # On any device, the commands to check are those that a machine with GPUs would run.
    on_gpus = recipes.select(context.spec.recipes, context.versions, "cuda")
    _validated(context, command_line(context, on_gpus, gpus=2))
    _check_data(context, _validated(context, command_line(context, on_gpus, gpus=1)))
    _check_reward(context)
    source = "the script's" if _is_script(on_gpus) else "the job's"
    return Passed(f"verl accepts {source} settings for one GPU and for two, loads the data and scores it")


def _require_runnable(context: Context) -> None:
    engine, versions = context.require_engine(), context.versions
    if not context.on_gpu and not (context.recipe.trainer_plugins and context.recipe.engine_plugins):
        stack = f"verl {versions['verl']} with {engine} {versions[engine]}"
        raise NotRun(f"needs a GPU: there is no CPU plug-in for {stack}")
    model_type = checkpoints.model_type(context.model)
    if not context.spec.descriptions.get(model_type, {}).get("modules", {}).get("verl"):
        raise NotRun(f"verl has no code for {model_type} models")


def train(context: Context) -> Passed:
    from verl.trainer.ppo.utils import need_critic

    _require_runnable(context)
    gpus = 2 if context.require_gpus(0) >= 2 else 1
    command = command_line(context, context.recipe, gpus)
    config = composed(command)
    expected = verl_metrics.Expected(
        critic=need_critic(config),
        kl_loss=config.actor_rollout_ref.actor.use_kl_loss,
        tiny_model=_is_tiny(context),
        large_update=_is_tiny(context) and any("<learning-rate>" in word for word in context.recipe.command),
    )
    steps = verl_metrics.parse(training.run(context, command, _LOG))
    metrics = verl_metrics.reported(steps)
    if fault := verl_metrics.fault(steps, expected):
        raise Failed(fault, metrics, _LOG)
    algorithm = "PPO with a critic" if expected.critic else config.algorithm.adv_estimator.upper()
    place = " on 2 GPUs" if gpus == 2 else ""
    return Passed(
        f"two steps of main_ppo{place}, as {algorithm}: the actor's gradient is "
        f"{metrics['actor/grad_norm']:.2g}, and after the update engine and actor correlate at "
        f"{metrics[verl_metrics.CORRELATION]:.4f}",
        metrics,
    )
