"""Checks of flash-attn's fallback that need the image's torch. Prints each one's name once it has passed."""

import inspect
from importlib.util import find_spec
from unittest import TestCase, mock

import flash_attn
import flash_attn_2_cuda
import torch
from flash_attn import flash_attn_interface
from job import probe_flash_attn
from job.cpu import flash_attention as kernels
from job.steps import Failed

raises = TestCase().assertRaisesRegex
STARTS = torch.tensor([0, 3, 10], dtype=torch.int32)


def tensor(*shape, device="cpu"):
    return torch.randn(*shape, dtype=torch.bfloat16, device=device, requires_grad=True)


def the_probe_passes():
    assert probe_flash_attn.compare("cpu") < 0.004


def the_probe_refuses_broken_kernels():
    def with_argument(name, argument, change):
        function = getattr(flash_attn_2_cuda, name)

        def broken(*arguments):
            bound = inspect.signature(function).bind(*arguments)
            bound.arguments[argument] = change(bound.arguments[argument])
            return function(*bound.args)

        return mock.patch.object(flash_attn_2_cuda, name, broken)

    def aligned_to_the_first_key(q, k, scale, causal, left, right, scores=kernels._scores):
        later = torch.ones(q.shape[1], k.shape[1], dtype=torch.bool).triu(1) & causal
        return scores(q, k, scale, causal, left, right).masked_fill(later, -torch.inf)

    def heads_in_turn(tokens, heads):
        return tokens.float().repeat(1, heads // tokens.shape[1], 1).transpose(0, 1)

    def moved(starts):
        return starts if starts is None else starts + (starts == 64).int()

    faults = [
        ("output", with_argument("varlen_fwd", "causal", lambda _: False)),
        ("output", with_argument("varlen_fwd", "scale", lambda scale: scale * (72 / 96) ** 0.5)),
        ("window: its output", with_argument("varlen_fwd", "left", lambda _: -1)),
        ("window: its query gradient", with_argument("varlen_bwd", "left", lambda _: -1)),
        ("output", with_argument("varlen_fwd", "v", lambda v: v * torch.nan)),
        ("gradient", with_argument("varlen_bwd", "causal", lambda _: False)),
        ("gradient", with_argument("varlen_bwd", "logsumexp", lambda values: values.flip(-1))),
        ("key gradient", with_argument("varlen_bwd", "dk", lambda given: given.zero_().clone())),
        ("vision tower", with_argument("varlen_fwd", "cu_seqlens_k", moved)),
        ("cached keys", mock.patch.object(kernels, "_scores", aligned_to_the_first_key)),
        ("output", mock.patch.object(kernels, "_heads_first", heads_in_turn)),
    ]
    for expected, fault in faults:
        with fault, raises(Failed, expected):
            probe_flash_attn.compare("cpu")


def what_torch_cannot_do_raises():
    q = tensor(2, 5, 4, 64)
    packed = (*[tensor(10, 4, 64)] * 3, STARTS, STARTS, 7, 7)
    with raises(NotImplementedError, "softcap"):
        flash_attn.flash_attn_func(q, q, q, softcap=30.0)
    with raises(NotImplementedError, "alibi_slopes"):
        flash_attn.flash_attn_varlen_func(*packed, alibi_slopes=torch.ones(4))
    with raises(NotImplementedError, "block_table"):
        flash_attn.flash_attn_varlen_func(*packed, block_table=torch.zeros(2, 1, dtype=torch.int32))
    with raises(NotImplementedError, "flash_attn_with_kvcache"):
        flash_attn.flash_attn_with_kvcache(q, q, q)


def torchs_meta_kernels_give_the_shapes_that_flash_attn_declares():
    def described(results):
        results = results if isinstance(results, tuple) else (results,)
        return [(result.shape, result.dtype) for result in results]

    for kind, batch, layout in (("", (2,), ()), ("varlen_", (), (STARTS.to("meta"),) * 2 + (7, 7))):
        q, k = (tensor(*batch, 10, heads, 72, device="meta").detach() for heads in (4, 2))
        forward, backward = (
            getattr(flash_attn_interface, f"_flash_attn_{kind}{way}") for way in ("forward", "backward")
        )
        arguments = (q, k, k, *layout, 0.1, 0.5, True, -1, -1, 0.0, None, False)
        out, logsumexp, _, state = results = forward._init_fn(*arguments)
        assert described(results) == described(forward._abstract_fn(*arguments))
        gradients = map(torch.empty_like, (q, k, k))
        arguments = (out, q, k, k, out, logsumexp, *gradients, *arguments[3:], state)
        assert described(backward._init_fn(*arguments)) == described(backward._abstract_fn(*arguments))


def a_packed_gradient_is_filled():
    qkv = tensor(10, 3, 2, 32)
    apart = [part.detach().requires_grad_() for part in qkv.unbind(1)]
    flash_attn.flash_attn_varlen_qkvpacked_func(qkv, STARTS, 7).square().sum().backward()
    flash_attn.flash_attn_varlen_func(*apart, STARTS, STARTS, 7, 7).square().sum().backward()
    assert torch.equal(qkv.grad, torch.stack([part.grad for part in apart], dim=1))


def deterministic_reaches_torch_and_is_undone():
    seen = []
    q = tensor(1, 5, 2, 32)
    out = flash_attn.flash_attn_func(q, q, q, deterministic=True)
    with mock.patch.object(
        kernels, "_validate", lambda *_: seen.append(torch.are_deterministic_algorithms_enabled())
    ):
        out.sum().backward()
    assert seen == [True] and not torch.are_deterministic_algorithms_enabled()


def transformers_agrees_with_its_eager_attention():
    import transformers

    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 50}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
    config = transformers.Qwen3Config(**sizes, **heads, initializer_range=0.2)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    tokens = torch.randint(50, (2, 9))
    mask = torch.arange(9) >= torch.tensor([[3], [0]])
    positions = (mask.cumsum(1) - 1).clamp(min=0)

    def run(implementation, **inputs):
        model.config._attn_implementation = implementation
        model.zero_grad()
        logits = model(**inputs, use_cache=False).logits
        logits = logits[mask] if "attention_mask" in inputs else logits[0]
        logits.float().logsumexp(-1).sum().backward()
        return logits.float(), model.model.layers[0].self_attn.v_proj.weight.grad.float()

    padded = {"input_ids": tokens, "attention_mask": mask, "position_ids": positions}
    packed = {"input_ids": tokens[mask][None], "position_ids": positions[mask][None]}
    expected = run("eager", **padded)
    for inputs in (padded, packed):
        with mock.patch.object(kernels, "_validate", wraps=kernels._validate) as kernel:
            for actual, reference in zip(run("flash_attention_2", **inputs), expected, strict=True):
                assert (actual - reference).norm() < 0.05 * reference.norm()
        assert kernel.call_count == 4


