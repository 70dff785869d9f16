"""Runs inside a verl image, with no plug-in. Prints each check's name, and "ok" or its error, as JSON."""

import asyncio
import contextlib
import importlib
import json
import tempfile
import types
from pathlib import Path

import torch
import transformers
import verl
from job import checkpoints
from job.spec import Spec

SPEC = Spec.read(Path("/mounted/spec/job.json"))
SCRATCH = Path(tempfile.mkdtemp())
QWEN3 = [checkpoints.prepare(SPEC, name, SCRATCH / name) for name in ("tiny-qwen3-vl", "tiny-qwen3-vl-moe")]


def flash_attn_imports():
    from flash_attn import flash_attn_varlen_func
    from flash_attn.bert_padding import unpad_input

    assert callable(flash_attn_varlen_func)
    assert unpad_input(torch.ones(1, 3, 2), torch.tensor([[0, 1, 1]]))[0].shape == (2, 2)


def the_critic_loads_qwen3_vl_and_its_moe():
    from verl.utils.model import load_valuehead_model

    for folder in QWEN3:
        # Without a GPU, transformers refuses flash attention. The smoke job's trainer step covers that.
        config = transformers.AutoConfig.from_pretrained(folder, attn_implementation="sdpa")
        critic = load_valuehead_model(str(folder), torch.float32, config, False)
        values = critic(input_ids=torch.tensor([[1, 2, 3]]))[2]
        assert values.shape == (1, 3)
        assert values.isfinite().all()


def the_geo3k_reward_scores():
    from verl.utils.reward_score import default_compute_score

    answers = (r"<think>Half.</think> \boxed{\frac{1}{2}}", r"\boxed{0.5}", r"\boxed{2}")
    assert [default_compute_score("hiyouga/geometry3k", answer, "1/2") for answer in answers] == [1, 0.9, 0]


def the_math_verify_reward_scores():
    from verl.utils.reward_score import math_verify

    assert [math_verify.compute_score(rf"\boxed{{{answer}}}", "0.5") for answer in ("1/2", "2")] == [1, 0]


def liger_takes_over_qwen3_vl():
    from liger_kernel.transformers import monkey_patch

    assert {"qwen2_5_vl", "qwen3_vl"} <= monkey_patch.MODEL_TYPE_TO_APPLY_LIGER_FN.keys()


def the_tower_runs_with_its_position_embedding_offloaded():
    """As FSDP2 does, a hook brings the weight from another device only when its own module is called."""
    from verl.models.transformers.monkey_patch import apply_monkey_patch

    for folder in QWEN3:
        model = transformers.AutoModelForImageTextToText.from_pretrained(folder)
        apply_monkey_patch(model)
        tower, grid = model.model.visual, torch.tensor([[1, 4, 4]])
        expected, weight = tower.fast_pos_embed_interpolate(grid), tower.pos_embed.weight
        tower.pos_embed.weight = torch.nn.Parameter(weight.to("meta"))
        tower.pos_embed.register_forward_pre_hook(lambda module, _, w=weight: setattr(module, "weight", w))
        assert torch.equal(tower.fast_pos_embed_interpolate(grid), expected)


def weights_are_copied_after_expandable_segments_are_off():
    from verl.workers import fsdp_workers

    calls = []

    def state_dict():
        calls.append("copy")
        raise StopAsyncIteration

    fsdp_workers.set_expandable_segments = calls.append
    fsdp_workers.aggressive_empty_cache = lambda **_: None
    actor = types.SimpleNamespace(state_dict=state_dict)
    worker = types.SimpleNamespace(_is_offload_param=False, actor_module_fsdp=actor)
    with contextlib.suppress(StopAsyncIteration):
        asyncio.run(fsdp_workers.ActorRolloutRefWorker.rollout_mode(worker))
    assert calls == [False, "copy"], calls


def positions_survive_a_batch_of_one_length():
    from tensordict import TensorDict
    from verl.utils import tensordict_utils

    for lengths in ([9, 9, 9], [12, 12, 12], [9], [9, 7, 9]):
        rows = [torch.randint(100, (4, length)) for length in lengths]
        batch = TensorDict(
            {"position_ids": torch.nested.as_nested_tensor(rows, layout=torch.jagged)}, len(rows)
        )
        for _ in range(2):  # verl calls it in the worker, and again in the engine.
            tensordict_utils.maybe_fix_3d_position_ids(batch)
        assert torch.equal(batch["position_ids"].values(), torch.cat(rows, dim=1))
        assert all(map(torch.equal, batch["position_ids"].unbind(), rows))


def the_nccl_weight_sync_imports():
    importlib.import_module("verl.checkpoint_engine.nccl_checkpoint_engine")


CHECKS = [
    flash_attn_imports,
    the_critic_loads_qwen3_vl_and_its_moe,
    the_geo3k_reward_scores,
    the_math_verify_reward_scores,
    liger_takes_over_qwen3_vl,
    the_tower_runs_with_its_position_embedding_offloaded,
]
if verl.__version__.startswith("0.6"):
    CHECKS += [weights_are_copied_after_expandable_segments_are_off]
else:
    CHECKS += [positions_survive_a_batch_of_one_length, the_nccl_weight_sync_imports]

if __name__ == "__main__":
    results = {}
    for check in CHECKS:
        try:
            check()
            results[check.__name__] = "ok"
        except Exception as error:
            results[check.__name__] = repr(error)
    print(json.dumps(results))
