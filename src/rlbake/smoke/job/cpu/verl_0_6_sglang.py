"""verl 0.6 on a CPU, with SGLang."""

from verl.workers.rollout import base

from . import sglang_shared_memory, verl_0_6  # noqa: F401  (Importing them sets torch and verl up.)

# By name, so that only the worker pays for importing SGLang.
base._ROLLOUT_REGISTRY["sglang", "sync"] = f"{__name__}_rollout.SGLangRollout"
