"""Speaks each engine's HTTP API: sample with log-probs, and load new weights."""

import base64
import math
import os
import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import environment, media, recipes
from .context import Context
from .prompts import Prompt
from .server import Server, free_port
from .steps import Failed

RESPONSE_TOKENS = 16


@dataclass(frozen=True)
class Sample:
    prompt: Prompt
    tokens: list[int]
    log_probs: list[float]


def _data_urls(prompt: Prompt) -> tuple[list[str], list[str]]:
    def url(kind: str, data: bytes) -> str:
        return f"data:{kind};base64,{base64.b64encode(data).decode()}"

    images = [url("image/png", media.png(image)) for image in prompt.images]
    return images, [url("video/mp4", path.read_bytes()) for path in prompt.videos]


class Engine(ABC):
    def __init__(self, context: Context, folder: Path, gpus: int, log: str) -> None:
        self.context = context
        self.folder = folder
        recipe, port = context.recipe, free_port()
        arguments = recipes.fill(recipe.serve, model=folder, port=port, dtype=context.spec.dtype, gpus=gpus)
        plugins = list(recipe.engine_plugins)
        if not context.on_gpu and context.spec.dtype == "bfloat16":
            plugins.append("site:bfloat16")
        env = os.environ | recipe.engine_env | environment.plugged_in(plugins, context.scratch)
        self.server = Server([sys.executable, *arguments], port, env, context.logs / log)

    @abstractmethod
    def _generate(self, prompt: Prompt, seed: int) -> Sample: ...

    @abstractmethod
    def load_weights(self) -> None:
        """Read the weights in the model's folder again, with the resets that a trainer makes."""

    def _check_length(self, prompt: Prompt, length: int) -> None:
        if length != len(prompt.tokens):
            raise Failed(
                f"the server's prompt has {length} tokens and the trainer's has {len(prompt.tokens)}"
            )

    def sample(self, prompt: Prompt, seed: int) -> Sample:
        sample = self._generate(prompt, seed)
        if not len(sample.tokens) == len(sample.log_probs) == RESPONSE_TOKENS:
            counts = f"{len(sample.tokens)} tokens and {len(sample.log_probs)} log-probs"
            raise Failed(f"the server returned {counts}, when asked for {RESPONSE_TOKENS}")
        if not all(value is not None and math.isfinite(value) for value in sample.log_probs):
            raise Failed("the server returned a log-prob that is not finite")
        return sample


class Vllm(Engine):
    def _generate(self, prompt: Prompt, seed: int) -> Sample:
        urls = dict(zip(("image", "video"), map(iter, _data_urls(prompt)), strict=True))

        def inline(part: dict[str, Any]) -> dict[str, Any]:
            kind = part["type"]
            return {"type": f"{kind}_url", f"{kind}_url": {"url": next(urls[kind])}} if kind in urls else part

        answer = self.server.post(
            "/v1/chat/completions",
            messages=[turn | {"content": list(map(inline, turn["content"]))} for turn in prompt.messages],
            max_tokens=RESPONSE_TOKENS,
            temperature=1,
            seed=seed,
            ignore_eos=True,
            logprobs=True,
            return_token_ids=True,
        )
        self._check_length(prompt, len(answer["prompt_token_ids"]))
        if answer["prompt_token_ids"] != prompt.tokens:
            raise Failed("the server and the trainer turn one prompt into different tokens")
        choice = answer["choices"][0]
        return Sample(prompt, choice["token_ids"], [row["logprob"] for row in choice["logprobs"]["content"]])

    def load_weights(self) -> None:
        self.server.post("/collective_rpc", method="reload_weights")
        for path in self.context.recipe.resets:
            self.server.post(path)


class Sglang(Engine):
    def _generate(self, prompt: Prompt, seed: int) -> Sample:
        # SGLang takes its seed at start-up, not with each request.
        images, videos = _data_urls(prompt)
        answer = self.server.post(
            "/generate",
            text=prompt.text,
            image_data=images,
            video_data=videos or None,
            return_logprob=True,
            sampling_params={"max_new_tokens": RESPONSE_TOKENS, "temperature": 1, "ignore_eos": True},
        )["meta_info"]
        self._check_length(prompt, answer["prompt_tokens"])
        rows = answer["output_token_logprobs"]
        return Sample(prompt, [row[1] for row in rows], [row[0] for row in rows])

    def load_weights(self) -> None:
        # It flushes its caches itself, and answers 400 if it could not load.
        self.server.post("/update_weights_from_disk", model_path=str(self.folder))


def start(context: Context, folder: Path, gpus: int, log: str) -> Engine:
    return (Vllm if context.engine == "vllm" else Sglang)(context, folder, gpus, log)
