"""The trainable layers."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Proxy

from . import _ops
from ._functional import Gradient, adder2d, as_eta
from ._ops.adder import require_gradient
from ._ops.window import Window
from ._runtime import HALVES, as_float, dtype_name, names_wrong_types
from ._windowed import Size, Windowed

Device = torch.device | str | None


def _warn_if_rounding_hides_the_signal(weight: Tensor, like: Tensor) -> None:
    """Outputs lie near -sum(abs(weight)), and vary by about half the square root of the fan-in."""
    if weight.is_meta or not weight.numel():
        return
    offset = float(weight.detach().flatten(1).abs().sum(1, dtype=torch.float32).max())
    limits = torch.finfo(like.dtype)
    if offset > limits.max or offset * limits.eps > math.sqrt(weight[0].numel()):
        warnings.warn(
            f"an adder layer's outputs lie so far from zero that {dtype_name(like)} loses much of"
            " how they vary. To keep the model's accuracy, leave it in float32 and use autocast",
            stacklevel=1,  # so that a model's many layers warn once
        )


class Trainable(Windowed):
    """An adder layer in floating point.

    Its weight is drawn from N(0, 1) and its bias from U[0, 1), as AdderNet's authors have it.
    """

    # Each parameter's name in this class, then its name in other projects' checkpoints.
    _WEIGHT_NAMES = ("weight", "adder")
    _BIAS_NAMES = ("bias", "b")
    _rescaled_later = False  # whether a StepRescaler rescales the weight's gradient
    gradient: Gradient = "surrogate"  # for layers that were pickled without one

    def _create(
        self,
        bias: bool,
        eta: float | None,
        gradient: Gradient = "surrogate",
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        require_gradient(gradient)
        self.eta, self.gradient = as_eta(eta), gradient
        shape = (self.out_channels, self.in_channels // self.groups, *self.kernel_size)
        weight = torch.empty(shape, device=device, dtype=dtype)
        self.rounds_output = weight.dtype in HALVES
        self.register_parameter(self._WEIGHT_NAMES[0], nn.Parameter(weight))
        offsets = nn.Parameter(weight.new_empty(self.out_channels)) if bias else None
        self.register_parameter(self._BIAS_NAMES[0], offsets)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        weight, bias = self._operands()
        nn.init.normal_(weight)
        if bias is not None:
            nn.init.uniform_(bias)

    def extra_repr(self) -> str:
        _, bias = self._operands()
        unbiased = ", bias=False" if bias is None else ""
        gradient = "" if self.gradient == "surrogate" else f", gradient={self.gradient!r}"
        return f"{super().extra_repr()}{unbiased}, eta={self.eta}{gradient}"

    def _operands(self) -> tuple[Tensor, Tensor | None]:
        """The weight and the bias, whatever this class calls them."""
        return getattr(self, self._WEIGHT_NAMES[0]), getattr(self, self._BIAS_NAMES[0])

    def _effective_weight(self) -> Tensor:
        """The values that the next call will compute with."""
        return self._operands()[0]

    def _on_images(self, images: Tensor, window: Window) -> Tensor:
        weight, bias = self._operands()
        eta = None if self._rescaled_later else self.eta
        if isinstance(images, Proxy):
            for _ in range(2 - self._axes):
                weight = weight.unsqueeze(2)
            return adder2d(images, weight, bias, *window, eta=eta, gradient=self.gradient)
        return _ops.adder2d(
            as_float("input", images),
            as_float("weight", weight if self._axes == 2 else self._as_images(weight)),
            None if bias is None else as_float("bias", bias),
            *window,
            eta if type(eta) is float else as_eta(eta),  # the operator checks a float's range
            self.gradient,
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Follows `half()`, `bfloat16()` and `to(dtype)`."""
        before = next(self.parameters(), None)
        if before is None or self._feeds_float32:
            return super()._apply(fn, recurse)  # type: ignore[no-untyped-call, unused-ignore]
        dtype = before.dtype
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call, unused-ignore]
        after = next(self.parameters())
        if after.dtype != dtype:
            self.rounds_output = after.dtype in HALVES
            if self.rounds_output:
                _warn_if_rounding_hides_the_signal(self._operands()[0], after)
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for own, foreign in (self._WEIGHT_NAMES, self._BIAS_NAMES):
            if prefix + foreign in state_dict and prefix + own not in state_dict:
                state_dict[prefix + own] = state_dict.pop(prefix + foreign)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no StepRescaler, so it goes back to rescaling by itself."""
        state = super().__getstate__()
        state.pop("_rescaled_later", None)
        return state


class _Convolution(Trainable):
    """A layer with the arguments of `torch.nn`'s convolutions."""

    _AXES: int
    weight: Tensor
    bias: Tensor | None

    @names_wrong_types
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Size | str = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        eta: float | None = 0.2,
        gradient: Gradient = "surrogate",
    ) -> None:
        super().__init__(
            self._AXES, in_channels, out_channels, kernel_size, stride, padding, dilation, groups,
            padding_mode,
        )  # fmt: skip
        self._create(bias, eta, gradient, device, dtype)


class Adder1d(_Convolution):
    """`nn.Conv1d` with the terms and gradients of `adder2d`. A normalisation must follow it."""

    _AXES = 1


class Adder2d(_Convolution):
    """`nn.Conv2d` with the terms and gradients of `adder2d`. A normalisation must follow it."""

    _AXES = 2


class AdderLinear(Trainable):
    """`nn.Linear` with the terms and gradients of `adder2d`. A normalisation must follow it."""

    weight: Tensor
    bias: Tensor | None

    @names_wrong_types
    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        eta: float | None = 0.2,
        gradient: Gradient = "surrogate",
    ) -> None:
        super().__init__(0, in_features, out_features)
        self.in_features, self.out_features = self.in_channels, self.out_channels
        self._create(bias, eta, gradient, device, dtype)
