"""The steps of attention without tables, and the later versions of those with them."""

import torch
from torch import Tensor

from ..._runtime import write_into
from .. import pointops
from ..pointops._attention import weighted_sums
from ._buffers import require_sizes, write_gradients


@torch.no_grad()
def attention_step1_forward_cuda(
    N: int, M: int, h: int, C: int, q: Tensor, k: Tensor, index0: Tensor, index1: Tensor,
    attn: Tensor,
) -> None:  # fmt: skip
    require_sizes(M=(M, index1, 0), h=(h, q, 1))
    write_into(("attn", attn, pointops.attention_step1(q, k, index0, index1)), add=True)


def attention_step1_backward_cuda(
    N: int, M: int, h: int, C: int, grad_out: Tensor, index0: Tensor, index1: Tensor,
    q: Tensor, k: Tensor, grad_q: Tensor, grad_k: Tensor,
) -> None:  # fmt: skip
    require_sizes(M=(M, index1, 0), h=(h, q, 1))
    write_gradients(
        lambda q, k: pointops.attention_step1(q, k, index0, index1),
        grad_out, ("grad_q", grad_q, q), ("grad_k", grad_k, k),
    )  # fmt: skip


@torch.no_grad()
def attention_step1_forward_cuda_v2(
    N: int, M: int, h: int, C: int, n_max: object, q: Tensor, k: Tensor,
    offsets: Tensor, index1: Tensor, attn: Tensor,
) -> None:  # fmt: skip
    require_sizes(M=(M, index1, 0), h=(h, q, 1))
    write_into(("attn", attn, pointops.attention_step1_v2(q, k, index1, offsets, n_max)))


def attention_step1_backward_cuda_v2(
    N: int, M: int, h: int, C: int, n_max: object, grad_out: Tensor,
    offsets: Tensor, index1: Tensor, q: Tensor, k: Tensor, grad_q: Tensor, grad_k: Tensor,
) -> None:  # fmt: skip
    require_sizes(M=(M, index1, 0), h=(h, q, 1))
    write_gradients(
        lambda q, k: pointops.attention_step1_v2(q, k, index1, offsets, n_max),
        grad_out, ("grad_q", grad_q, q), ("grad_k", grad_k, k), overwrite="grad_q",
    )  # fmt: skip


@torch.no_grad()
def attention_step2_forward_cuda(
    N: int, M: int, h: int, C: int, attn: Tensor, v: Tensor, index0: Tensor, index1: Tensor,
    output: Tensor,
) -> None:  # fmt: skip
    require_sizes(M=(M, index1, 0), h=(h, output, 1))
    write_into(("output", output, weighted_sums(attn, v, index0, index1, len(output))), add=True)


def attention_step2_backward_cuda(
    N: int, M: int, h: int, C: int, grad_out: Tensor, index0: Tensor, index1: Tensor,
    attn: Tensor, v: Tensor, grad_attn: Tensor, grad_v: Tensor,
) -> None:  # fmt: skip
    require_sizes(M=(M, index1, 0), h=(h, grad_out, 1))
    write_gradients(
        lambda attn, v: weighted_sums(attn, v, index0, index1, len(grad_out)),
        grad_out, ("grad_attn", grad_attn, attn), ("grad_v", grad_v, v),
    )  # fmt: skip


attention_step2_forward_cuda_v2 = attention_step2_forward_cuda
attention_step2_backward_cuda_v2 = attention_step2_backward_cuda


@torch.no_grad()
def dot_prod_with_idx_forward_cuda_v2(
    N: int, M: int, h: int, d: int, n_max: object, T: int,
    q: Tensor, index_q: Tensor, k: Tensor, index_k: Tensor, table_q: Tensor, table_k: Tensor,
    rel_idx: Tensor, rel_idx_offsets: Tensor, sort_indices: Tensor, output: Tensor,
) -> None:  # fmt: skip
    require_sizes(M=(M, index_k, 0), h=(h, q, 1), d=(d, q, 2))
    scores = pointops.dot_prod_with_idx_v2(q, index_q, k, index_k, table_q, table_k, rel_idx)
    write_into(("output", output, scores))


