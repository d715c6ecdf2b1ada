"""The operators of `dot_prod_with_idx` and `attention_step2_with_rel_pos_value`.

Each has a backward operator, which computes the gradients that are `wanted` and returns an empty
tensor for each of the others. With `check`, a call waits for its kernel and raises IndexError if
that met an index out of range.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch import are_deterministic_algorithms_enabled as is_deterministic

from .. import _C
from .._plugin import guard, operators
from .._runtime import (
    MAX_ROWS,
    as_int32,
    empty_like,
    require_not_capturing,
    require_rank,
)


def _empty_gradient(tensor: Tensor, wanted: bool) -> Tensor:
    return empty_like(tensor) if wanted else tensor.new_empty(0)


# dot_prod_with_idx


def _dot_index_error(
    bits: int, q: Tensor, index: Tensor, table: Tensor, rel_idx: Tensor
) -> IndexError:
    return guard.error(bits, index=(index, len(q)), rel_idx=(rel_idx, len(table)))


def _empty_scores(q: Tensor, index: Tensor, table: Tensor, rel_idx: Tensor, check: bool) -> Tensor:
    require_rank("q", q, "N", "h", "d")
    require_rank("index", index, "M")
    return q.new_empty(index.shape[0], q.shape[1])


def _dot(q: Tensor, index: Tensor, table: Tensor, rel_idx: Tensor, check: bool) -> Tensor:
    scores = _empty_scores(q, index, table, rel_idx, check)
    operands = q, as_int32("index", index), table, as_int32("rel_idx", rel_idx)
    if bits := _C.dot_forward(*operands, scores, check):
        raise _dot_index_error(bits, q, index, table, rel_idx)
    return scores


def _setup_dot(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    q, index, table, rel_idx, _check = inputs
    ctx.save_for_backward(q, index, table, rel_idx)


def _differentiate_dot(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    q, index, table, rel_idx = ctx.saved_tensors
    of_q, _index, of_table, _rel_idx, _check = ctx.needs_input_grad
    check = False  # the forward call has dealt with these indices
    grad_q, grad_table = dot_backward(grad_out, q, index, table, rel_idx, [of_q, of_table], check)
    return grad_q if of_q else None, None, grad_table if of_table else None, None, None


dot = operators.define(
    "dot_prod_with_idx(Tensor q, Tensor index, Tensor table, Tensor rel_idx, bool check) -> Tensor",
    kernel=_dot,
    fake=_empty_scores,
    setup=_setup_dot,
    backward=_differentiate_dot,
)


def _empty_dot_gradients(
    grad_out: Tensor, q: Tensor, index: Tensor, table: Tensor, rel_idx: Tensor,
    wanted: Sequence[bool], check: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    of_q, of_table = wanted
    return _empty_gradient(q, of_q), _empty_gradient(table, of_table)


def _dot_backward(
    grad_out: Tensor, q: Tensor, index: Tensor, table: Tensor, rel_idx: Tensor,
    wanted: Sequence[bool], check: bool,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    of_q, of_table = wanted
    grad_q, grad_table = _empty_gradient(q, of_q), _empty_gradient(table, of_table)
    operands = q, as_int32("index", index), table, as_int32("rel_idx", rel_idx)
    results = grad_q if of_q else None, grad_table if of_table else None
    if bits := _C.dot_backward(grad_out, *operands, *results, is_deterministic(), check):
        raise _dot_index_error(bits, q, index, table, rel_idx)
    return grad_q, grad_table


dot_backward = operators.define(
    "_dot_backward(Tensor grad_out, Tensor q, Tensor index, Tensor table, Tensor rel_idx,"
    " bool[2] wanted, bool check) -> (Tensor, Tensor)",
    kernel=_dot_backward,
    fake=_empty_dot_gradients,
)


# attention_step2_with_rel_pos_value


def _value_index_error(
    bits: int, num_queries: int, v: Tensor, index0: Tensor, index1: Tensor,
    table: Tensor, rel_idx: Tensor,
) -> IndexError:  # fmt: skip
    return guard.error(
        bits, index0=(index0, num_queries), index1=(index1, len(v)), rel_idx=(rel_idx, len(table))
    )


def _count_queries(index0: Tensor) -> int:
    """The default `num_queries`, which is max(index0) + 1. Waits for the GPU."""
    require_not_capturing("num_queries", index0)
    count = int(as_int32("index0", index0).max()) + 1 if index0.numel() else 0
    if count > MAX_ROWS:
        raise IndexError(f"index0 holds a value outside the range [0, {MAX_ROWS})")
    return max(count, 0)


def _empty_output(v: Tensor, num_queries: int | torch.SymInt) -> Tensor:
    require_rank("v", v, "Nk", "h", "d")
    return v.new_empty(num_queries, *v.shape[1:])


def _fake_value(
    attn: Tensor, v: Tensor, index0: Tensor, index1: Tensor, table: Tensor, rel_idx: Tensor,
    num_queries: int | None, check: bool,
) -> Tensor:  # fmt: skip
    if num_queries is None:  # it depends on the values of index0
        return _empty_output(v, torch.library.get_ctx().new_dynamic_size())
    return _empty_output(v, num_queries)


def _value(
    attn: Tensor, v: Tensor, index0: Tensor, index1: Tensor, table: Tensor, rel_idx: Tensor,
    num_queries: int | None, check: bool,
) -> Tensor:  # fmt: skip
    if num_queries is None:
        num_queries = _count_queries(index0)
    output = _empty_output(v, num_queries)
    queries, keys = as_int32("index0", index0), as_int32("index1", index1)
    operands = attn, v, queries, keys, table, as_int32("rel_idx", rel_idx)
    if bits := _C.value_forward(*operands, output, is_deterministic(), check):
        raise _value_index_error(bits, num_queries, v, index0, index1, table, rel_idx)
    return output


def _setup_value(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    attn, v, index0, index1, table, rel_idx, _num_queries, _check = inputs
    ctx.save_for_backward(attn, v, index0, index1, table, rel_idx)


def _differentiate_value(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    attn, v, index0, index1, table, rel_idx = ctx.saved_tensors
    of_attn, of_v, _index0, _index1, of_table, _rel_idx, _num_queries, _check = ctx.needs_input_grad
    check = False  # the forward call has dealt with these indices
    grad_attn, grad_v, grad_table = value_backward(
        grad_out, attn, v, index0, index1, table, rel_idx, [of_attn, of_v, of_table], check
    )
    return (
        grad_attn if of_attn else None,
        grad_v if of_v else None,
        None,  # index0
        None,  # index1
        grad_table if of_table else None,
        None,  # rel_idx
        None,  # num_queries
        None,  # check
    )


value = operators.define(
    "attention_step2_with_rel_pos_value(Tensor attn, Tensor v, Tensor index0, Tensor index1,"
    " Tensor table, Tensor rel_idx, SymInt? num_queries, bool check) -> Tensor",
    kernel=_value,
    fake=_fake_value,
    setup=_setup_value,
    backward=_differentiate_value,
    dynamic_size=True,
)


def _empty_value_gradients(
    grad_out: Tensor, attn: Tensor, v: Tensor, index0: Tensor, index1: Tensor,
    table: Tensor, rel_idx: Tensor, wanted: Sequence[bool], check: bool,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    of_attn, of_v, of_table = wanted
    return (
        _empty_gradient(attn, of_attn),
        _empty_gradient(v, of_v),
        _empty_gradient(table, of_table),
    )


def _value_backward(
    grad_out: Tensor, attn: Tensor, v: Tensor, index0: Tensor, index1: Tensor,
    table: Tensor, rel_idx: Tensor, wanted: Sequence[bool], check: bool,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    of_attn, of_v, of_table = wanted
    grad_attn, grad_v, grad_table = _empty_value_gradients(
        grad_out, attn, v, index0, index1, table, rel_idx, wanted, check
    )
    queries, keys = as_int32("index0", index0), as_int32("index1", index1)
    operands = attn, v, queries, keys, table, as_int32("rel_idx", rel_idx)
    results = (
        grad_attn if of_attn else None,
        grad_v if of_v else None,
        grad_table if of_table else None,
    )
    if bits := _C.value_backward(grad_out, *operands, *results, is_deterministic(), check):
        raise _value_index_error(bits, len(grad_out), v, index0, index1, table, rel_idx)
    return grad_attn, grad_v, grad_table


value_backward = operators.define(
    "_value_backward(Tensor grad_out, Tensor attn, Tensor v, Tensor index0, Tensor index1,"
    " Tensor table, Tensor rel_idx, bool[3] wanted, bool check) -> (Tensor, Tensor, Tensor)",
    kernel=_value_backward,
    fake=_empty_value_gradients,
)
