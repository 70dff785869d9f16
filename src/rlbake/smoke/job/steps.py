"""The steps of the job, in order, and how one ends."""

from collections.abc import Iterable
from dataclasses import dataclass, field

Metrics = dict[str, float]


@dataclass(frozen=True)
class Step:
    name: str
    worker: str
    """Neighbours with the same worker share a process, and so their imports and their server."""
    function: str
    """'module:function', relative to this package. It takes a `Context` and returns a `Passed`."""
    needs: tuple[str, ...] = ()
    """Steps of the same worker that must have passed."""
    weight: int = 1
    """Its time limit, in multiples of the job's."""


STEPS = (
    Step("probe-imports", "imports", "probe_imports:stack"),
    Step("probe-extensions", "native", "probe_native:extensions"),
    Step("probe-flash-attn", "native", "probe_flash_attn:attention"),
    Step("probe-driver", "native", "probe_gpu:driver"),
    Step("probe-triton", "native", "probe_compilers:triton"),
    Step("probe-nvcc", "native", "probe_compilers:nvcc"),
    Step("probe-processors", "rollout", "probe_models:processors"),
    Step("probe-models", "rollout", "probe_models:forward"),
    Step("serve", "rollout", "cycle:serve"),
    Step("serve-video", "rollout", "cycle:serve_video", ("serve",)),
    Step("agree", "rollout", "cycle:agree", ("serve",)),
    Step("agree-video", "rollout", "cycle:agree_video", ("serve", "serve-video")),
    Step("ppo-step", "rollout", "cycle:ppo_step", ("serve",)),
    Step("sync", "rollout", "cycle:sync", ("serve", "agree", "ppo-step")),
    Step("rounds", "rollout", "cycle:more_rounds", ("serve", "agree", "ppo-step", "sync")),
    Step("serve-others", "others", "cycle:serve_others", weight=3),
    Step("trainer-config", "trainer", "training:configuration"),
    Step("trainer-model", "trainer", "training:own_model", ("trainer-config",)),
    Step("trainer", "trainer", "training:train", ("trainer-config",), weight=2),
    Step("nccl", "parallel", "probe_gpu:all_reduce"),
    Step("tensor-parallel", "parallel", "cycle:tensor_parallel", ("nccl",)),
    Step("editable", "editable", "probe_imports:checkout"),
)
BY_NAME = {step.name: step for step in STEPS}


def with_needs(names: Iterable[str]) -> list[str]:
    """These steps and the ones that they need, in running order."""
    wanted = {needed for name in names for needed in (name, *BY_NAME[name].needs)}
    return [step.name for step in STEPS if step.name in wanted]


@dataclass(frozen=True)
class Passed:
    reason: str
    """What was shown, in one line."""
    metrics: Metrics = field(default_factory=dict)


class NotRun(Exception):
    """The step does not apply here. The message says why."""


class Failed(Exception):
    """The step's verdict is against the stack. The message leads with the cause."""

    def __init__(self, reason: str, metrics: Metrics | None = None, log: str | None = None) -> None:
        super().__init__(reason)
        self.metrics = metrics or {}
        self.log = log
