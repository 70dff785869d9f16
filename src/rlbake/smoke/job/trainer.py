"""verl's own trainer: its configuration and data anywhere, and a step of `main_ppo` where it can run."""

import json
import os
import site
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import causes, environment, recipes, trainer_metrics
from .context import Context
from .steps import Failed, NotRun, Passed

_PROMPTS = 2


def _write_data(path: Path) -> None:
    import pandas

    from . import media

    # verl 0.9.1 crashes on a vision batch whose sequences all have one length.
    rows = [
        {
            "data_source": "smoke",
            "prompt": [{"role": "user", "content": "<image>What colour is this?" + " Say it." * index}],
            "images": [{"bytes": media.png(media.picture(index))}],
            "reward_model": {"style": "rule", "ground_truth": ""},
            "extra_info": {"index": index},
        }
        for index in range(_PROMPTS)
    ]
    pandas.DataFrame(rows).to_parquet(path)


def _overrides(context: Context, versions: Mapping[str, str], device: str) -> list[str]:
    vision = json.loads((context.model / "config.json").read_text()).get("vision_config", {})
    return recipes.fill(
        recipes.select(context.spec.recipes, versions, device).arguments,
        model=context.model,
        data=context.scratch / "data.parquet",
        reward=Path(__file__).with_name("reward.py"),
        engine=context.engine,
        patch=vision.get("patch_size", 14),
        prompts=_PROMPTS,
    )


def _validated(context: Context, overrides: list[str]) -> Any:
    import hydra
    import verl
    from verl.trainer.ppo.utils import need_critic, need_reference_policy
    from verl.utils.config import omega_conf_to_dataclass, validate_config

    with hydra.initialize_config_dir(str(Path(verl.__file__).parent / "trainer/config"), version_base=None):
        config = hydra.compose("ppo_trainer", overrides)
    # Before 0.7 that function takes the workers' roles. These runs have no KL term, so no reference.
    reference = recipes.fits(context.versions["verl"], ">=0.8") and need_reference_policy(config)
    validate_config(config=config, use_reference_policy=reference, use_critic=need_critic(config))
    omega_conf_to_dataclass(config.actor_rollout_ref.rollout)
    return config


def configuration(context: Context) -> Passed:
    context.require("verl")
    context.require_engine()
    if not context.recipe.arguments:
        raise NotRun(f"there are no trainer overrides for verl {context.versions['verl']}")
    from verl.utils import hf_processor, hf_tokenizer
    from verl.utils.dataset.rl_dataset import RLHFDataset

    _write_data(context.scratch / "data.parquet")
    # The image can be built with flash-attn or without, and each has its own run.
    without = {name: version for name, version in context.versions.items() if name != "flash-attn"}
    _validated(context, _overrides(context, without | {"flash-attn": "2"}, "cuda"))
    config = _validated(context, _overrides(context, without, "cuda"))
    folder = str(context.model)
    dataset = RLHFDataset(
        data_files=config.data.train_files,
        tokenizer=hf_tokenizer(folder),
        processor=hf_processor(folder, use_fast=True),
        config=config.data,
    )
    rows = [dataset[index] for index in range(len(dataset))]
    if len(rows) != _PROMPTS or not all(map(_holds_image, rows)):
        raise Failed("verl's dataset class lost a row or its image")
    return Passed("verl accepts the GPU runs' overrides (PPO and GRPO), and loads the data")


def _holds_image(row: Mapping[str, Any]) -> bool:
    """Early versions decode images in the dataset; later ones leave them in the messages."""
    parts = [part for turn in row.get("raw_prompt", ()) for part in turn["content"] if isinstance(part, dict)]
    return bool(row.get("multi_modal_data", {}).get("image")) or any(
        part["type"] == "image" for part in parts
    )


def _private_home(home: Path) -> dict[str, str]:
    """Unless this file is in its home, Ray calls the cloud metadata services as it starts."""
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}


def one_step(context: Context) -> Passed:
    recipe, versions = context.recipe, context.versions
    engine = context.require_engine()
    if not context.on_gpu and not recipe.trainer_plugins:
        stack = f"verl {versions['verl']} with {engine} {versions[engine]}"
        raise NotRun(f"needs a GPU: there is no CPU plug-in for {stack}")
    if not json.loads((context.model / "config.json").read_text())["model_type"].startswith("qwen"):
        raise NotRun("the job gives verl's trainer Qwen models only")
    overrides = _overrides(context, versions, context.spec.device)
    env = os.environ | recipe.engine_env | recipe.trainer_env
    env |= environment.plugged_in([*recipe.engine_plugins, *recipe.trainer_plugins], context.scratch)
    env |= _private_home(context.scratch / "home")
    log = context.logs / "main_ppo.log"
    with log.open("w") as file:
        command = [sys.executable, "-m", "verl.trainer.main_ppo", *overrides]
        print("$", *command, file=file, flush=True)
        code = subprocess.call(
            command, stdout=file, stderr=subprocess.STDOUT, env=env, start_new_session=True
        )
    output = causes.tail(log)
    if code:
        raise Failed(causes.cause_first(output, f"main_ppo {causes.ending(code)}"), log=log.name)
    critic = "algorithm.adv_estimator=gae" in overrides
    metrics = trainer_metrics.relevant(trainer_metrics.parse(output))
    if fault := trainer_metrics.fault(metrics, critic=critic):
        raise Failed(fault, metrics, log.name)
    return Passed(
        f"one {'PPO' if critic else 'GRPO'} step of main_ppo: gradient {metrics['actor/grad_norm']:.2g}, "
        f"engine and actor correlate at {metrics[trainer_metrics.CORRELATION]:.4f}",
        metrics,
    )
