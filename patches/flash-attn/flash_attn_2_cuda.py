"""Replaces flash-attn's compiled extension with the FlashAttention 2 kernels that are inside torch.

Installed by rlbake. flash-attn's own Python files call these functions, and so does xformers. Both pass
every argument by position, and both pad the head size to a multiple of 8 first.

torch builds the same kernel sources as flash-attn does, so the conventions are the same: tensors are
(batch, tokens, heads, size), or (tokens, heads, size) when packed; keys may have fewer heads than queries;
-1 is a window with no limit; and a causal mask lines up the last query with the last key.
"""

import contextlib

import torch


def _unsupported(feature):
    return NotImplementedError(
        f"This flash-attn runs on torch's own kernels, which do not support {feature}. "
        "Build the image with `rlbake build VARIANT --strict` to get the prebuilt flash-attn, "
        "or with `--from-source flash-attn` to compile it."
    )


def _refuse(alibi_slopes, softcap, generator, zero_tensors=False):
    # torch's forward operator has an argument for ALiBi, but its backward operator has none.
    if alibi_slopes is not None:
        raise _unsupported("alibi_slopes")
    if softcap:
        raise _unsupported("softcap")
    if generator is not None:
        raise _unsupported("a random generator other than the default one")
    if zero_tensors:
        raise _unsupported("zero_tensors")


def _into(given, result):
    return result if given is None else given.copy_(result)


@contextlib.contextmanager
def _deterministic(wanted):
    """torch's backward operator has no argument for this. It reads a global setting."""
    enabled = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    if not wanted or (enabled and not warn_only):
        yield
        return
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(enabled, warn_only=warn_only)


def fwd(
    q, k, v, out, alibi_slopes, dropout_p, scale, causal, left, right, softcap, return_softmax, generator
):
    return varlen_fwd(
        *(q, k, v, out, None, None, None, None, None, alibi_slopes, q.shape[1], k.shape[1]),
        *(dropout_p, scale, False, causal, left, right, softcap, return_softmax, generator),
    )


def varlen_fwd(
    q,
    k,
    v,
    out,
    cu_seqlens_q,
    cu_seqlens_k,
    seqused_k,
    leftpad_k,
    block_table,
    alibi_slopes,
    max_seqlen_q,
    max_seqlen_k,
    dropout_p,
    scale,
    zero_tensors,
    causal,
    left,
    right,
    softcap,
    return_softmax,
    generator,
):
    _refuse(alibi_slopes, softcap, generator, zero_tensors)
    if block_table is not None:
        raise _unsupported("a paged cache (block_table)")
    if leftpad_k is not None:
        raise _unsupported("leftpad_k")
    result, logsumexp, rng_state, _, softmax = torch.ops.aten._flash_attention_forward(
        *(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, dropout_p, causal, return_softmax),
        scale=scale,
        window_size_left=left,
        window_size_right=right,
        seqused_k=seqused_k,
    )
    # flash-attn keeps the dropout's seed and offset as int64, and torch as uint64.
    return _into(out, result), logsumexp, softmax, rng_state.view(torch.int64)


def bwd(
    dout,
    q,
    k,
    v,
    out,
    logsumexp,
    dq,
    dk,
    dv,
    alibi_slopes,
    dropout_p,
    scale,
    causal,
    left,
    right,
    softcap,
    deterministic,
    generator,
    rng_state,
):
    return varlen_bwd(
        *(dout, q, k, v, out, logsumexp, dq, dk, dv, None, None, alibi_slopes, q.shape[1], k.shape[1]),
        *(dropout_p, scale, False, causal, left, right, softcap, deterministic, generator, rng_state),
    )


def varlen_bwd(
    dout,
    q,
    k,
    v,
    out,
    logsumexp,
    dq,
    dk,
    dv,
    cu_seqlens_q,
    cu_seqlens_k,
    alibi_slopes,
    max_seqlen_q,
    max_seqlen_k,
    dropout_p,
    scale,
    zero_tensors,
    causal,
    left,
    right,
    softcap,
    deterministic,
    generator,
    rng_state,
):
    _refuse(alibi_slopes, softcap, generator, zero_tensors)
    if rng_state is None:
        if dropout_p:
            raise _unsupported("a backward pass with dropout but without the forward pass's rng_state")
        rng_state = torch.zeros(2, dtype=torch.int64, device=q.device)
    state = rng_state.view(torch.uint64)
    with _deterministic(deterministic):
        gradients = torch.ops.aten._flash_attention_backward(
            *(dout, q, k, v, out, logsumexp, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k),
            dropout_p,
            causal,
            state,
            state,  # torch names this argument `unused`.
            scale=scale,
            window_size_left=left,
            window_size_right=right,
        )
    # Callers read the tensors that they passed, which may be views of one packed gradient.
    dq, dk, dv = map(_into, (dq, dk, dv), gradients)

    # The fourth result is the kernel's scratch space, which torch does not return. torch.compile checks
    # its shape, and NaN keeps anyone from relying on its values.
    if cu_seqlens_q is None:
        shape = (q.shape[0], q.shape[2], (q.shape[1] + 127) // 128 * 128)
    else:
        shape = (q.shape[1], q.shape[0] + 128 * (len(cu_seqlens_q) - 1))
    return dq, dk, dv, torch.full(shape, torch.nan, dtype=torch.float32, device=q.device)


def fwd_kvcache(*arguments):
    raise _unsupported("flash_attn_with_kvcache")
