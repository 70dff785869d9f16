"""Prints what the image's inference engine would choose on each GPU, by asking its own code."""

import json
import os
import sys
import traceback
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace

import torch

CAPABILITIES = ((8, 0), (8, 9), (9, 0), (10, 0), (12, 0))


def vllm_chooser():
    import vllm.platforms
    from vllm.platforms.cuda import NonNvmlCudaPlatform

    platform = vllm.platforms._current_platform = NonNvmlCudaPlatform()
    torch.cuda.get_device_capability = lambda *_: (8, 0)
    if vllm.__version__.startswith("0.11"):
        from vllm.attention.utils.fa_utils import get_flash_attn_version

        arguments = (None, 128, torch.bfloat16, "auto", 16, True, False, False, False)
    else:
        from vllm.v1.attention.backends.fa_utils import get_flash_attn_version
        from vllm.v1.attention.selector import AttentionSelectorConfig

        arguments = (None, AttentionSelectorConfig(128, torch.bfloat16, "auto", None))
    import vllm.config
    import vllm.v1.attention.backends.flash_attn

    def choose():
        getattr(platform.get_device_capability, "cache_clear", lambda: None)()
        with vllm.config.set_current_vllm_config(vllm.config.VllmConfig()):
            return {
                "text": platform.get_attn_backend_cls(*arguments).split(".")[-2],
                "flash_attn_version": get_flash_attn_version(),
                "vision_64": platform.get_vit_attn_backend(64, torch.bfloat16).name,
                "vision_72": platform.get_vit_attn_backend(72, torch.bfloat16).name,
            }

    return choose


def sglang_chooser():
    import_module("job.cpu.sglang_kernels")
    import_module("sglang.srt.layers.quantization")  # First, since these modules import each other.
    from sglang.srt import server_args
    from sglang.srt.layers.attention import vision
    from sglang.srt.utils import common

    def choose():
        torch.cuda.is_available = lambda: True
        for name in ("is_cuda", "is_blackwell", "is_blackwell_supported", "is_flashinfer_available"):
            getattr(getattr(common, name), "cache_clear", lambda: None)()
        # What verl 0.6.1 passes on every GPU.
        settings = server_args.ServerArgs(
            model_path="dummy", device="cuda", attention_backend="fa3", mm_attention_backend="fa3"
        )
        model = SimpleNamespace(hf_config=SimpleNamespace(architectures=["Qwen3VLForConditionalGeneration"]))
        settings.get_model_config, settings.use_mla_backend = lambda: model, lambda: False
        settings._handle_attention_backend_compatibility()
        vision.get_global_server_args = lambda: settings
        try:
            tower = vision.VisionAttention._determine_attention_backend(None, "fa3")
        except ValueError as error:
            tower = str(error)
        return {"text": settings.attention_backend, "vision": tower}

    return choose


choose = vllm_chooser() if find_spec("vllm") else sglang_chooser()
choices = {}
for capability in CAPABILITIES:
    # The engines remember the GPU in many places, so each gets a copy of the process.
    reader, writer = os.pipe()
    if os.fork() == 0:
        torch.cuda.get_device_capability = lambda *_, answer=capability: answer
        try:
            os.write(writer, json.dumps(choose()).encode())
        except Exception:
            traceback.print_exc()
        os._exit(0)
    os.close(writer)
    os.wait()
    choices["{}.{}".format(*capability)] = json.loads(os.read(reader, 10000) or sys.exit(1))
print(json.dumps(choices))