def dot_prod_with_idx_backward_cuda_v2(
    N: int, M: int, h: int, d: int, n_max: object, T: int, grad_out: Tensor,
    q: Tensor, index_q: Tensor, k: Tensor, index_k: Tensor, table_q: Tensor, table_k: Tensor,
    rel_idx: Tensor, rel_idx_offsets: Tensor, sort_indices: Tensor,
    grad_q: Tensor, grad_k: Tensor, grad_table_q: Tensor, grad_table_k: Tensor,
) -> None:  # fmt: skip
    require_sizes(M=(M, index_k, 0), h=(h, q, 1), d=(d, q, 2))
    write_gradients(
        lambda q, k, a, b: pointops.dot_prod_with_idx_v2(q, index_q, k, index_k, a, b, rel_idx),
        grad_out, ("grad_q", grad_q, q), ("grad_k", grad_k, k),
        ("grad_table_q", grad_table_q, table_q), ("grad_table_k", grad_table_k, table_k),
    )  # fmt: skip


@torch.no_grad()
def dot_prod_with_idx_forward_cuda_v3(
    N: int, M: int, h: int, d: int, n_max: object, q: Tensor, offsets: Tensor,
    k: Tensor, index_k: Tensor, table_q: Tensor, table_k: Tensor, rel_idx: Tensor, output: Tensor,
) -> None:  # fmt: skip
    require_sizes(M=(M, index_k, 0), h=(h, q, 1), d=(d, q, 2))
    scores = pointops.dot_prod_with_idx_v3(q, offsets, n_max, k, index_k, table_q, table_k, rel_idx)
    write_into(("output", output, scores))


def dot_prod_with_idx_backward_cuda_v3(
    N: int, M: int, h: int, d: int, n_max: object, grad_out: Tensor, q: Tensor, offsets: Tensor,
    k: Tensor, index_k: Tensor, table_q: Tensor, table_k: Tensor, rel_idx: Tensor,
    grad_q: Tensor, grad_k: Tensor, grad_table_q: Tensor, grad_table_k: Tensor,
) -> None:  # fmt: skip
    require_sizes(M=(M, index_k, 0), h=(h, q, 1), d=(d, q, 2))
    write_gradients(
        lambda q, k, a, b: pointops.dot_prod_with_idx_v3(q, offsets, 0, k, index_k, a, b, rel_idx),
        grad_out, ("grad_q", grad_q, q), ("grad_k", grad_k, k),
        ("grad_table_q", grad_table_q, table_q), ("grad_table_k", grad_table_k, table_k),
        overwrite="grad_q",
    )  # fmt: skip


@torch.no_grad()
def attention_step2_with_rel_pos_value_forward_cuda_v2(
    N: int, M: int, h: int, d: int, n_max: object, attn: Tensor, v: Tensor,
    offsets: Tensor, index1: Tensor, table: Tensor, rel_idx: Tensor, output: Tensor,
) -> None:  # fmt: skip
    require_sizes(M=(M, index1, 0), h=(h, v, 1), d=(d, v, 2))
    operands = attn, v, offsets, n_max, index1, table, rel_idx
    write_into(("output", output, pointops.attention_step2_with_rel_pos_value_v2(*operands)))


def attention_step2_with_rel_pos_value_backward_cuda_v2(
    N: int, M: int, h: int, d: int, n_max: object, grad_out: Tensor,
    offsets: Tensor, index1: Tensor, attn: Tensor, v: Tensor, table: Tensor, rel_idx: Tensor,
    grad_attn: Tensor, grad_v: Tensor, grad_table: Tensor,
) -> None:  # fmt: skip
    require_sizes(M=(M, index1, 0), h=(h, v, 1), d=(d, v, 2))
    step = pointops.attention_step2_with_rel_pos_value_v2
    write_gradients(
        lambda attn, v, table: step(attn, v, offsets, n_max, index1, table, rel_idx),
        grad_out, ("grad_attn", grad_attn, attn), ("grad_v", grad_v, v),
        ("grad_table", grad_table, table), overwrite="grad_attn",
    )  # fmt: skip
