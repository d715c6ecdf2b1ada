"""What the adder layers are compared with: the compiled reference, and cuDNN's convolutions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from kernelyard.addernet import Adder2d, reference

from ..harness import Run, compiled


def compiled_call(
    function: Callable[..., Any], *arguments: Any, **options: Any
) -> Callable[[], Run]:
    """A case's `make_peer` for one of the reference's functions."""
    return lambda: partial(compiled(function), *arguments, **options)


def compiled_layer(x: Tensor, w: Tensor, stride: int, padding: int) -> Callable[..., Tensor]:
    """The reference's three passes, compiled and joined into one autograd function."""
    forward, of_input, of_weight = map(
        compiled, (reference.adder2d, reference.input_gradient, reference.weight_gradient)
    )

    class Layer(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *arguments: Any) -> Any:
            return forward(*arguments)

        @staticmethod
        def backward(ctx: Any, grad: Tensor) -> Any:
            arguments = (grad, x, w, stride, padding)
            return of_input(*arguments), of_weight(*arguments), None, None, None

    return Layer.apply


def with_cudnn(run: Run, *, tf32: bool, deterministic: bool = False) -> Run:
    """Has cuDNN try its algorithms. The settings outlast the call, so that they cost no time."""
    cudnn = torch.backends.cudnn
    cudnn.allow_tf32, cudnn.benchmark, cudnn.deterministic = tf32, True, deterministic
    return run


def swap_adders_for_convolutions(model: nn.Module) -> None:
    for name, layer in list(model.named_modules()):
        if isinstance(layer, Adder2d):
            window: tuple[Any, Any, Any] = layer.kernel_size, layer.stride, layer.padding
            parent, _, child = name.rpartition(".")
            plain = nn.Conv2d(layer.in_channels, layer.out_channels, *window, bias=False)
            model.get_submodule(parent).add_module(child, plain)


class _TorchBatchNorm(nn.BatchNorm2d):
    """The residual blocks call a subclass as it is, so it gets torch's own kernels."""


def use_torchs_batch_norm(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.BatchNorm2d:
            module.__class__ = _TorchBatchNorm
