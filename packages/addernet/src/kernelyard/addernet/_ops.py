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
    ctx.options = inputs[3:]


def _backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    wanted = ctx.needs_input_grad
    grads = gradients(grad_output, *ctx.saved_tensors, *ctx.options, wanted[0], wanted[1])
    return *grads, grad_output.sum((0, 2, 3)) if wanted[2] else None, None, None, None, None, None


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


def _empty_gradients(_: Tensor, input: Tensor, weight: Tensor, *options: Any) -> tuple[Any, Any]:
    return empty_like(input) if options[5] else None, empty_like(weight) if options[6] else None


def _gradients(*arguments: Any) -> tuple[Any, Any]:
    grads = _empty_gradients(*arguments)
    native.run(_C.backward, arguments[1], *arguments[:3], arguments[3:7], arguments[7], *grads)
    return grads


# One call for both, because in a small network the host's time bounds a step.
gradients = operators.define(
    f"_backward(Tensor grad_output, Tensor input, Tensor weight, {_WINDOW}, float? eta,"
    " bool of_input, bool of_weight) -> (Tensor?, Tensor?)",
    kernel=_gradients,
    fake=_empty_gradients,
)


backward_input = operators.define(
    f"_backward_input(Tensor grad_output, Tensor input, Tensor weight, {_WINDOW}) -> Tensor",
    kernel=lambda *arguments: _gradients(*arguments, None, True, False)[0],
    fake=lambda grad_output, input, *_: empty_like(input),
)
backward_weight = operators.define(
    f"_backward_weight(Tensor grad_output, Tensor input, Tensor weight, {_WINDOW}, float? eta)"
    " -> Tensor",
    kernel=lambda *arguments: _gradients(*arguments, False, True)[1],
    fake=lambda grad_output, input, weight, *_: empty_like(weight),
)
