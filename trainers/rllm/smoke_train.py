"""An rLLM run as its users write one: a workflow and a reward, handed to AgentTrainer."""

from typing import Any

import hydra
import smoke_reward
from PIL import Image
from rllm.rewards.reward_types import RewardOutput
from rllm.trainer.agent_trainer import AgentTrainer
from rllm.workflows.simple_workflow import SimpleWorkflow


class AskAboutImage(SimpleWorkflow):
    async def run(self, task: dict[str, Any], uid: str, **options: Any) -> Any:
        turn = {"role": "user", "content": task["question"], "images": [Image.open(task["image"])]}
        return await super().run(task | {"messages": [turn]}, uid, **options)


def reward(_: dict[str, Any], answer: Any) -> Any:
    return RewardOutput(reward=smoke_reward.score(answer.action))


@hydra.main(config_path="pkg://rllm.trainer.config", config_name="agent_ppo_trainer", version_base=None)
def main(config: Any) -> None:
    AgentTrainer(AskAboutImage, {"reward_function": reward}, config=config).train()


if __name__ == "__main__":
    main()
