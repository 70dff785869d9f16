"""One PPO update in plain torch. It gives `sync` new weights to push, whichever trainer the stack has."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .agreement import Gap
from .engines import Sample
from .policy import Policy
from .steps import Failed, Metrics
from .weights import VISION

# The first that lowers the loss is taken. A large step makes stale weights stand out from rounding,
# and a small enough one lowers any loss whose gradient is right.
_LEARNING_RATES = (3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6)
_CLIP = 0.2
_LAMBDA = 0.95


def _advantages(rewards: Any, values: Any) -> Any:
    """Generalised advantage estimation, with no discount. One row for each sample."""
    errors = rewards + torch.nn.functional.pad(values[:, 1:], (0, 1)) - values
    decay = _LAMBDA ** torch.arange(errors.shape[1], device=errors.device)
    sums = [errors[:, start:] @ decay[: len(decay) - start] for start in range(len(decay))]
    return torch.stack(sums, dim=1)


def _log_probs_and_states(policy: Policy, samples: Sequence[Sample]) -> tuple[Any, Any]:
    """The states are what the output layer reads at each response token. The value head reads them too."""
    states: list[Any] = []
    output_layer = policy.model.get_output_embeddings()
    with output_layer.register_forward_pre_hook(lambda _, given: states.append(given[0].detach())):
        log_probs = policy.log_probs(samples)
    length = log_probs.shape[1]
    return log_probs, torch.cat([state[:, -length - 1 : -1] for state in states])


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
        metrics["vision_grad_norm"] = sum(n**2 for key, n in norms.items() if VISION.search(key)) ** 0.5
        if not metrics["vision_grad_norm"] > 0 or not any(map(VISION.search, changed)):
            raise Failed("the policy gradient does not reach the vision tower, or does not change it")
    return {f"{name}_{key}": value for key, value in metrics.items()}


def update(policy: Policy, samples: Sequence[Sample]) -> tuple[Metrics, Gap]:
    """Train `policy` on the samples. Also returns how far that moved their log-probs."""
    first_log_probs, states = _log_probs_and_states(policy, samples)
    old_log_probs = latest = first_log_probs.detach()
    torch.manual_seed(0)
    head = torch.nn.Linear(states.shape[-1], 1).to(policy.device)
    old_values = head(states)[..., 0].detach()
    rewards = torch.zeros_like(old_values)
    rewards[::2, -1] = 1  # Any reward serves, so long as the samples differ in it.
    advantages = _advantages(rewards, old_values)
    returns = advantages + old_values
    advantages = (advantages - advantages.mean()) / advantages.std()

    def policy_loss(log_probs: Any = None) -> Any:
        nonlocal latest
        latest = policy.log_probs(samples) if log_probs is None else log_probs
        ratio = (latest - old_log_probs).exp()
        return -torch.minimum(ratio * advantages, ratio.clamp(1 - _CLIP, 1 + _CLIP) * advantages).mean()

    def value_loss() -> Any:
        return (head(states)[..., 0] - returns).square().mean() / 2

    metrics = _descend("value", head, value_loss(), value_loss, torch.float32)
    metrics |= _descend(
        "policy", policy.model, policy_loss(first_log_probs), policy_loss, policy.served_dtype
    )
    return metrics, Gap.between(old_log_probs.flatten().tolist(), latest.flatten().tolist())
