"""ShiftAddNet's extension module `adder_cuda`, for CUDA and CPU tensors.

Width comes before height in every pair. Each function overwrites its result buffer and returns 1.
GW and GH are torchshiftadd's extra arguments: both are the number of groups, and GW is the one
read. Unlike upstream's, the input gradient is right for strides above 1.
"""

import torch
from torch import Tensor

from .. import _ops
from .._runtime import as_int, names_wrong_types, require_rank, require_tensors, write_into

__all__ = ["backward_input", "backward_weight", "forward"]


def _window(
    weight: Tensor, KW: int, KH: int, SW: int, SH: int, PW: int, PH: int, GW: int
) -> tuple[list[int], list[int], list[int], int]:
    """The operators' stride, padding, dilation and groups, each pair with its height first."""
    require_rank("weight", weight, "M", "C/groups", "KH", "KW")
    if weight.shape[2:] != (KH, KW):
        raise ValueError(
            f"KW, KH: expected the weight's {weight.shape[3]}, {weight.shape[2]} "
            f"(width first), got {KW}, {KH}"
        )
    stride = [as_int("SH", SH, 1), as_int("SW", SW, 1)]
    padding = [as_int("PH", PH), as_int("PW", PW)]
    dilation = [1, 1]
    return stride, padding, dilation, as_int("GW", GW, 1)


@torch.no_grad()
@names_wrong_types
def forward(
    input: Tensor, weight: Tensor, output: Tensor,
    KW: int, KH: int, SW: int, SH: int, PW: int, PH: int, GW: int = 1, GH: int = 1,
) -> int:  # fmt: skip
    """Writes the layer's output."""
    require_tensors(input=input, weight=weight)
    window = _window(weight, KW, KH, SW, SH, PW, PH, GW)
    write_into(("output", output, _ops.adder2d(input, weight, None, *window, None, "surrogate")))
    return 1


@torch.no_grad()
@names_wrong_types
def backward_input(
    grad_out: Tensor, input: Tensor, weight: Tensor, grad_in: Tensor,
    KW: int, KH: int, SW: int, SH: int, PW: int, PH: int, GW: int = 1, GH: int = 1,
) -> int:  # fmt: skip
    """Writes the input's gradient."""
    require_tensors(grad_out=grad_out, input=input, weight=weight)
    window = _window(weight, KW, KH, SW, SH, PW, PH, GW)
    write_into(("grad_in", grad_in, _ops.backward_input(grad_out, input, weight, *window)))
    return 1


@torch.no_grad()
@names_wrong_types
def backward_weight(
    grad_out: Tensor, input: Tensor, weight: Tensor, grad_weight: Tensor,
    KW: int, KH: int, SW: int, SH: int, PW: int, PH: int, GW: int = 1, GH: int = 1,
) -> int:  # fmt: skip
    """Writes the weight's raw gradient, before any rescaling."""
    require_tensors(grad_out=grad_out, input=input, weight=weight)
    window = _window(weight, KW, KH, SW, SH, PW, PH, GW)
    raw = _ops.backward_weight(grad_out, input, weight, *window, None)
    write_into(("grad_weight", grad_weight, raw))
    return 1
