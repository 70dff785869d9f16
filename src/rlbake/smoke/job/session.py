"""A live server, the trainer's copy of its model, and the samples that pass between them."""

import dataclasses
import itertools
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from . import agreement, engines, media, prompts
from .agreement import Gap
from .context import Context
from .engines import Sample
from .policy import Policy
from .prompts import Prompt
from .steps import Failed, Metrics, NotRun, Passed

_SAMPLES_PER_PROMPT = 2


def _metrics(**gaps: Gap) -> Metrics:
    return {f"{name}_{key}": value for name, gap in gaps.items() for key, value in vars(gap).items()}


class Session:
    def __init__(self, context: Context, gpus: int, log: str) -> None:
        self.scratch = context.scratch
        self.exact = context.spec.dtype == "float32"
        self.seeds = itertools.count()
        self.pictures = itertools.count()
        folder, started = context.model, time.monotonic()
        self.engine = engines.start(context, gpus, log)
        self.prompter = prompts.Prompter(folder)
        self.engine.server.wait_until_healthy()
        self.start_seconds = time.monotonic() - started
        # Only now: an engine sizes its cache from the GPU memory that it sees in use while it starts.
        self.policy = Policy(folder, context.spec.device, context.spec.dtype)
        self.prompts: list[Prompt] = []
        self.samples: list[Sample] = []
        self.video_samples: list[Sample] = []
        self.update: Gap

    def _new_prompts(self) -> list[Prompt]:
        return [self.prompter.prompt(prompts.about_image(next(self.pictures))) for _ in range(2)]

    def _sample(self, batch: Sequence[Prompt]) -> list[Sample]:
        """All at once, so that the engine batches them and shares their prefixes."""
        requests = [prompt for prompt in batch for _ in range(_SAMPLES_PER_PROMPT)]
        with ThreadPoolExecutor(len(requests)) as pool:
            return list(pool.map(self.engine.sample, requests, self.seeds))

    def _gap(self, samples: Sequence[Sample]) -> Gap:
        served = [value for sample in samples for value in sample.log_probs]
        return Gap.between(served, self.policy.score(samples))

    def _judge(self, samples: Sequence[Sample], wrong: Sequence[Sample], what: str) -> Passed:
        gap, control = self._gap(samples), self._gap(wrong)
        metrics = _metrics(gap=gap, control=control)
        if problem := agreement.disagreement(gap, control, what, exact=self.exact):
            raise Failed(problem, metrics)
        return Passed(f"log-probs within {gap.largest:.1e}; {what} gives {control.largest:.2g}", metrics)

    def roll_out(self) -> Passed:
        self.prompts = self._new_prompts()
        self.samples = self._sample(self.prompts)
        return Passed(
            f"{len(self.samples)} rollouts on {len(self.prompts)} images",
            {"start_seconds": round(self.start_seconds, 1), "prompt_tokens": len(self.prompts[0].tokens)},
        )

    def agree(self) -> Passed:
        swapped = [
            dataclasses.replace(sample, prompt=other.prompt)
            for sample, other in zip(self.samples, reversed(self.samples), strict=True)
        ]
        return self._judge(self.samples, swapped, "a wrong image")

    def _second_turn(self) -> Prompt:
        """The first sample's conversation, continued by a tool that returns two new videos."""
        first = self.samples[0]
        answer = self.prompter.processor.tokenizer.decode(first.tokens, skip_special_tokens=True)
        videos = media.videos(next(self.pictures), self.scratch)
        return self.prompter.prompt(prompts.with_tool_reply(first.prompt.messages, answer.strip(), videos))

    def roll_out_videos(self) -> Passed:
        if not self.prompter.is_qwen:
            raise NotRun("the job gives videos to Qwen models only")
        prompt = self._second_turn()
        self.video_samples = self._sample([prompt])
        lengths = " and ".join(map(str, media.VIDEO_FRAMES))
        return Passed(
            f"a second turn, after a tool reply with videos of {lengths} frames",
            {"prompt_tokens": len(prompt.tokens)},
        )

    def agree_on_videos(self) -> Passed:
        other = self._second_turn()
        wrong = [dataclasses.replace(sample, prompt=other) for sample in self.video_samples]
        return self._judge(self.video_samples, wrong, "a wrong video")

    def train(self) -> Passed:
        from . import ppo

        metrics, self.update = ppo.update(self.policy, self.samples)
        return Passed(
            "policy loss {policy_loss_before:.2g} to {policy_loss_after:.2g}, value loss "
            "{value_loss_before:.3g} to {value_loss_after:.3g}, vision gradient "
            "{policy_vision_grad_norm:.2g}".format(**metrics),
            metrics,
        )

    def push(self) -> Passed:
        self.policy.save()
        self.engine.load_weights()
        # The old images go first: new ones could evict what the engine has kept of them.
        seen = self._gap(self._sample(self.prompts))
        fresh = self._gap(self._sample(self._new_prompts()))
        metrics = _metrics(new_image=fresh, seen_image=seen, update=self.update)
        if problem := agreement.staleness(fresh, seen, self.update, exact=self.exact):
            raise Failed(problem, metrics)
        return Passed(
            f"log-probs within {fresh.largest:.1e} on new images and {seen.largest:.1e} on seen ones; "
            f"the update moved them by {self.update.largest:.2g}",
            metrics,
        )
