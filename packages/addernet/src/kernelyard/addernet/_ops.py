"""The operators in `torch.ops.kernelyard_addernet`."""

import math
from typing import Any

from torch import Tensor

from . import _C
from ._plugin import native, operators
from ._runtime import empty_like, require_rank

_WINDOW = "int[2] stride, int[2] padding, int[2] dilation, int groups"


def _empty_output(input: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    stride, padding, dilation, _, eta = options
    require_rank("input", input, "N", "C", "H", "W")
    require_rank("weight", weight, "M", "C/groups", "KH", "KW")
    if eta is not None and not 0 <= eta < math.inf:
        raise ValueError(f"eta: expected None or a finite number of at least 0, got {eta}")
    batch, _, height, width = input.shape
    filters, _, rows, columns = weight.shape
    spare_rows = height + 2 * padding[0] - dilation[0] * (rows - 1) - 1
    spare_columns = width + 2 * padding[1] - dilation[1] * (columns - 1) - 1
    if spare_rows < 0 or spare_columns < 0:
        padded = (height + 2 * padding[0], width + 2 * padding[1])
        span = (padded[0] - spare_rows, padded[1] - spare_columns)
        raise ValueError(f"weight: the kernel spans {span}, more than the padded input's {padded}")
    return input.new_empty(
        batch, filters, spare_rows // stride[0] + 1, spare_columns // stride[1] + 1
    )


def _forward(input: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    output = _empty_output(input, weight, bias, *options)
    native.run(_C.forward, input, input, weight, bias, options[:4], output)
    return output


def _setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    *ctx.window, ctx.eta = inputs[3:]


def _backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    wants_input, wants_weight, wants_bias = ctx.needs_input_grad[:3]
    arguments = (grad_output.contiguous(), *ctx.saved_tensors, *ctx.window)
    return (
        backward_input(*arguments) if wants_input else None,
        backward_weight(*arguments, ctx.eta) if wants_weight else None,
        grad_output.sum((0, 2, 3)) if wants_bias else None,
        *[None] * 5,
    )


adder2d = operators.define(
    f"adder2d(Tensor input, Tensor weight, Tensor? bias, {_WINDOW}, float? eta) -> Tensor",
    kernel=_forward,
    fake=_empty_output,
    setup=_setup,
    backward=_backward,
)


def _empty_quantized(input: Tensor, weight: Tensor, *arguments: Any) -> Tensor:
    return _empty_output(input, weight, None, *arguments[3:], None)


def _quantized(input: Tensor, *arguments: Any) -> Tensor:
    output = _empty_quantized(input, *arguments)
    native.run(_C.quantized_forward, input, input, *arguments[:4], arguments[4:], output)
    return output


quantized_adder2d = operators.define(
    "_quantized_adder2d(Tensor input, Tensor weight, Tensor step, Tensor zero_point, Tensor offset,"
    f" {_WINDOW}) -> Tensor",
    kernel=_quantized,
    fake=_empty_quantized,
)


def _backward_input(grad_output: Tensor, input: Tensor, weight: Tensor, *window: Any) -> Tensor:
    result = empty_like(input)
    native.run(_C.backward_input, input, grad_output, input, weight, window, result)
    return result


backward_input = operators.define(
    f"_backward_input(Tensor grad_output, Tensor input, Tensor weight, {_WINDOW}) -> Tensor",
    kernel=_backward_input,
    fake=lambda grad_output, input, *_: empty_like(input),
)


def _backward_weight(grad_output: Tensor, input: Tensor, weight: Tensor, *options: Any) -> Tensor:
    result = empty_like(weight)
    window, eta = options[:4], options[4]
    native.run(_C.backward_weight, input, grad_output, input, weight, window, eta, result)
    return result


backward_weight = operators.define(
    f"_backward_weight(Tensor grad_output, Tensor input, Tensor weight, {_WINDOW}, float? eta)"
    " -> Tensor",
    kernel=_backward_weight,
    fake=lambda grad_output, input, weight, *_: empty_like(weight),
)
