"""The smoke job's `trainer-model` and `trainer` steps for verl with Megatron."""

import dataclasses
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from rlbake_smoke import agreement, checkpoints, prompts, training, training_results, verl_trainer
from rlbake_smoke.agreement import Comparison, Gap
from rlbake_smoke.context import Context
from rlbake_smoke.engines import Sample
from rlbake_smoke.policy import Policy
from rlbake_smoke.steps import Failed, Metrics, NotRun, Passed

_LOG = "megatron-actor.log"
_SAMPLES, _RESPONSE_TOKENS = 4, 32
# Whatever the command says, the loss must be the one that transformers is given below, and the step must be
# large enough to change a weight in bfloat16.
_PLAIN_UPDATE = [
    "actor_rollout_ref.actor.entropy_coeff=0",
    "actor_rollout_ref.actor.loss_agg_mode=token-mean",
    "actor_rollout_ref.actor.optim.lr=0.02",
    "actor_rollout_ref.actor.optim.lr_warmup_steps=0",
    "actor_rollout_ref.actor.optim.total_training_steps=2",  # main_ppo fills this in.
]
# 1 is an update that follows the gradient everywhere, and 0 one that has nothing to do with it.
# On a CPU, each tensor of a correct model reached 0.95. With half of its gradient missing, one reached 0.71.
_LEAST_ALIGNMENT = 0.85
_NORM_TOLERANCE = 0.2

Weights = Mapping[str, Any]


def _samples(context: Context) -> list[Sample]:
    """Each has its own image and its own length, which shows whether a packed batch keeps them apart."""
    prompter = prompts.Prompter(context.spec, context.model)
    ordinary_tokens = min(prompter.processor.tokenizer.get_added_vocab().values())
    generator = torch.Generator().manual_seed(context.spec.seed)
    samples = []
    for number in range(_SAMPLES):
        messages = prompts.about_image(number)
        image, question = messages[0]["content"]
        # The image goes last, where it has the most effect on the response.
        messages[0]["content"] = [question, {"type": "text", "text": " Be brief." * number}, image]
        tokens = torch.randint(ordinary_tokens, (_RESPONSE_TOKENS,), generator=generator).tolist()
        samples.append(Sample(prompter.prompt(messages), tokens, []))
    return samples


def _with_wrong_images(samples: Sequence[Sample]) -> list[Sample]:
    wrong = []
    for sample, other in zip(samples, reversed(samples), strict=True):
        inputs = dict(sample.prompt.inputs) | {"pixel_values": other.prompt.inputs["pixel_values"]}
        wrong.append(dataclasses.replace(sample, prompt=dataclasses.replace(sample.prompt, inputs=inputs)))
    return wrong


def _processes(context: Context) -> int:
    """Two if possible: a real run splits the model, and some bugs show only then."""
    return min(context.require_gpus(1), 2) if context.on_gpu else 2


def _run_actor(context: Context, samples: Sequence[Sample], advantages: Any, folder: Path) -> dict[str, Any]:
    rows = [
        {
            "prompt": torch.tensor(sample.prompt.tokens),
            "response": torch.tensor(sample.tokens),
            "images": {name: sample.prompt.inputs[name] for name in ("pixel_values", "image_grid_thw")},
            "advantages": row,
        }
        for sample, row in zip(samples, advantages, strict=True)
    ]
    torch.save(rows, folder / "batch.pt")
    processes = _processes(context)
    settings = [*verl_trainer.command_line(context, context.recipe, gpus=processes), *_PLAIN_UPDATE]
    training.run(context, ["python", "megatron_actor.py", str(folder), str(processes), *settings], _LOG)
    return torch.load(folder / "results.pt")


def _gradients(policy: Policy, samples: Sequence[Sample], advantages: Any, folder: Path) -> Weights:
    """transformers' own. They are saved as if they were weights, to get a checkpoint's names and axes."""
    (-advantages.to(policy.device) * policy.log_probs(samples)).mean().backward()
    for weight in policy.model.parameters():
        weight.data = torch.zeros_like(weight) if weight.grad is None else weight.grad
    shutil.copy(policy.folder / "config.json", folder)
    checkpoints.save_weights(policy.spec, policy.model, folder)
    return training_results.load_weights(folder)


