"""A live server, the trainer's copy of its model, and the samples that pass between them."""

import dataclasses
import itertools
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import agreement, engines, media, prompts
from .agreement import Comparison, Gap
from .context import Context
from .engines import Sample
from .policy import Policy
from .prompts import Prompt
from .steps import Failed, Metrics, NotRun, Passed

_SAMPLES_PER_PROMPT = 2
_DRAWS_PER_SEED = 1000


def _metrics(**gaps: Gap | None) -> Metrics:
    return {f"{name}_{key}": value for name, gap in gaps.items() if gap for key, value in vars(gap).items()}


def _served(samples: Sequence[Sample]) -> list[float]:
    return [value for sample in samples for value in sample.log_probs]


class Session:
    def __init__(self, context: Context, folder: Path, gpus: int, log: str) -> None:
        self.scratch = context.scratch
        self.exact = context.spec.dtype == "float32"
        self.seeds = itertools.count(_DRAWS_PER_SEED * context.spec.seed)
        self.pictures = itertools.count(_DRAWS_PER_SEED * context.spec.seed)
        started = time.monotonic()
        self.engine = engines.start(context, folder, gpus, log)
        self.prompter = prompts.Prompter(context.spec, folder)
        self.engine.server.wait_until_healthy()
        self.start_seconds = time.monotonic() - started
        # Only now: an engine sizes its cache from the GPU memory that it sees in use while it starts.
        self.policy = Policy(context.spec, folder)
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

    def _compare(self, samples: Sequence[Sample]) -> Comparison:
        reference = self.policy.score(samples)
        noise = None if self.exact else Gap.between(self.policy.score_as_served(samples), reference)
        return Comparison(Gap.between(_served(samples), reference), noise)

    def _judge(self, samples: Sequence[Sample], wrong: Sequence[Sample], what: str) -> Passed:
        found = self._compare(samples)
        control = Gap.between(_served(wrong), self.policy.score(wrong))
        metrics = _metrics(gap=found.gap, control=control, noise=found.noise)
        if problem := agreement.disagreement(found, control, what):
            raise Failed(problem, metrics)
        return Passed(f"log-probs {found}; {what} gives {control.largest:.2g}", metrics)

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
        if not self.prompter.takes_videos:
            raise NotRun("this model's family names no reader of videos")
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
        seen = self._compare(self._sample(self.prompts))
        fresh = self._compare(self._sample(self._new_prompts()))
        metrics = _metrics(new_image=fresh.gap, seen_image=seen.gap, update=self.update)
        metrics |= _metrics(new_image_noise=fresh.noise, seen_image_noise=seen.noise)
        if problem := agreement.staleness(fresh, seen, self.update):
            raise Failed(problem, metrics)
        return Passed(
            f"log-probs within {fresh.gap.largest:.1e} on new images and {seen.gap.largest:.1e} on seen "
            f"ones; the update moved them by {self.update.largest:.2g}",
            metrics,
        )
