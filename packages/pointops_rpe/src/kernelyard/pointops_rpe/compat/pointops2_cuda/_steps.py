"""The steps of attention without tables, and the later versions of those with them.

Inputs of half precision are computed in float32, and each gradient has the dtype of its input.
"""

import torch
from torch import Tensor

from ..._ops import pairs
from ..._runtime import as_float, names_wrong_types, require_shape, require_tensors, write_into
from .. import pointops
from ..pointops._attention import (
    checked_queries_and_keys,
    product_gradients,
    queries_from_offsets,
    require_keys_like,
    weighted_sums,
    zero_table,
)
from ._buffers import CHECK_INDICES, require_sizes, write_gradients


def _in_dtype_of(operand: Tensor, grad_out: Tensor) -> Tensor:
    """Converts an incoming gradient to the dtype that is computed in, as autograd would."""
    require_tensors(grad_out=grad_out)
    return grad_out.to(operand.dtype) if grad_out.is_floating_point() else grad_out


def _step1_gradients(
    grad_out: Tensor, q: Tensor, k: Tensor, index0: Tensor, index1: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of `attention_step1` for `q` and `k`."""
    wide_q, wide_k, index0, index1 = checked_queries_and_keys(q, k, index0, index1)
    require_shape("grad_out", grad_out, index1.numel(), q.shape[1])
    of_q, of_k = product_gradients(_in_dtype_of(wide_q, grad_out), wide_q, wide_k, index0, index1)
    return of_q.to(q.dtype), of_k.to(k.dtype)


def _dot_gradients(
    grad_out: Tensor, q: Tensor, index: Tensor, table: Tensor, rel_idx: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of `dot_prod_with_idx` for `q` and `table`."""
    require_tensors(index=index, rel_idx=rel_idx)
    wide_q, wide_table = as_float("q", q), as_float("table", table)
    grad_out, wanted = _in_dtype_of(wide_q, grad_out), [True, True]
    of_q, of_table = pairs.dot_backward(
        grad_out, wide_q, index, wide_table, rel_idx, wanted, CHECK_INDICES
    )
    return of_q.to(q.dtype), of_table.to(table.dtype)


def _value_gradients(
    grad_out: Tensor, attn: Tensor, v: Tensor, index0: Tensor, index1: Tensor,
    table: Tensor, rel_idx: Tensor, *, of_table: bool,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """The gradients of `attention_step2_with_rel_pos_value` for `attn`, `v` and `table`.

    The last is empty unless `of_table`.
    """
    require_tensors(index0=index0, index1=index1, rel_idx=rel_idx)
    wide_attn, wide_v = as_float("attn", attn), as_float("v", v)
    wide_table = as_float("table", table)
    grad_out, wanted = _in_dtype_of(wide_v, grad_out), [True, True, of_table]
    grad_attn, grad_v, grad_table = pairs.value_backward(
        grad_out, wide_attn, wide_v, index0, index1, wide_table, rel_idx, wanted, CHECK_INDICES
    )
    return grad_attn.to(attn.dtype), grad_v.to(v.dtype), grad_table.to(table.dtype)


@torch.no_grad()
@names_wrong_types
def attention_step1_forward_cuda(
    N: int, M: int, h: int, C: int, q: Tensor, k: Tensor, index0: Tensor, index1: Tensor,
    attn: Tensor,
) -> None:  # fmt: skip
    require_sizes(M=(M, index1, 0), h=(h, q, 1))
    write_into(("attn", attn, pointops.attention_step1(q, k, index0, index1)), add=True)


@torch.no_grad()
@names_wrong_types
def attention_step1_backward_cuda(
    N: int, M: int, h: int, C: int, grad_out: Tensor, index0: Tensor, index1: Tensor,
    q: Tensor, k: Tensor, grad_q: Tensor, grad_k: Tensor,
) -> None:  # fmt: skip
    require_sizes(M=(M, index1, 0), h=(h, q, 1))
    of_q, of_k = _step1_gradients(grad_out, q, k, index0, index1)
    write_gradients(grad_q=(grad_q, of_q), grad_k=(grad_k, of_k))


@torch.no_grad()
@names_wrong_types
def attention_step1_forward_cuda_v2(
    N: int, M: int, h: int, C: int, n_max: object, q: Tensor, k: Tensor,
    offsets: Tensor, index1: Tensor, attn: Tensor,
) -> None:  # fmt: skip
    require_sizes(M=(M, index1, 0), h=(h, q, 1))
    write_into(("attn", attn, pointops.attention_step1_v2(q, k, index1, offsets, n_max)))


@torch.no_grad()
@names_wrong_types
def attention_step1_backward_cuda_v2(
    N: int, M: int, h: int, C: int, n_max: object, grad_out: Tensor,
    offsets: Tensor, index1: Tensor, q: Tensor, k: Tensor, grad_q: Tensor, grad_k: Tensor,
) -> None:  # fmt: skip
    require_sizes(M=(M, index1, 0), h=(h, q, 1))
    index0 = queries_from_offsets("index0_offsets", offsets, index1, len(q))
    of_q, of_k = _step1_gradients(grad_out, q, k, index0, index1)
    write_gradients(grad_q=(grad_q, of_q), grad_k=(grad_k, of_k), overwrite="grad_q")


@torch.no_grad()
@names_wrong_types
def attention_step2_forward_cuda(
    N: int, M: int, h: int, C: int, attn: Tensor, v: Tensor, index0: Tensor, index1: Tensor,
    output: Tensor,
) -> None:  # fmt: skip
    require_sizes(M=(M, index1, 0), h=(h, output, 1))
    write_into(("output", output, weighted_sums(attn, v, index0, index1, len(output))), add=True)


@torch.no_grad()
@names_wrong_types
def attention_step2_backward_cuda(
    N: int, M: int, h: int, C: int, grad_out: Tensor, index0: Tensor, index1: Tensor,
    attn: Tensor, v: Tensor, grad_attn: Tensor, grad_v: Tensor,
) -> None:  # fmt: skip
    require_sizes(M=(M, index1, 0), h=(h, grad_out, 1))
    require_tensors(v=v)
    table, rel_idx = zero_table(v, index1)
    of_attn, of_v, _ = _value_gradients(
        grad_out, attn, v, index0, index1, table, rel_idx, of_table=False
    )
    write_gradients(grad_attn=(grad_attn, of_attn), grad_v=(grad_v, of_v))


attention_step2_forward_cuda_v2 = attention_step2_forward_cuda
attention_step2_backward_cuda_v2 = attention_step2_backward_cuda


@torch.no_grad()
@names_wrong_types
def dot_prod_with_idx_forward_cuda_v2(
    N: int, M: int, h: int, d: int, n_max: object, T: int,
    q: Tensor, index_q: Tensor, k: Tensor, index_k: Tensor, table_q: Tensor, table_k: Tensor,
    rel_idx: Tensor, rel_idx_offsets: Tensor, sort_indices: Tensor, output: Tensor,
) -> None:  # fmt: skip
    require_sizes(M=(M, index_k, 0), h=(h, q, 1), d=(d, q, 2))
    scores = pointops.dot_prod_with_idx_v2(q, index_q, k, index_k, table_q, table_k, rel_idx)
    write_into(("output", output, scores))


@torch.no_grad()
@names_wrong_types
def dot_prod_with_idx_backward_cuda_v2(
    N: int, M: int, h: int, d: int, n_max: object, T: int, grad_out: Tensor,
    q: Tensor, index_q: Tensor, k: Tensor, index_k: Tensor, table_q: Tensor, table_k: Tensor,
    rel_idx: Tensor, rel_idx_offsets: Tensor, sort_indices: Tensor,
    grad_q: Tensor, grad_k: Tensor, grad_table_q: Tensor, grad_table_k: Tensor,
) -> None:  # fmt: skip
    require_sizes(M=(M, index_k, 0), h=(h, q, 1), d=(d, q, 2))
    of_q, of_table_q = _dot_gradients(grad_out, q, index_q, table_q, rel_idx)
    require_keys_like(k, q)
    of_k, of_table_k = _dot_gradients(grad_out, k, index_k, table_k, rel_idx)
    write_gradients(
        grad_q=(grad_q, of_q),
        grad_k=(grad_k, of_k),
        grad_table_q=(grad_table_q, of_table_q),
        grad_table_k=(grad_table_k, of_table_k),
    )


@torch.no_grad()
@names_wrong_types
def dot_prod_with_idx_forward_cuda_v3(
    N: int, M: int, h: int, d: int, n_max: object, q: Tensor, offsets: Tensor,
    k: Tensor, index_k: Tensor, table_q: Tensor, table_k: Tensor, rel_idx: Tensor, output: Tensor,
) -> None:  # fmt: skip
    require_sizes(M=(M, index_k, 0), h=(h, q, 1), d=(d, q, 2))
    scores = pointops.dot_prod_with_idx_v3(q, offsets, n_max, k, index_k, table_q, table_k, rel_idx)
    write_into(("output", output, scores))


@torch.no_grad()
@names_wrong_types
def dot_prod_with_idx_backward_cuda_v3(
    N: int, M: int, h: int, d: int, n_max: object, grad_out: Tensor, q: Tensor, offsets: Tensor,
    k: Tensor, index_k: Tensor, table_q: Tensor, table_k: Tensor, rel_idx: Tensor,
    grad_q: Tensor, grad_k: Tensor, grad_table_q: Tensor, grad_table_k: Tensor,
) -> None:  # fmt: skip
    require_sizes(M=(M, index_k, 0), h=(h, q, 1), d=(d, q, 2))
    index_q = queries_from_offsets("index_q_offsets", offsets, index_k, len(q))
    of_q, of_table_q = _dot_gradients(grad_out, q, index_q, table_q, rel_idx)
    require_keys_like(k, q)
    of_k, of_table_k = _dot_gradients(grad_out, k, index_k, table_k, rel_idx)
    write_gradients(
        grad_q=(grad_q, of_q),
        grad_k=(grad_k, of_k),
        grad_table_q=(grad_table_q, of_table_q),
        grad_table_k=(grad_table_k, of_table_k),
        overwrite="grad_q",
    )


@torch.no_grad()
@names_wrong_types
def attention_step2_with_rel_pos_value_forward_cuda_v2(
    N: int, M: int, h: int, d: int, n_max: object, attn: Tensor, v: Tensor,
    offsets: Tensor, index1: Tensor, table: Tensor, rel_idx: Tensor, output: Tensor,
) -> None:  # fmt: skip
    require_sizes(M=(M, index1, 0), h=(h, v, 1), d=(d, v, 2))
    sums = pointops.attention_step2_with_rel_pos_value_v2(
        attn, v, offsets, n_max, index1, table, rel_idx
    )
    write_into(("output", output, sums))


@torch.no_grad()
@names_wrong_types
def attention_step2_with_rel_pos_value_backward_cuda_v2(
    N: int, M: int, h: int, d: int, n_max: object, grad_out: Tensor,
    offsets: Tensor, index1: Tensor, attn: Tensor, v: Tensor, table: Tensor, rel_idx: Tensor,
    grad_attn: Tensor, grad_v: Tensor, grad_table: Tensor,
) -> None:  # fmt: skip
    require_sizes(M=(M, index1, 0), h=(h, v, 1), d=(d, v, 2))
    index0 = queries_from_offsets("index0_offsets", offsets, index1)
    require_shape("grad_out", grad_out, len(offsets) - 1, *v.shape[1:])
    of_attn, of_v, of_table = _value_gradients(
        grad_out, attn, v, index0, index1, table, rel_idx, of_table=True
    )
    write_gradients(
        grad_attn=(grad_attn, of_attn),
        grad_v=(grad_v, of_v),
        grad_table=(grad_table, of_table),
        overwrite="grad_attn",
    )
