"""Turning a convolutional network into an adder network."""

import warnings
from collections.abc import Iterable
from typing import Any, Literal

from torch import Tensor, nn

from ._functional import Gradient, as_eta
from ._layers import Adder1d, Adder2d, AdderLinear, Trainable
from ._normalisation import Fate, fates_of, registered_before_normalisation
from ._ops.adder import require_gradient
from ._runtime import require_choice
from ._surgery import listed, modules_outside, replaced
from ._windowed import LAYER_OPTIONS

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

_NO_STAND_IN = "no adder can stand in for {}; left as before"
_UNNORMALISED = "on at least one path, no normalisation follows {}. "
_UNKNOWN = "tracing cannot tell whether a normalisation follows {}. "
_OUTCOMES = {
    "keep": "An adder needs one before anything else uses its result, so they are left as before."
    ' With unnormalised="normalise" each becomes an adder and a batch normalisation',
    "swap": "An adder needs one before anything else uses its result: add one, or name the layer in"
    " `skip`",
}


class _FeatureNorm(nn.BatchNorm1d):
    """Batch normalisation of the last axis, which is where a linear layer has its features."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.reshape(-1, self.num_features)).view_as(input)


def _adder_for(layer: Any, eta: float | None, gradient: Gradient) -> Trainable:
    """A new adder with the shape, options, device and mode of a linear or convolutional layer."""
    options = {
        "bias": layer.bias is not None,
        "device": layer.weight.device,
        "dtype": layer.weight.dtype,
        "eta": eta,
        "gradient": gradient,
    }
    adder: Trainable
    if isinstance(layer, nn.Linear):
        adder = AdderLinear(layer.in_features, layer.out_features, **options)
    else:
        options |= {name: getattr(layer, name) for name in LAYER_OPTIONS}
        adder = Adder1d(**options) if isinstance(layer, nn.Conv1d) else Adder2d(**options)
    return adder.train(layer.training)


def _with_normalisation(adder: Trainable) -> nn.Module:
    weight = adder._operands()[0]
    kind = (_FeatureNorm, nn.BatchNorm1d, nn.BatchNorm2d)[adder._axes]
    norm = kind(adder.out_channels, device=weight.device, dtype=weight.dtype)
    return nn.Sequential(adder, norm).train(adder.training)


def _sorted_by_fate(model: nn.Module, layers: list[nn.Module]) -> dict[Fate, list[nn.Module]]:
    """`UNKNOWN` keeps those for which the order of the modules suggests no normalisation either."""
    fates = {model: Fate.UNNORMALISED} if model in layers else fates_of(model, layers)
    likely = registered_before_normalisation(model)
    groups: dict[Fate, list[nn.Module]] = {fate: [] for fate in Fate}
    for layer, fate in fates.items():
        groups[Fate.NORMALISED if fate is Fate.UNKNOWN and layer in likely else fate].append(layer)
    return groups


def convert(
    model: nn.Module,
    *,
    skip: str | Iterable[str] = (),
    linear: bool = False,
    eta: float | None = 0.2,
    gradient: Gradient = "surrogate",
    unnormalised: Literal["keep", "normalise", "swap"] = "keep",
) -> nn.Module:
    """Swaps each `Conv1d` and `Conv2d` for an adder of its shape, in place, and returns the model.

    The adders start from random weights, since a convolution's mean nothing to them.

    Args:
        skip: names of modules to leave, with all inside them. The paper keeps the first and last.
        linear: whether `Linear` layers are swapped too.
        eta, gradient: as for `adder2d`.
        unnormalised: what to do with a layer whose result is used before any normalisation, as in
            a squeeze-and-excite block. An adder does not train there. "keep" leaves the layer,
            "normalise" swaps it for an adder and a batch normalisation, and "swap" for an adder
            alone. A model that is itself one layer is never kept.
    """
    require_choice("unnormalised", unnormalised, "keep", "normalise", "swap")
    require_gradient(gradient)
    eta = as_eta(eta)
    names = modules_outside(model, skip)
    kinds = (nn.Conv1d, nn.Conv2d, nn.Linear) if linear else (nn.Conv1d, nn.Conv2d)
    attention = [module for module in names if isinstance(module, _ATTENTION_LAYERS)]
    inside_attention = {inner for module in attention for inner in module.modules()}
    # A subclass may do more than its base does.
    layers = [
        module for module in names if type(module) in kinds and module not in inside_attention
    ]
    by_fate = _sorted_by_fate(model, layers)
    bare = {*by_fate[Fate.UNNORMALISED], *by_fate[Fate.UNKNOWN]}
    swappable = {*by_fate[Fate.NORMALISED], *bare}
    if unnormalised == "keep" and model in bare:
        unnormalised = "swap"

    def warn(modules: list[nn.Module], message: str) -> None:
        if modules:
            warnings.warn(message.format(listed(names[each] for each in modules)), stacklevel=3)

    # The warnings come first, so that the model is unchanged if they are errors.
    similar = [module for module in names if isinstance(module, (*_CONVOLUTIONS, *kinds))]
    warn([each for each in similar if each not in swappable], _NO_STAND_IN)
    if unnormalised != "normalise":
        warn(by_fate[Fate.UNNORMALISED], _UNNORMALISED + _OUTCOMES[unnormalised])
        warn(by_fate[Fate.UNKNOWN], _UNKNOWN + _OUTCOMES[unnormalised])

    replacements: dict[nn.Module, nn.Module] = {}
    for layer in layers:
        if layer in swappable and not (layer in bare and unnormalised == "keep"):
            adder = _adder_for(layer, eta, gradient)
            gets_norm = layer in bare and unnormalised == "normalise"
            replacements[layer] = _with_normalisation(adder) if gets_norm else adder
    return replaced(model, replacements)
