"""The operators of fused attention, forward and backward."""

from typing import Any

import torch
from torch import Tensor

from .. import _C
from .._plugin import native, operators
from .._runtime import empty_like

_OPERANDS = (
    "Tensor q, Tensor k, Tensor v, Tensor? table_q, Tensor? table_k, Tensor? table_v,"
    " Tensor[] plan, int[] lengths"
)
_FLOATS = 6


def _empty_results(q: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    out = empty_like(q) if q.dtype == torch.float32 else q.new_empty(q.shape, dtype=torch.float32)
    points, heads, _size = q.shape
    return out, out.new_empty((points, heads, 2))


def _attend(*arguments: Any) -> tuple[Tensor, Tensor]:
    results = _empty_results(arguments[0])
    native.run(_C.attend, arguments[0], arguments[:_FLOATS], *arguments[_FLOATS:], *results)
    return results


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:_FLOATS], *output)
    ctx.plan, ctx.lengths = inputs[_FLOATS:]  # a plan never changes, so it needs no watching
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _gradient(ctx: Any, grad_out: Tensor | None, _: object) -> Any:
    # The dispatcher wants a list for a list of tensors or an empty one; a plain call wants none.
    lists = ctx.needs_input_grad[_FLOATS:]
    of_lists = [[None] * len(x) if isinstance(x, list) else None for x in lists]
    if grad_out is None:
        return *[None] * _FLOATS, *of_lists
    *floats, out, normalizer = ctx.saved_tensors
    return *_backward(*floats, ctx.plan, ctx.lengths, out, normalizer, grad_out), *of_lists


attend = operators.define(
    f"_attend({_OPERANDS}) -> (Tensor out, Tensor normalizer)",
    kernel=_attend,
    fake=_empty_results,
    setup=_setup,
    backward=_gradient,
)


def _empty_gradients(*arguments: Any) -> tuple[Tensor | None, ...]:
    return tuple([None if x is None else empty_like(x) for x in arguments[:_FLOATS]])


def _attend_backward(*arguments: Any) -> tuple[Tensor | None, ...]:
    grads = _empty_gradients(*arguments)
    native.run(_C.attend_backward, arguments[0], arguments[:_FLOATS], *arguments[_FLOATS:], grads)
    return grads


_backward = operators.define(
    f"_attend_backward({_OPERANDS}, Tensor out, Tensor normalizer, Tensor grad_out)"
    " -> (Tensor, Tensor, Tensor, Tensor?, Tensor?, Tensor?)",
    kernel=_attend_backward,
    fake=_empty_gradients,
)
