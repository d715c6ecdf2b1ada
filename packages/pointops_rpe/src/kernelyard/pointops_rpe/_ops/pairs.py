"""The two single operators."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _C
from .._plugin import guard, native, operators
from .._runtime import (
    MAX_ROWS,
    Kernel,
    alert_nondeterministic,
    as_int32,
    empty_like,
    require_not_capturing,
    require_rank,
)


def _run_dot(kernel: Kernel, check: bool, inputs: Sequence[Tensor], *results: Any) -> None:
    *grad_out, q, index, table, rel_idx = inputs
    operands = (q, as_int32("index", index), table, as_int32("rel_idx", rel_idx))
    if bits := native.run(kernel, q, *grad_out, *operands, *results, check=check):
        raise guard.error(bits, index=(index, len(q)), rel_idx=(rel_idx, len(table)))


def _run_value(kernel: Kernel, check: bool, inputs: Sequence[Tensor], *results: Any) -> None:
    *grad_out, attn, v, index0, index1, table, rel_idx = inputs
    indices = (as_int32("index0", index0), as_int32("index1", index1))
    operands = (attn, v, *indices, table, as_int32("rel_idx", rel_idx))
    if bits := native.run(kernel, v, *grad_out, *operands, *results, check=check):
        queries = len(grad_out[0] if grad_out else results[0])
        raise guard.error(
            bits, index0=(index0, queries), index1=(index1, len(v)), rel_idx=(rel_idx, len(table))
        )


# A backward operator computes the gradients that are `wanted`; the others come back empty.
def _empty_gradients(wanted: Sequence[bool], *inputs: Tensor) -> tuple[Tensor, ...]:
    return tuple(
        empty_like(x) if want else x.new_empty(0) for x, want in zip(inputs, wanted, strict=True)
    )


def _only(wanted: Sequence[bool], gradients: Sequence[Tensor]) -> list[Tensor | None]:
    return [grad if want else None for grad, want in zip(gradients, wanted, strict=True)]


def _save_tensors(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*(x for x in inputs if isinstance(x, Tensor)))


def _empty_scores(q: Tensor, index: Tensor, *_: object) -> Tensor:
    require_rank("q", q, "N", "h", "d")
    require_rank("index", index, "M")
    return q.new_empty(index.shape[0], q.shape[1])


def _dot(q: Tensor, index: Tensor, table: Tensor, rel_idx: Tensor, check: bool) -> Tensor:
    scores = _empty_scores(q, index)
    _run_dot(_C.dot_forward, check, (q, index, table, rel_idx), scores)
    return scores


def _dot_gradients(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    wanted = [ctx.needs_input_grad[i] for i in (0, 2)]
    grad_q, grad_table = _only(wanted, dot_backward(grad_out, *ctx.saved_tensors, wanted, False))
    return grad_q, None, grad_table, None, None


_DOT = "Tensor q, Tensor index, Tensor table, Tensor rel_idx"

dot = operators.define(
    f"dot_prod_with_idx({_DOT}, bool check) -> Tensor",
    kernel=_dot,
    fake=_empty_scores,
    setup=_save_tensors,
    backward=_dot_gradients,
)


def _empty_dot_gradients(*arguments: Any) -> tuple[Tensor, ...]:
    _, q, _, table, _, wanted, _ = arguments
    return _empty_gradients(wanted, q, table)


def _dot_backward(*arguments: Any) -> tuple[Tensor, ...]:
    *inputs, wanted, check = arguments
    alert_nondeterministic("the gradient of dot_prod_with_idx", inputs[0])
    gradients = _empty_dot_gradients(*arguments)
    _run_dot(_C.dot_backward, check, inputs, *_only(wanted, gradients))
    return gradients


dot_backward = operators.define(
    f"_dot_backward(Tensor grad_out, {_DOT}, bool[2] wanted, bool check) -> (Tensor, Tensor)",
    kernel=_dot_backward,
    fake=_empty_dot_gradients,
)


def _empty_output(v: Tensor, rows: int | torch.SymInt) -> Tensor:
    require_rank("v", v, "Nk", "h", "d")
    return v.new_empty(rows, *v.shape[1:])


def _count_queries(index0: Tensor) -> int:
    require_not_capturing("num_queries", index0)
    rows = int(as_int32("index0", index0).max()) + 1 if index0.numel() else 0
    if rows > MAX_ROWS:
        raise IndexError(f"index0 holds a value outside the range [0, {MAX_ROWS})")
    return max(rows, 0)


def _fake_value(attn: Tensor, v: Tensor, *arguments: Any) -> Tensor:
    rows = arguments[-2]
    return _empty_output(v, torch.library.get_ctx().new_dynamic_size() if rows is None else rows)


def _value(*arguments: Any) -> Tensor:
    *inputs, rows, check = arguments
    _, v, index0 = inputs[:3]
    alert_nondeterministic("attention_step2_with_rel_pos_value", v)
    output = _empty_output(v, _count_queries(index0) if rows is None else rows)
    _run_value(_C.value_forward, check, inputs, output)
    return output


def _value_gradients(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    wanted = [ctx.needs_input_grad[i] for i in (0, 1, 4)]
    gradients = value_backward(grad_out, *ctx.saved_tensors, wanted, False)
    grad_attn, grad_v, grad_table = _only(wanted, gradients)
    return grad_attn, grad_v, None, None, grad_table, None, None, None


_VALUE = "Tensor attn, Tensor v, Tensor index0, Tensor index1, Tensor table, Tensor rel_idx"

value = operators.define(
    f"attention_step2_with_rel_pos_value({_VALUE}, SymInt? num_queries, bool check) -> Tensor",
    kernel=_value,
    fake=_fake_value,
    setup=_save_tensors,
    backward=_value_gradients,
)


def _empty_value_gradients(*arguments: Any) -> tuple[Tensor, ...]:
    _, attn, v, _, _, table, _, wanted, _ = arguments
    return _empty_gradients(wanted, attn, v, table)


def _value_backward(*arguments: Any) -> tuple[Tensor, ...]:
    *inputs, wanted, check = arguments
    alert_nondeterministic("the gradient of attention_step2_with_rel_pos_value", inputs[0])
    gradients = _empty_value_gradients(*arguments)
    _run_value(_C.value_backward, check, inputs, *_only(wanted, gradients))
    return gradients


value_backward = operators.define(
    f"_value_backward(Tensor grad_out, {_VALUE}, bool[3] wanted, bool check)"
    " -> (Tensor, Tensor, Tensor)",
    kernel=_value_backward,
    fake=_empty_value_gradients,
)
