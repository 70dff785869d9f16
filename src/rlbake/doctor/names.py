"""Package names as people, conda and `import` spell them, and versions as people type them."""

import functools
import re

from packaging.version import InvalidVersion, Version

# The packages whose versions decide whether a run starts, the most telling first.
CORE = ("verl", "rllm", "vllm", "sglang", "transformers", "torch", "flash-attn", "trl", "ray")

# Names that are taken for a package in free text. A listing or a `==` may name any package.
FAMILIAR = frozenset(CORE).union(
    """accelerate aiohttp apex av bitsandbytes click compressed-tensors cupy datasets decord deepspeed
    diffusers einops fastapi flashinfer-python grpcio huggingface-hub hydra-core kernels liger-kernel mbridge
    megatron-core msgspec numba numpy omegaconf openai opencv-python opencv-python-headless openrlhf
    opentelemetry-proto outlines pandas peft pillow pip prometheus-fastapi-instrumentator protobuf pyarrow
    pydantic qwen-vl-utils safetensors scipy setuptools sgl-kernel sglang-kernel starlette tensordict timm
    tokenizers torch-memory-saver torchao torchaudio torchcodec torchdata torchvision transformer-engine
    triton unsloth uvicorn uvloop wandb xformers xgrammar""".split()  # noqa: SIM905
)

# Display names and conda's names. Each is wrong, or something else, on the Python index.
_SPOKEN = {
    "pytorch": "torch",
    "flash-attention": "flash-attn",
    "flashattention": "flash-attn",
    "flashattn": "flash-attn",
    "transformer": "transformers",
    "hf-hub": "huggingface-hub",
    "torchtriton": "triton",
    "matplotlib-base": "matplotlib",
    "msgpack-python": "msgpack",
    "ray-core": "ray",
    "ray-default": "ray",
}

_IMPORTED_AS = {
    "pil": "pillow",
    "zmq": "pyzmq",
    "multipart": "python-multipart",
    "flashinfer": "flashinfer-python",
    "yaml": "pyyaml",
    "cv2": "opencv-python",
    "hydra": "hydra-core",
    "pkg-resources": "setuptools",
    "flash-attn-2-cuda": "flash-attn",
    "sklearn": "scikit-learn",
    "megatron": "megatron-core",
}

# One project under two names on the index. A listing keeps the name that it printed.
RENAMED = {"sgl-kernel": "sglang-kernel", "flashinfer": "flashinfer-python"}

NAME = r"[a-z0-9](?:[a-z0-9._-]{0,78}[a-z0-9])?"
VERSION = (
    r"\d{1,9}(?:\.\d{1,14}){0,5}"
    r"(?:[._-]?(?:alpha|beta|rc|pre|a|b)(?:\.?\d{1,9})?(?![a-z]))?"
    r"(?:[._-]?post\d{0,14})?(?:[._-]?dev\d{0,14})?"
    r"(?:\+[a-z0-9]{1,60}(?:[._-][a-z0-9]{1,60}){0,9})?"
)


@functools.lru_cache(maxsize=4096)
def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def spoken(name: str) -> str:
    """The package that a person, a report's label or conda means by `name`."""
    name = canonical(name)
    return _SPOKEN.get(name, name)


def imported(module: str) -> str:
    """The package that usually provides a module."""
    if module.lower().startswith("google.protobuf"):
        return "protobuf"
    name = canonical(module.partition(".")[0])
    return _IMPORTED_AS.get(name, name)


def clean_version(text: str) -> str | None:
    """`text` as written, in lower case, if it is a version."""
    text = text.strip().lower().removeprefix("v")
    try:
        return text if len(text) <= 120 and Version(text) else None
    except InvalidVersion:
        return None
