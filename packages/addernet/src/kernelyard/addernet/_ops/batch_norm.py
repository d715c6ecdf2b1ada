"""A `BatchNorm2d` with the shortcut and the ReLU that follow it, as one autograd node.

torch's kernels give a channel to one block, which leaves a GPU nearly idle on the narrow layers of
a CIFAR network. Ours serve a plain eager training step alone, so they are no registered operator:
whatever traces, transforms or hooks a model gets torch's own.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from .. import _C
from .._runtime import direct_apply, empty_like, is_plain_call, only_runs_forward

_MOST_VALUES = 2**31 - 1


class _BatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, input: Tensor, shortcut: Tensor | None, weight: Tensor, bias: Tensor,
        norm: Any, relu: bool,
    ) -> Tensor:  # fmt: skip
        output, moments = torch.empty_like(input), input.new_empty(len(weight), 2)
        running = norm.running_mean, norm.running_var, norm.num_batches_tracked
        _C.batch_norm(
            input, shortcut, weight, bias, relu, norm.eps, norm.momentum, *running, moments, output
        )
        ctx.save_for_backward(input, weight, output if relu else None, moments)
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Any:
        if torch.is_grad_enabled():
            return once_differentiable(_gradients)(ctx, grad_output)
        return _gradients(ctx, grad_output)


def _gradients(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    input, weight, rectified, moments = ctx.saved_tensors
    grad_shortcut = empty_like(input) if ctx.needs_input_grad[1] else None
    gradients = empty_like(input), grad_shortcut, empty_like(weight), empty_like(weight)
    _C.batch_norm_gradients(
        grad_output.resolve_neg(), input, weight, rectified, moments, *gradients
    )
    return *gradients, None, None


_apply = direct_apply(_BatchNorm)


def _suits_kernels(input: Tensor, shortcut: Tensor | None, weight: Tensor) -> bool:
    if not (input.is_cuda and input.dtype is weight.dtype is torch.float32):
        return False
    shape = input.shape
    if shortcut is not None and (shortcut.dtype is not torch.float32 or shortcut.shape != shape):
        return False
    has_quads = len(shape) == 4 and shape[2] * shape[3] % 4 == 0
    return has_quads and 0 < input.numel() <= _MOST_VALUES and input.is_contiguous()


def normalised(
    norm: nn.Module, input: Tensor, shortcut: Tensor | None = None, *, relu: bool
) -> Tensor:
    """`norm(input) + shortcut`, and with `relu` its positive part."""
    if type(norm) is nn.BatchNorm2d and norm.training and norm.track_running_stats:
        weight, bias = norm.weight, norm.bias
        if (
            is_plain_call(input, shortcut, weight, bias)
            and only_runs_forward(norm)
            and not (bias is None or norm.momentum is None or norm.running_mean is None)
            and _suits_kernels(input, shortcut, weight)
        ):
            return _apply(input, shortcut, weight, bias, norm, relu)
    output = norm(input)
    if shortcut is not None:
        output += shortcut
    return output.relu_() if relu else output