def xformers_calls_the_module_as_it_would_the_extension():
    if not find_spec("xformers"):
        return
    from xformers.ops.fmha import flash

    assert flash._C_flashattention is flash_attn_2_cuda
    for batch, starts in (((1,), None), ((), STARTS)):
        q, k, v = (tensor(*batch, 10, 2, 80) for _ in range(3))
        if starts is None:
            expected = flash_attn.flash_attn_func(q, k, v, softmax_scale=0.2)
        else:
            expected = flash_attn.flash_attn_varlen_func(q, k, v, starts, starts, 7, 7, softmax_scale=0.2)
        expected.backward(torch.ones_like(q))
        settings = (7, 7, 0.0, 0.2, False, -1, -1)
        with torch.no_grad():
            out, logsumexp, _ = flash._flash_fwd._init_fn(
                q, k, v, starts, starts, None, *settings, False, None
            )
            gradients = flash._flash_bwd._init_fn(
                False, torch.ones_like(q), q, k, v, out, logsumexp, starts, starts, *settings, None
            )
        assert all(map(torch.equal, (out, *gradients), (expected, q.grad, k.grad, v.grad)))


def the_cpu_kernels_also_serve_a_compiled_extension():
    for name in ("forward", "backward", "varlen_forward", "varlen_backward"):
        operator = getattr(flash_attn_interface, f"_flash_attn_{name}")
        operator.register_kernel("cpu", kernels._for_compiled_extension(operator))
    with mock.patch.object(flash_attn_interface, "flash_attn_gpu", None):
        assert probe_flash_attn.compare("cpu") < 0.004


torch.manual_seed(0)
for check in (
    the_probe_passes,
    the_probe_refuses_broken_kernels,
    what_torch_cannot_do_raises,
    torchs_meta_kernels_give_the_shapes_that_flash_attn_declares,
    a_packed_gradient_is_filled,
    deterministic_reaches_torch_and_is_undone,
    transformers_agrees_with_its_eager_attention,
    xformers_calls_the_module_as_it_would_the_extension,
    the_cpu_kernels_also_serve_a_compiled_extension,
):
    check()
    print(check.__name__, flush=True)
