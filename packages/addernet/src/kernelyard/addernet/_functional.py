"""The public functions."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.fx import Proxy

from . import _ops
from ._ops.adder import require_eta, require_gradient
from ._runtime import as_float, as_int, as_number
from ._symbolic import recorded

Gradient = Literal["surrogate", "sign", "exact"]


def _pair(name: str, value: int | Sequence[int], minimum: int) -> tuple[int, int]:
    if not isinstance(value, (tuple, list)):
        both = as_int(name, value, minimum)
        return both, both
    if len(value) not in (1, 2):
        raise ValueError(f"{name}: expected an integer or (height, width), got {value}")
    return as_int(name, value[0], minimum), as_int(name, value[-1], minimum)


def as_eta(eta: float | None) -> float | None:
    if eta is None:
        return None
    number = as_number("eta", eta)
    require_eta(number)
    return number


def adder2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    eta: float | None = 0.2,
    gradient: Gradient = "surrogate",
) -> Tensor:
    """`conv2d` with each product x * w replaced by -|x - w|. A padded tap adds -|w|.

    Args:
        input: [N, C, H, W], or [C, H, W] for one image.
        weight: [M, C / groups, KH, KW].
        bias: [M].
        stride, padding, dilation: an integer or (height, width), as for `conv2d`.
        groups: as for `conv2d`.
        eta: the weight gradient is rescaled to this root mean square in each backward pass.
            None leaves it raw, to be rescaled after accumulation or unscaling.
        gradient: "surrogate" is AdderNet's: clamp(w - x, -1, 1) for the input, and x - w for the
            weight. "sign" gives the input its true gradient, sign(w - x), as AdderDet does.
            "exact" gives the weight its true gradient too, so with `eta=None` `gradcheck` passes.

    Returns:
        [N, M, OH, OW], in float64 for float64 inputs and otherwise in float32.
    """
    if isinstance(input, Proxy) or isinstance(weight, Proxy) or isinstance(bias, Proxy):
        window = stride, padding, dilation, groups
        return recorded(adder2d, input, weight, bias, *window, eta=eta, gradient=gradient)
    require_gradient(gradient)
    input = as_float("input", input)
    single = input.dim() == 3
    output = _ops.adder2d(
        input[None] if single else input,
        as_float("weight", weight),
        None if bias is None else as_float("bias", bias),
        _pair("stride", stride, 1),
        _pair("padding", padding, 0),
        _pair("dilation", dilation, 1),
        as_int("groups", groups, 1),
        as_eta(eta),
        gradient,
    )
    return output[0] if single else output


def _as_rows(name: str, tensor: Tensor, rows: str) -> Tensor:
    tensor = as_float(name, tensor)
    if tensor.dim() < 2:
        raise ValueError(f"{name}: expected shape [..., {rows}, M], got {list(tensor.shape)}")
    return tensor


def _broadcast_batch(x1: Tensor, x2: Tensor) -> Sequence[int]:
    for size, other in zip(x1.shape[-3::-1], x2.shape[-3::-1], strict=False):
        if size != other and size != 1 and other != 1:
            raise ValueError(
                f"x2: expected leading axes that broadcast with x1's {list(x1.shape[:-2])},"
                f" got {list(x2.shape[:-2])}"
            )
    return torch.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])


def cdist(x1: Tensor, x2: Tensor, p: float = 1) -> Tensor:
    """`torch.cdist(x1, x2, p=1)`: the L1 distance of each row of `x1` to each row of `x2`.

    The gradients are the true ones, and a tie adds nothing to them.

    Args:
        x1: [..., P, M].
        x2: [..., R, M]. The leading axes of the two broadcast.
        p: it must be 1, and is here so that a call of torch's function needs no other change.

    Returns:
        [..., P, R], in float64 for float64 inputs and otherwise in float32.
    """
    if isinstance(x1, Proxy) or isinstance(x2, Proxy):
        return recorded(cdist, x1, x2, p)
    if as_number("p", p) != 1:
        raise ValueError(f"p: expected 1, got {p}. torch.cdist has the other distances")
    x1, x2 = _as_rows("x1", x1, "P"), _as_rows("x2", x2, "R")
    (rows, features), other_rows = x1.shape[-2:], x2.shape[-2]
    if x2.shape[-1] != features:
        raise ValueError(f"x2: expected shape [..., R, M={features}], got {list(x2.shape)}")
    if x2.dim() == 2:  # all of x1's rows meet the same matrix, which is then never copied
        batch: Sequence[int] = x1.shape[:-2]
        x1, x2 = x1.reshape(1, math.prod(x1.shape[:-1]), features), x2[None]
    else:
        batch = _broadcast_batch(x1, x2)
        if math.prod(x2.shape[:-2]) == 1:
            return cdist(x1, x2.reshape(other_rows, features)).view(*batch, rows, other_rows)
        x1 = x1.expand(*batch, rows, features).reshape(math.prod(batch), rows, features)
        x2 = x2.expand(*batch, other_rows, features).reshape(math.prod(batch), other_rows, features)
    return _ops.cdist(x1, x2).view(*batch, rows, other_rows)