def _conversion_fault(checkpoint: Weights, exported: Weights) -> str | None:
    for name, tensor in checkpoint.items():
        if name not in exported:
            return f"the bridge does not export {name}"
        if not tensor.to(exported[name].dtype).equal(exported[name]):
            return f"{name} is not the checkpoint's after a round trip through the bridge"
    return None


def _alignments(gradients: Weights, before: Weights, after: Weights) -> dict[str, float]:
    """Adam's first step moves each weight against the sign of its gradient, by the same distance."""
    return {
        name: float(((before[name] - after[name]).sign() * gradient).sum() / gradient.abs().sum())
        for name, gradient in gradients.items()
        if gradient.any()
    }


def _update_fault(alignments: Mapping[str, float], metrics: Metrics) -> str | None:
    if frozen := [name for name, alignment in alignments.items() if alignment == 0]:
        return f"the update left {len(frozen)} of {len(alignments)} tensors unchanged, such as {frozen[0]}"
    for name, alignment in alignments.items():
        if not alignment >= _LEAST_ALIGNMENT:
            return (
                f"the update of {name} does not follow transformers' gradient: they align at "
                f"{alignment:.2f}, and the limit is {_LEAST_ALIGNMENT}"
            )
    norm, reference = metrics["grad_norm"], metrics["reference_grad_norm"]
    if not abs(norm - reference) <= _NORM_TOLERANCE * reference:
        return f"the gradient's norm is {norm:.3g} in Megatron, and {reference:.3g} in transformers"
    return None


def model(context: Context) -> Passed:
    if not context.on_gpu and not any("megatron" in plugin for plugin in context.recipe.trainer_plugins):
        raise NotRun("needs a GPU: there is no CPU plug-in for these versions of verl and TransformerEngine")
    folder = context.scratch / "megatron"
    folder.mkdir()
    samples = _samples(context)
    signs = torch.tensor([1.0, -1.0]).repeat(_SAMPLES // 2)
    advantages = signs[:, None].repeat(1, _RESPONSE_TOKENS)
    results = _run_actor(context, samples, advantages, folder)
    checkpoint = training_results.load_weights(context.model)
    if fault := _conversion_fault(checkpoint, results["before"]):
        raise Failed(fault, log=_LOG)

    # Megatron's flash attention has no float32, so it computes in bfloat16 on any device.
    policy = Policy(dataclasses.replace(context.spec, dtype="bfloat16"), context.model)
    reference, log_probs = policy.score(samples), results["log_probs"].flatten().tolist()
    noise = Gap.between(policy.score_as_served(samples), reference)
    found = Comparison(Gap.between(log_probs, reference), noise)
    control = Gap.between(log_probs, policy.score(_with_wrong_images(samples)))
    metrics = {"gap_mean": found.gap.mean, "noise_mean": noise.mean, "control_mean": control.mean}
    if fault := agreement.disagreement(found, control, "a wrong image"):
        raise Failed(fault.replace("the server", "Megatron"), metrics, _LOG)

    gradients = _gradients(policy, samples, advantages, folder)
    alignments = _alignments(gradients, results["before"], results["after"])
    metrics |= {
        "least_alignment": min(alignments.values()),
        "grad_norm": results["grad_norm"],
        "reference_grad_norm": float(torch.stack([tensor.norm() for tensor in gradients.values()]).norm()),
    }
    if fault := _update_fault(alignments, metrics):
        raise Failed(fault, metrics, _LOG)
    split = f", split over {_processes(context)} processes," if _processes(context) > 1 else ""
    unused = "" if context.on_gpu else "; none of TransformerEngine's kernels was run"
    return Passed(
        f"{len(checkpoint)} tensors convert to Megatron{split} and back; log-probs {found}; "
        f"one update moves all {len(alignments)} along transformers' gradient{unused}",
        metrics,
    )


def train(context: Context) -> Passed:
    context.require_gpus(1)
    return verl_trainer.train(context)
