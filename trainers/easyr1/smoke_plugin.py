"""The reward that EasyR1 loads by path. As a script, it has EasyR1 read its settings and load the data."""

from typing import Any

import smoke_reward


def compute_score(answers: list[dict[str, Any]]) -> list[dict[str, float]]:
    return [{"overall": smoke_reward.score(answer["response"])} for answer in answers]


def load_data() -> None:
    from omegaconf import OmegaConf
    from verl.trainer.config import PPOConfig
    from verl.trainer.data_loader import create_dataloader
    from verl.utils.tokenizer import get_processor, get_tokenizer

    config = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(PPOConfig()), OmegaConf.from_cli()))
    config.deep_post_init()
    model = config.worker.actor.model.model_path
    batches, _ = create_dataloader(config.data, get_tokenizer(model), get_processor(model))
    if not all(row["images"] for row in next(iter(batches))["multi_modal_data"]):
        raise ValueError("EasyR1's dataset class lost an image")


if __name__ == "__main__":
    load_data()
