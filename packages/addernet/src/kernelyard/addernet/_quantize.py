"""Inference in 8 bits.

For x in [a, b] and w' = clamp(w, a, b), |x - w| = |x - w'| + |w - w'| exactly. So inputs and
clamped weights share one 8-bit grid over the inputs' range, and what the clamp cuts off is one
constant for each filter.
"""

import copy
import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, islice
from typing import Any

from torch import Tensor, nn
from torch.fx import Proxy

from . import _ops
from ._calibration import input_ranges, remove_mean_errors
from ._layers import Trainable
from ._ops.window import Window
from ._runtime import as_float, names_wrong_types
from ._surgery import listed, modules_outside, replaced
from ._symbolic import recorded
from ._windowed import LAYER_OPTIONS, Windowed, is_half_after, sparing_float32

_LEAST_CHANNELS = 4  # of a group; fewer do not fill an instruction, and are faster in float32
_LEAST_STEP = 1e-30  # keeps 1 / step finite in float32 when every input is zero


def _in_8_bits(images: Tensor, *buffers_and_window: Any) -> Tensor:
    if isinstance(images, Proxy):
        return recorded(_in_8_bits, images, *buffers_and_window)
    return _ops.quantized_adder2d(as_float("input", images), *buffers_and_window)


class QuantizedAdder(Windowed):
    """An adder layer for inputs from `low` to `high`, which it rounds to 8 bits. Others saturate.

    It takes and returns float32, and has no gradient. Byte `b` of `weight` or of a rounded input
    stands for `(b - zero_point) * step`, and `offset` holds the bias and what the clamp cut off.
    """

    weight: Tensor
    step: Tensor
    zero_point: Tensor
    offset: Tensor

    @names_wrong_types
    def __init__(self, layer: nn.Module, low: float, high: float) -> None:
        if not isinstance(layer, Trainable):
            raise TypeError(f"layer: expected an adder layer, got {type(layer).__name__}")
        if not -math.inf < low <= high < math.inf:
            raise ValueError(f"low, high: expected a finite range, got {low} to {high}")
        super().__init__(layer._axes, **{name: getattr(layer, name) for name in LAYER_OPTIONS})
        self.rounds_output = layer.rounds_output
        low, high = min(low, 0), max(high, 0)  # padding is zero, so zero lies on the grid
        step = max((high - low) / 255, _LEAST_STEP)
        zero_point = round(-low / step)
        _, bias = layer._operands()
        weight = self._as_images(layer._effective_weight().detach().resolve_neg().double())
        clamped = weight.clamp(-zero_point * step, (255 - zero_point) * step)
        offset = -(weight - clamped).abs().sum((1, 2, 3))
        if bias is not None:
            offset += bias.detach()
        self.register_buffer("weight", ((clamped / step).round() + zero_point).nan_to_num().byte())
        self.register_buffer("step", weight.new_tensor([step]).float())
        self.register_buffer("zero_point", weight.new_tensor([zero_point]).byte())
        self.register_buffer("offset", offset.float())

    def _on_images(self, images: Tensor, window: Window) -> Tensor:
        buffers = self.weight, self.step, self.zero_point, self.offset
        return _in_8_bits(images, *buffers, *window)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Follows `half()`, `bfloat16()` and `to(dtype)`, but keeps its own float32."""
        if not self._feeds_float32:
            self.rounds_output = is_half_after(fn, self.step, self.rounds_output)
        return super()._apply(sparing_float32(fn), recurse)  # type: ignore[no-untyped-call, unused-ignore]


def quantize(
    model: nn.Module, calibration: Tensor | Iterable[Any], *, skip: str | Iterable[str] = ()
) -> nn.Module:
    """A copy of the model for inference, with a `QuantizedAdder` for each adder layer.

    Layers with fewer than four input channels in a group stay in float, which is faster for them.

    Args:
        calibration: one batch of typical inputs, or many. Each is a tensor, a loader's (input,
            label) pair, or a mapping of keyword arguments. All set the layers' ranges, and the
            first also measures the mean error of rounding, which is then taken out.
        skip: names of modules to leave in float, with all inside them.
    """
    if not isinstance(calibration, Iterable):
        kind = type(calibration).__name__
        raise TypeError(f"calibration: expected a batch or an iterable of them, got {kind}")
    model = copy.deepcopy(model)
    names: dict[nn.Module, str] = {
        layer: name
        for layer, name in modules_outside(model, skip).items()
        if isinstance(layer, Trainable) and layer.in_channels >= _LEAST_CHANNELS * layer.groups
    }
    if not names:
        raise ValueError("model: it has no adder layer with four or more channels in a group")
    batches = iter([calibration] if isinstance(calibration, (Tensor, Mapping)) else calibration)
    first_batch = list(islice(batches, 1))
    ranges = input_ranges(model.eval(), names, chain(first_batch, batches))
    if not ranges:
        raise ValueError("calibration: it is empty, or reaches no adder layer")
    for layer, (low, high) in ranges.items():
        if not (math.isfinite(low) and math.isfinite(high)):
            name = listed([names[layer]])
            raise ValueError(f"calibration: it gives {name} inputs that are not finite")
    if unused := [name for layer, name in names.items() if layer not in ranges]:
        warnings.warn(f"calibration never reached {listed(unused)}; left in float", stacklevel=2)
    quantized = {layer: QuantizedAdder(layer, low, high) for layer, (low, high) in ranges.items()}
    remove_mean_errors(model, quantized, first_batch)
    return replaced(model, quantized).eval().requires_grad_(False)
