"""One PPO update, with verl's own advantage estimator and losses."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from verl.trainer.ppo import core_algos
from verl.workers.config import ActorConfig

from .agreement import Gap
from .engines import Sample
from .policy import Policy
from .steps import Failed, Metrics

# The first that lowers the loss is taken. A large step makes stale weights stand out from rounding,
# and a small enough one lowers any loss whose gradient is right.
_LEARNING_RATES = (3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6)
_VISION = re.compile(r"visual|vision")


def _actor_config() -> Any:
    fields = {field.name for field in dataclasses.fields(ActorConfig)}
    rollouts = {"rollout_n": 1} if "rollout_n" in fields else {}
    return ActorConfig(strategy="fsdp", ppo_micro_batch_size_per_gpu=1, **rollouts)


def _value_head(policy: Policy, samples: Sequence[Sample]) -> tuple[Any, Any]:
    """trl's value head, wrapped as verl's critic wraps it, and its input at each response token."""
    from verl.utils.model import patch_valuehead_model

    try:
        from trl.experimental.ppo import AutoModelForCausalLMWithValueHead
    except ImportError:
        from trl import AutoModelForCausalLMWithValueHead

    configuration = policy.model.config
    if not hasattr(configuration, "hidden_size"):
        configuration.hidden_size = configuration.get_text_config().hidden_size
    torch.manual_seed(0)
    critic = AutoModelForCausalLMWithValueHead.from_pretrained(policy.model)
    patch_valuehead_model(critic)
    head = critic.v_head.to(policy.device).eval()
    states: list[Any] = []
    with torch.no_grad(), head.register_forward_pre_hook(lambda _, given: states.append(given[0])):
        for sample in samples:
            critic(**policy.inputs(sample.prompt, sample.tokens))
    length = len(samples[0].tokens)
    return head, torch.cat([state[:, -length - 1 : -1] for state in states])


def _descend(name: str, module: Any, first: Any, loss: Callable[[], Any], dtype: Any) -> Metrics:
    """Take Adam's first step, which is the gradient's sign, so that no optimiser state fills the GPU."""
    first.backward()
    weights = {key: weight for key, weight in module.named_parameters() if weight.grad is not None}
    if broken := [key for key, weight in weights.items() if not weight.grad.isfinite().all()]:
        raise Failed(f"the gradient of the {name} loss is not finite in {broken[0]}")
    before = {key: weight.detach().to("cpu", dtype, copy=True) for key, weight in weights.items()}
    with torch.no_grad():
        for rate in _LEARNING_RATES:
            for key, weight in weights.items():
                step = rate * weight.grad / (weight.grad.abs() + 1e-8)
                weight.copy_((before[key].to(weight) - step).to(dtype))
            if (after := loss().item()) < first.item():
                break
        else:
            raise Failed(f"no step along the gradient lowers the {name} loss from {first.item():.3g}")
        changed = [key for key, weight in weights.items() if not weight.equal(before[key].to(weight))]
    norms = {key: weight.grad.norm().item() for key, weight in weights.items()}
    module.zero_grad()
    metrics = {
        "loss_before": first.item(),
        "loss_after": after,
        "learning_rate": rate,
        "grad_norm": sum(norm**2 for norm in norms.values()) ** 0.5,
        "tensors_changed": len(changed),
    }
    if name == "policy":
        metrics["vision_grad_norm"] = sum(n**2 for key, n in norms.items() if _VISION.search(key)) ** 0.5
        if not metrics["vision_grad_norm"] > 0 or not any(map(_VISION.search, changed)):
            raise Failed("the policy gradient does not reach the vision tower, or does not change it")
    return {f"{name}_{key}": value for key, value in metrics.items()}


def update(policy: Policy, samples: Sequence[Sample]) -> tuple[Metrics, Gap]:
    """Train `policy` on the samples. Also returns how far that moved their log-probs."""
    head, states = _value_head(policy, samples)
    first_log_probs = latest = policy.log_probs(samples)
    old_log_probs = first_log_probs.detach()
    old_values = head(states)[..., 0].detach()
    mask, rewards = torch.ones_like(old_values), torch.zeros_like(old_values)
    rewards[::2, -1] = 1  # Any reward serves, so long as the samples differ in it.
    advantages, returns = core_algos.compute_gae_advantage_return(
        token_level_rewards=rewards, values=old_values, response_mask=mask, gamma=1.0, lam=0.95
    )
    clipped, configuration = core_algos.get_policy_loss_fn("vanilla"), _actor_config()

    def policy_loss(log_probs: Any = None) -> Any:
        nonlocal latest
        latest = policy.log_probs(samples) if log_probs is None else log_probs
        return clipped(
            old_log_prob=old_log_probs,
            log_prob=latest,
            advantages=advantages,
            response_mask=mask,
            loss_agg_mode="token-mean",
            config=configuration,
        )[0]

    def value_loss() -> Any:
        return core_algos.compute_value_loss(
            vpreds=head(states)[..., 0],
            returns=returns,
            values=old_values,
            response_mask=mask,
            cliprange_value=0.5,
        )[0]

    metrics = _descend("value", head, value_loss(), value_loss, torch.float32)
    metrics |= _descend(
        "policy", policy.model, policy_loss(first_log_probs), policy_loss, policy.served_dtype
    )
    return metrics, Gap.between(old_log_probs.flatten().tolist(), latest.flatten().tolist())
