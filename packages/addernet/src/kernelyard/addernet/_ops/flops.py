"""What torch's FLOP counter counts for the operators.

A term is a subtraction and an addition, so a layer counts as the convolution that it replaces.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Size
from torch.utils.flop_counter import register_flop_formula

_operators = torch.ops.kernelyard_addernet

# The operators whose FLOPs are all additions.
ADDING_OPERATORS = (_operators.adder2d, _operators._quantized_adder2d, _operators.cdist)


def _pass(output: Size, weight: Size) -> int:
    return 2 * math.prod(output) * math.prod(weight[1:])


def _forward(input: Size, weight: Size, *_: Any, out_shape: Size) -> int:
    return _pass(out_shape, weight)


def _one_gradient(grad_output: Size, input: Size, weight: Size, *_: Any, out_shape: Size) -> int:
    return _pass(grad_output, weight)


def _gradients(grad_output: Size, input: Size, weight: Size, *_: Any, out_shape: Any) -> int:
    return sum(_pass(grad_output, weight) for result in out_shape if result is not None)


def _distances(*shapes: Size, out_shape: Size) -> int:
    x1, x2 = shapes[-2:]
    return 2 * math.prod(x1) * x2[1]


FLOP_FORMULAS: dict[Any, Callable[..., int]] = {
    _operators.adder2d: _forward,
    _operators._quantized_adder2d: _forward,
    _operators._backward_input: _one_gradient,
    _operators._backward_weight: _one_gradient,
    _operators._backward: _gradients,
    _operators.cdist: _distances,
    _operators._cdist_backward: _distances,
}
for _operator, _formula in FLOP_FORMULAS.items():
    register_flop_formula(_operator)(_formula)
