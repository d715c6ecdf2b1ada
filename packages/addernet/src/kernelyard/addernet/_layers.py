"""The trainable layers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ._functional import adder2d, as_eta
from ._windowed import Size, Window, Windowed

Device = torch.device | str | None


class Trainable(Windowed):
    """Its weight is drawn from N(0, 1) and its bias from U[0, 1), as AdderNet's authors have it."""

    # For the weight, then the bias: its name here, then its names in other projects' checkpoints.
    _NAMES: Sequence[Sequence[str]] = (("weight", "adder"), ("bias", "b"))
    _rescaled_later = False  # by a StepRescaler

    def _create(
        self, bias: bool, eta: float | None, device: Device = None, dtype: torch.dtype | None = None
    ) -> None:
        self.eta = as_eta(eta)
        shape = (self.out_channels, self.in_channels // self.groups, *self.kernel_size)
        weight = torch.empty(shape, device=device, dtype=dtype)
        self.register_parameter(self._NAMES[0][0], nn.Parameter(weight))
        offsets = nn.Parameter(weight.new_empty(self.out_channels)) if bias else None
        self.register_parameter(self._NAMES[1][0], offsets)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        weight, bias = self._operands()
        nn.init.normal_(weight)
        if bias is not None:
            nn.init.uniform_(bias)

    def extra_repr(self) -> str:
        unbiased = ", bias=False" * (self._operands()[1] is None)
        return f"{super().extra_repr()}{unbiased}, eta={self.eta}"

    def _operands(self) -> tuple[Tensor, Tensor | None]:
        return getattr(self, self._NAMES[0][0]), getattr(self, self._NAMES[1][0])

    def _on_images(self, images: Tensor, window: Window) -> Tensor:
        weight, bias = self._operands()
        weight = weight if self._axes == 2 else self._as_images(weight)
        eta = None if self._rescaled_later else self.eta
        return adder2d(images, weight, bias, *window, eta=eta)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for own, *others in self._NAMES:
            for other in others:
                if prefix + other in state_dict and prefix + own not in state_dict:
                    state_dict[prefix + own] = state_dict.pop(prefix + other)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no StepRescaler, so it goes back to rescaling by itself."""
        state = nn.Module.__getstate__(self)
        state.pop("_rescaled_later", None)
        return state


class _Convolution(Trainable):
    _AXES: int
    weight: Tensor
    bias: Tensor | None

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
    ) -> None:
        window = kernel_size, stride, padding, dilation, groups, padding_mode
        super().__init__(self._AXES, in_channels, out_channels, *window)
        self._create(bias, eta, device, dtype)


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

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        eta: float | None = 0.2,
    ) -> None:
        super().__init__(0, in_features, out_features)
        self.in_features, self.out_features = self.in_channels, self.out_channels
        self._create(bias, eta, device, dtype)
