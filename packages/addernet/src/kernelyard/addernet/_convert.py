"""Turning a convolutional network into an adder network."""

import warnings
from collections.abc import Iterable
from typing import Any

from torch import nn

from ._layers import Adder1d, Adder2d, AdderLinear, Trainable
from ._normalisation import unnormalised_layers
from ._surgery import listed, modules_outside, replaced

_CONVOLUTION_OPTIONS = (
    "in_channels",
    "out_channels",
    "kernel_size",
    "stride",
    "padding",
    "dilation",
    "groups",
    "padding_mode",
)
# These read their projections' weights without calling them, so adders could not take effect.
_ATTENTION_LAYERS = (nn.MultiheadAttention, nn.TransformerEncoderLayer)
_CONVOLUTIONS = (
    nn.Conv1d,
    nn.Conv2d,
    nn.Conv3d,
    nn.ConvTranspose1d,
    nn.ConvTranspose2d,
    nn.ConvTranspose3d,
)


def _adder_for(layer: Any, eta: float | None) -> Trainable:
    """A new adder with the shape, options, device and mode of a linear or convolutional layer."""
    options = {
        "bias": layer.bias is not None,
        "device": layer.weight.device,
        "dtype": layer.weight.dtype,
        "eta": eta,
    }
    adder: Trainable
    if isinstance(layer, nn.Linear):
        adder = AdderLinear(layer.in_features, layer.out_features, **options)
    else:
        options |= {name: getattr(layer, name) for name in _CONVOLUTION_OPTIONS}
        adder = Adder1d(**options) if isinstance(layer, nn.Conv1d) else Adder2d(**options)
    return adder.train(layer.training)


def convert(
    model: nn.Module,
    *,
    skip: str | Iterable[str] = (),
    linear: bool = False,
    eta: float | None = 0.2,
) -> nn.Module:
    """Swaps each `Conv1d` and `Conv2d` for an adder of its shape, in place, and returns the model.

    The adders start from random weights, since a convolution's mean nothing to them. It warns of
    those that no normalisation follows, which it finds by tracing the model or, if that fails,
    from the order of its modules.

    Args:
        skip: names of modules to leave, with all inside them. The paper keeps the first and last.
        linear: whether `Linear` layers are swapped too.
    """
    names = modules_outside(model, skip)
    kinds = (nn.Conv1d, nn.Conv2d, nn.Linear) if linear else (nn.Conv1d, nn.Conv2d)
    attention = [module for module in names if isinstance(module, _ATTENTION_LAYERS)]
    inside_attention = {inner for module in attention for inner in module.modules()}
    adders = {
        module: _adder_for(module, eta)
        for module in names
        if type(module) in kinds and module not in inside_attention  # a subclass may do more
    }
    similar = [module for module in names if isinstance(module, (*_CONVOLUTIONS, *kinds))]
    if left := [names[module] for module in similar if module not in adders]:
        warnings.warn(f"no adder can stand in for {listed(left)}; left as before", stacklevel=2)
    model = replaced(model, adders)
    if unnormalised := unnormalised_layers(model, set(adders.values())):
        which = listed(names[module] for module, adder in adders.items() if adder in unnormalised)
        warnings.warn(
            f"no normalisation follows {which}. An adder layer does not train without one: add"
            " one, or name the layer in `skip`",
            stacklevel=2,
        )
    return model
