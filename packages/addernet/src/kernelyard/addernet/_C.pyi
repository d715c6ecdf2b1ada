# The bindings of csrc/bindings.cpp. Each writes its results into the last tensors that it is given.

from collections.abc import Sequence
from typing import TypeAlias

from torch import Tensor

# stride, padding, dilation and groups
_Window: TypeAlias = tuple[Sequence[int], Sequence[int], Sequence[int], int]

def forward(
    input: Tensor, weight: Tensor, bias: Tensor | None, window: _Window, output: Tensor, /
) -> None: ...
def quantized_forward(
    input: Tensor,
    weight: Tensor,
    step: Tensor,
    zero_point: Tensor,
    offset: Tensor,
    window: _Window,
    output: Tensor,
    /,
) -> None: ...
def backward(
    input: Tensor,
    weight: Tensor,
    window: _Window,
    eta: float | None,
    signs: bool,
    grad_output: Tensor,
    grad_input: Tensor | None,
    grad_weight: Tensor | None,
    /,
) -> None: ...
def distances(x1: Tensor, x2: Tensor, output: Tensor, /) -> None: ...
def distance_gradient(x1: Tensor, x2: Tensor, grad_output: Tensor, grad_x1: Tensor, /) -> None: ...
def batch_norm(
    input: Tensor,
    shortcut: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    relu: bool,
    eps: float,
    momentum: float,
    running_mean: Tensor,
    running_var: Tensor,
    num_batches_tracked: Tensor,
    moments: Tensor,
    output: Tensor,
    /,
) -> None: ...
def batch_norm_gradients(
    grad_output: Tensor,
    input: Tensor,
    weight: Tensor,
    rectified: Tensor | None,
    moments: Tensor,
    grad_input: Tensor,
    grad_shortcut: Tensor | None,
    grad_weight: Tensor,
    grad_bias: Tensor,
    /,
) -> None: ...
