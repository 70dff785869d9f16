"""What ms-swift loads through --external_plugins: a reward, and the tested model's own image tokens."""

import json
import sys
from pathlib import Path
from typing import Any

import smoke_reward
from swift.rewards import ORM, orms
from swift.template import TEMPLATE_MAPPING


class SampleReward(ORM):
    def __call__(self, completions: list[str], **_: Any) -> Any:
        return smoke_reward.score_all(completions)


def _use_the_models_token_ids(model: Path) -> None:
    """ms-swift's templates hold the released models' ids, and a tiny model has a smaller vocabulary."""
    config = json.loads((model / "config.json").read_text())
    for template in TEMPLATE_MAPPING.values():
        for name in ("image_token_id", "video_token_id"):
            if name in config and isinstance(getattr(template.template_cls, name, None), int):
                setattr(template.template_cls, name, config[name])


orms["smoke"] = SampleReward
_use_the_models_token_ids(Path(sys.argv[sys.argv.index("--model") + 1]))
