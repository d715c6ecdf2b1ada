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
    grad_output: Tensor,
    grad_input: Tensor | None,
    grad_weight: Tensor | None,
    /,
) -> None: ...
