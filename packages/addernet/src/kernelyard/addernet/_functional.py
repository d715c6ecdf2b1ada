"""The public function."""

from collections.abc import Sequence

from torch import Tensor

from . import _ops
from ._ops.adder import require_eta
from ._runtime import as_float, as_int, as_number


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
) -> Tensor:
    """`conv2d` with each product x * w replaced by -|x - w|. A padded tap adds -|w|.

    The gradients are AdderNet's surrogates, so `gradcheck` fails by design: the input's uses
    clamp(w - x, -1, 1), and the weight's uses x - w.

    Args:
        input: [N, C, H, W], or [C, H, W] for one image.
        weight: [M, C / groups, KH, KW].
        bias: [M].
        stride, padding, dilation: an integer or (height, width), as for `conv2d`.
        groups: as for `conv2d`.
        eta: the weight gradient is rescaled to this root mean square in each backward pass.
            None leaves it raw, to be rescaled after accumulation or unscaling.

    Returns:
        [N, M, OH, OW], in float64 for float64 inputs and otherwise in float32.
    """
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
    )
    return output[0] if single else output
