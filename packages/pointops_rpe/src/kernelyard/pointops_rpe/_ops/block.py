"""The operators that run a whole block of Point Transformer V3 on a GPU; csrc/block.h defines it.

`features` is float32, and `convolved` has the dtype that the products are made in. `geometry` is a
NeighbourTable's neighbours and order, a Patches' curve and bounds, and the table's owners if it has
any. Autograd sees only tensors that are arguments of their own, so each parameter is one.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .. import _C
from .._plugin import operators
from .._runtime import empty_like

MAX_CHANNELS = 512  # kMaxBlockChannels

_LAYERS = "conv", "cpe", "cpe_norm", "norm1", "qkv", "proj", "norm2", "fc1", "fc2"
_PARAMETERS_SCHEMA = "".join(f"Tensor {x}_weight, Tensor? {x}_bias, " for x in _LAYERS)
_CONSTANTS_SCHEMA = "Tensor[] geometry, int heads, SymInt patch_size, float scale, float[] epsilons"
_PARAMETERS = slice(3, 24)  # among the forward operator's arguments
# The parameters that may be None: qkv's bias, and the two scales and the table after the layers'.
OPTIONAL_PARAMETERS = frozenset(
    {2 * _LAYERS.index("qkv") + 1, *(2 * len(_LAYERS) + extra for extra in range(3))}
)

_Maybe = Tensor | None


def _empty_results(
    features: Tensor, convolved: Tensor, fc1_weight: Tensor, heads: int, **_: object
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The new features, the same rounded, and the two arrays that hold a BlockState."""
    points, channels = features.shape
    operands = convolved.new_empty(points, 10 * channels + 2 * fc1_weight.shape[0])
    floats = features.new_empty(points, 2 * channels + heads)
    return empty_like(features), empty_like(convolved), operands, floats


def _run(
    features: Tensor, convolved: Tensor, kept: _Maybe,
    conv_weight: Tensor, conv_bias: _Maybe, cpe_weight: Tensor, cpe_bias: _Maybe,
    cpe_norm_weight: Tensor, cpe_norm_bias: _Maybe, norm1_weight: Tensor, norm1_bias: _Maybe,
    qkv_weight: Tensor, qkv_bias: _Maybe, proj_weight: Tensor, proj_bias: _Maybe,
    norm2_weight: Tensor, norm2_bias: _Maybe, fc1_weight: Tensor, fc1_bias: _Maybe,
    fc2_weight: Tensor, fc2_bias: _Maybe, scale1: _Maybe, scale2: _Maybe, table: _Maybe,
    geometry: Sequence[Tensor], heads: int, patch_size: int, scale: float,
    epsilons: Sequence[float],
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    parameters = (
        conv_weight, conv_bias, cpe_weight, cpe_bias, cpe_norm_weight, cpe_norm_bias,
        norm1_weight, norm1_bias, qkv_weight, qkv_bias, proj_weight, proj_bias,
        norm2_weight, norm2_bias, fc1_weight, fc1_bias, fc2_weight, fc2_bias, scale1, scale2, table,
    )  # fmt: skip
    results = out, rounded, *saved = _empty_results(features, convolved, fc1_weight, heads)
    settings = heads, patch_size, scale, epsilons
    _C.run_block(features, convolved, kept, parameters, geometry, settings, saved, out, rounded)
    return results


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*output[2:], *inputs[1 : _PARAMETERS.stop])
    ctx.constants = inputs[_PARAMETERS.stop :]
    ctx.mark_non_differentiable(*output[2:])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, grad_out: _Maybe, grad_rounded: _Maybe, *_: object) -> tuple[Any, ...]:
    operands, floats, convolved, kept, *parameters = ctx.saved_tensors
    geometry, heads, patch_size, scale, epsilons = ctx.constants
    grad_features, grad_convolved, flat = _backward(
        convolved, kept, parameters, geometry, heads, patch_size, scale, epsilons,
        operands, floats, grad_out, grad_rounded,
    )  # fmt: skip
    parts = flat.split_with_sizes([0 if x is None else x.numel() for x in parameters])
    gradients = [
        None if x is None else part if x.dim() == 1 else part.view_as(x)
        for x, part in zip(parameters, parts, strict=True)
    ]
    # Where the dispatcher has taken a list apart, it wants a list of gradients for it.
    of_constants = ctx.needs_input_grad[_PARAMETERS.stop :]
    nothing = [[None] * len(x) if isinstance(x, list) else None for x in of_constants]
    return grad_features, grad_convolved, None, *gradients, *nothing


run_block = operators.define(
    f"_v3_block(Tensor features, Tensor convolved, Tensor? kept, {_PARAMETERS_SCHEMA}"
    f"Tensor? scale1, Tensor? scale2, Tensor? table, {_CONSTANTS_SCHEMA})"
    " -> (Tensor out, Tensor rounded, Tensor operands, Tensor floats)",
    kernel=_run,
    fake=_empty_results,
    setup=_setup,
    backward=_differentiate,
)


def _empty_gradients(
    convolved: Tensor, parameters: Sequence[_Maybe], floats: Tensor, **_: object
) -> tuple[Tensor, Tensor, Tensor]:
    """Those of the features, of `convolved`, and of all the parameters one after another."""
    size = sum(x.numel() for x in parameters if x is not None)
    return floats.new_empty(convolved.shape), empty_like(convolved), floats.new_empty(size)


def _run_backward(
    convolved: Tensor, kept: _Maybe, parameters: Sequence[_Maybe], geometry: Sequence[Tensor],
    heads: int, patch_size: int, scale: float, epsilons: Sequence[float],
    operands: Tensor, floats: Tensor, grad_out: _Maybe, grad_rounded: _Maybe,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    gradients = _empty_gradients(convolved, parameters, floats)
    _C.run_block_backward(
        convolved, kept, parameters, geometry, (heads, patch_size, scale, epsilons),
        (operands, floats), grad_out, grad_rounded, *gradients,
    )  # fmt: skip
    return gradients


_backward = operators.define(
    f"_v3_block_backward(Tensor convolved, Tensor? kept, Tensor?[] parameters, {_CONSTANTS_SCHEMA},"
    " Tensor operands, Tensor floats, Tensor? grad_out, Tensor? grad_rounded)"
    " -> (Tensor, Tensor, Tensor)",
    kernel=_run_backward,
    fake=_empty_gradients,
)
