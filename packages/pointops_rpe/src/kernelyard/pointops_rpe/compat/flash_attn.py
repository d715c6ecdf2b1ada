"""The part of `flash_attn` that Pointcept calls, for CUDA and CPU tensors."""

from torch import Tensor

from .._arguments import sizes_from_ends
from .._patches import Patches, patch_attention
from .._runtime import as_int, as_number, require_rank, require_tensors
from ._unsupported import require_defaults

__all__ = ["flash_attn_varlen_qkvpacked_func"]


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, dropout_p: float = 0.0,
    softmax_scale: float | None = None, causal: bool = False,
    window_size: tuple[int, int] = (-1, -1), softcap: float = 0.0, alibi_slopes: None = None,
    deterministic: bool = False, return_attn_probs: bool = False,
) -> Tensor:  # fmt: skip
    """Attention within each sequence of `qkv` [T, 3, H, d], as [T, H, d].

    `cu_seqlens` holds 0 and then where each sequence ends. `deterministic` changes nothing.
    """
    require_defaults(
        causal=(bool(causal), False),
        window_size=(window_size, (-1, -1)),
        softcap=(softcap, 0.0),
        alibi_slopes=(alibi_slopes, None),
        return_attn_probs=(bool(return_attn_probs), False),
    )
    require_tensors(qkv=qkv, cu_seqlens=cu_seqlens)
    require_rank("qkv", qkv, "T", "3", "H", "d")
    lengths = sizes_from_ends("cu_seqlens", cu_seqlens.cpu(), len(qkv))
    if not len(lengths) or lengths[0]:
        raise ValueError("cu_seqlens: expected to start at 0")
    longest = int(lengths.max())
    if as_int("max_seqlen", max_seqlen) < longest:
        raise ValueError(f"max_seqlen: expected at least the longest, {longest}, got {max_seqlen}")
    patches = Patches.from_order(None, cu_seqlens[1:].to(qkv.device), max(longest, 1))
    scale = None if softmax_scale is None else as_number("softmax_scale", softmax_scale)
    dropout = as_number("dropout_p", dropout_p)
    return patch_attention(qkv, patches, scale=scale, dropout=dropout).to(qkv.dtype)
