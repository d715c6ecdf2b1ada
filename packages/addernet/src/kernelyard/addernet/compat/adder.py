"""The module `adder` of AdderNet, ShiftAddNet and torchshiftadd."""

from typing import Any

import torch
from torch import Tensor, nn

from .. import _functional
from .._layers import Trainable
from .._runtime import as_number, names_wrong_types
from .._windowed import Size

__all__ = ["Adder2D", "adder2d", "adder2d_function"]

_NO_FAKE_QUANTISATION = (
    "quantize: training with fake quantisation is not supported. For 8-bit inference,"
    " see kernelyard.addernet.quantize"
)


@names_wrong_types
def adder2d_function(X: Tensor, W: Tensor, stride: Size = 1, padding: Size = 0) -> Tensor:
    """AdderNet's function of an input X and a weight W."""
    return _functional.adder2d(X, W, None, stride, padding)


def _from_upstream(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of our layer, from those of AdderNet's, ShiftAddNet's or a fork's."""
    if state.get("quantize"):
        raise NotImplementedError(_NO_FAKE_QUANTISATION)
    parameters = dict(state["_parameters"])
    for own, foreign in (_Upstream._WEIGHT_NAMES, _Upstream._BIAS_NAMES):
        parameters[own] = parameters.pop(own, parameters.pop(foreign, None))
    weight = parameters["adder"]
    if weight is None or weight.dim() != 4 or not {"stride", "padding"} <= state.keys():
        raise ValueError(
            "the pickled adder layer lacks a stride, a padding, or a 4-D parameter named 'adder'"
        )
    groups = state.get("groups", 1)
    channels, filters = weight.shape[1] * groups, len(weight)
    defaults = {
        "input_channel": channels,
        "output_channel": filters,
        "kernel_size": tuple(weight.shape[2:]),
        "dilation": (1, 1),
        "groups": 1,
        "padding_mode": "zeros",
        "eta": 0.2,
        "sparsity": 0,
    }
    own_attributes = {
        "_axes": 2,
        "_parameters": parameters,
        "in_channels": channels,
        "out_channels": filters,
        "bias": parameters["b"] is not None,
    }
    return defaults | state | own_attributes


class _Upstream(Trainable):
    """Its parameters are `adder` and `b`, and `bias` says whether it has the second."""

    _WEIGHT_NAMES = ("adder", "weight")
    _BIAS_NAMES = ("b", "bias")
    adder: Tensor
    b: Tensor | None

    def __init__(
        self, channels: int, filters: int, kernel_size: Size, stride: Size, padding: Size,
        *, groups: int, bias: bool, eta: float,
    ) -> None:  # fmt: skip
        axes = 2
        super().__init__(axes, channels, filters, kernel_size, stride, padding, groups=groups)
        self._create(bias, eta)
        self.input_channel = channels
        self.output_channel = filters
        self.bias = bias
        # Upstream keeps an integer as it was given, where torch's layers make a pair of it.
        sizes = {"kernel_size": kernel_size, "stride": stride, "padding": padding}
        for name, size in sizes.items():
            if isinstance(size, int):
                setattr(self, name, size)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Takes a layer that upstream's own class pickled, too."""
        super().__setstate__(state if "_axes" in state else _from_upstream(state))


class adder2d(_Upstream):
    """AdderNet's layer."""

    @names_wrong_types
    def __init__(
        self, input_channel: int, output_channel: int, kernel_size: Size, stride: Size = 1,
        padding: Size = 0, bias: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(
            input_channel,
            output_channel,
            kernel_size,
            stride,
            padding,
            groups=1,
            bias=bias,
            eta=0.2,
        )


class Adder2D(_Upstream):
    """ShiftAddNet's layer, with torchshiftadd's `groups` by keyword.

    `weight_bits`, `momentum` and `quantize_v` matter only to `quantize=True`, which is refused.
    """

    adder_mask: Tensor

    @names_wrong_types
    def __init__(
        self, input_channel: int, output_channel: int, kernel_size: Size, stride: Size = 1,
        padding: Size = 0, bias: bool = False, eta: float = 0.2, quantize: bool = False,
        weight_bits: int = 8, sparsity: float = 0, momentum: float = 0.9, quantize_v: str = "sbm",
        *, groups: int = 1,
    ) -> None:  # fmt: skip
        if not isinstance(bias, bool):
            raise TypeError(
                f"bias: expected True or False, got {bias!r}. torchshiftadd has groups in sixth"
                " place; give it here as groups="
            )
        if quantize:
            raise NotImplementedError(_NO_FAKE_QUANTISATION)
        if not 0 <= as_number("sparsity", sparsity) <= 1:
            raise ValueError(f"sparsity: expected a number from 0 to 1, got {sparsity}")
        super().__init__(
            input_channel,
            output_channel,
            kernel_size,
            stride,
            padding,
            groups=groups,
            bias=bias,
            eta=eta,
        )
        self.quantize = quantize
        self.weight_bits = weight_bits
        self.sparsity = sparsity
        self.momentum = momentum
        self.quantize_v = quantize_v
        if sparsity:
            self.s = nn.Parameter(torch.rand_like(self.adder))
            self.register_buffer("adder_mask", (self.s > sparsity).to(self.adder.dtype))

    def forward(
        self, input: Tensor, ratio_out: Any = 1, ratio_in: Any = 1, ratio_g: Any = 1,
        kernel: Any = None,
    ) -> Tensor:  # fmt: skip
        """Upstream's other arguments select a part of the weight, and are refused."""
        slicing = {
            "ratio_out": ratio_out != 1,
            "ratio_in": ratio_in != 1,
            "ratio_g": ratio_g != 1,
            "kernel": kernel not in (None, self.kernel_size),
        }
        for name, asked in slicing.items():
            if asked:
                raise NotImplementedError(f"{name}: slicing the weight is not supported")
        if self.sparsity:
            # Through `data`, or an earlier call's backward pass would refuse the changed weight.
            self.adder.data.mul_(self.adder_mask)
        return super().forward(input)

    def _effective_weight(self) -> Tensor:
        return self.adder * self.adder_mask if self.sparsity else self.adder
