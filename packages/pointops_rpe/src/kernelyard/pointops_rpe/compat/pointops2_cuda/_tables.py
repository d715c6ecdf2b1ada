"""The first versions of the two operators with tables. They add to what the buffers hold."""

import torch
from torch import Tensor

from ..._ops import pairs
from ..._runtime import names_wrong_types, require_rank, require_tensors, write_into
from ._buffers import CHECK_INDICES, require_sizes


def _check(M: int, h: int, d: int, table: Tensor, rel_idx: Tensor, **others: Tensor) -> None:
    """Checks that all are tensors, and the sizes that were passed. The operators check the rest."""
    require_tensors(table=table, rel_idx=rel_idx, **others)
    require_rank("table", table, "L", "h", "d", "3")
    require_rank("rel_idx", rel_idx, "M", "3")
    require_sizes(M=(M, rel_idx, 0), h=(h, table, 1), d=(d, table, 2))


@torch.no_grad()
@names_wrong_types
def dot_prod_with_idx_forward_cuda(
    N: int, M: int, h: int, d: int,
    q: Tensor, index: Tensor, table: Tensor, rel_idx: Tensor,
    output: Tensor,
) -> None:  # fmt: skip
    """Adds `dot_prod_with_idx` to `output`."""
    _check(M, h, d, table, rel_idx, q=q, index=index)
    write_into(("output", output, pairs.dot(q, index, table, rel_idx, CHECK_INDICES)), add=True)


@torch.no_grad()
@names_wrong_types
def dot_prod_with_idx_backward_cuda(
    N: int, M: int, h: int, d: int,
    grad_out: Tensor, q: Tensor, index: Tensor, table: Tensor, rel_idx: Tensor,
    grad_q: Tensor, grad_table: Tensor,
) -> None:  # fmt: skip
    """Adds the gradients of `dot_prod_with_idx` to `grad_q` and `grad_table`."""
    _check(M, h, d, table, rel_idx, grad_out=grad_out, q=q, index=index)
    wanted = [True, True]
    of_q, of_table = pairs.dot_backward(grad_out, q, index, table, rel_idx, wanted, CHECK_INDICES)
    write_into(("grad_q", grad_q, of_q), ("grad_table", grad_table, of_table), add=True)


@torch.no_grad()
@names_wrong_types
def attention_step2_with_rel_pos_value_forward_cuda(
    N: int, M: int, h: int, d: int,
    attn: Tensor, v: Tensor, index0: Tensor, index1: Tensor, table: Tensor, rel_idx: Tensor,
    output: Tensor,
) -> None:  # fmt: skip
    """Adds `attention_step2_with_rel_pos_value` to `output`, which has a row for each query."""
    _check(M, h, d, table, rel_idx, attn=attn, v=v, index0=index0, index1=index1, output=output)
    require_rank("output", output, "N", "h", "d")
    result = pairs.value(attn, v, index0, index1, table, rel_idx, len(output), CHECK_INDICES)
    write_into(("output", output, result), add=True)


@torch.no_grad()
@names_wrong_types
def attention_step2_with_rel_pos_value_backward_cuda(
    N: int, M: int, h: int, d: int,
    grad_out: Tensor, index0: Tensor, index1: Tensor, attn: Tensor, v: Tensor,
    table: Tensor, rel_idx: Tensor,
    grad_attn: Tensor, grad_v: Tensor, grad_table: Tensor,
) -> None:  # fmt: skip
    """Adds the gradients of `attention_step2_with_rel_pos_value` to the last three arguments."""
    _check(M, h, d, table, rel_idx, grad_out=grad_out, attn=attn, v=v, index0=index0, index1=index1)
    wanted = [True, True, True]
    of_attn, of_v, of_table = pairs.value_backward(
        grad_out, attn, v, index0, index1, table, rel_idx, wanted, CHECK_INDICES
    )
    write_into(
        ("grad_attn", grad_attn, of_attn),
        ("grad_v", grad_v, of_v),
        ("grad_table", grad_table, of_table),
        add=True,
    )
