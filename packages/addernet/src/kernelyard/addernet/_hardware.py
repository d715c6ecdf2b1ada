"""What a hardware design needs from a model: its count of operations, and its integers."""

import copy
import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from . import _ops
from ._quantize import QuantizedAdder
from ._runtime import HALVES, as_path, replacing, require_tensors
from ._surgery import require_module
from ._windowed import LAYER_OPTIONS

_FORMAT, _VERSION = "kernelyard.addernet.quantized", 1
_MANIFEST = "manifest"


class Operations(NamedTuple):
    """The arithmetic of one forward pass.

    Attributes:
        additions: subtractions count too, so an adder's term is two.
        multiplications: one for each term of a convolution or a matrix product.
    """

    additions: int
    multiplications: int


def _operations(flops: Mapping[Any, int]) -> Operations:
    """An adder's FLOPs are all additions. Those of any other layer are half of each kind."""
    adding = sum(flops.get(operator, 0) for operator in _ops.ADDING_OPERATORS)
    products = (sum(flops.values()) - adding) // 2
    return Operations(additions=adding + products, multiplications=products)


@torch.no_grad()
def _count(model: nn.Module, input: Tensor) -> tuple[Operations, dict[str, Operations]]:
    """The operations of the whole model, and of each 8-bit layer by its name."""
    require_module(model)
    require_tensors(input=input)
    # The copy can be hooked and put in eval mode. It shares the parameters.
    model = copy.deepcopy(model, {id(each): each for each in model.parameters()}).eval()
    names = {
        layer: name for name, layer in model.named_modules() if isinstance(layer, QuantizedAdder)
    }
    additions = dict.fromkeys(names.values(), 0)

    def add_call(layer: Any, arguments: Any, output: Tensor) -> None:
        additions[names[layer]] += 2 * output.numel() * layer.weight.shape[1:].numel()

    for layer in names:
        layer.register_forward_hook(add_call)
    # The counter of torch 2.4 ignores registered formulas, so it is handed ours.
    with FlopCounterMode(display=False, custom_mapping=_ops.FLOP_FORMULAS) as counter:
        model(input)
    whole = _operations(counter.get_flop_counts().get("Global", {}))
    return whole, {name: Operations(count, 0) for name, count in additions.items()}


def count_operations(model: nn.Module, input: Tensor) -> Operations:
    """The additions and multiplications of `model(input)` in eval mode, as AdderNet's paper counts.

    An adder's term is two additions. A convolution's or a matrix product's is one of each.
    Normalisations, activations, biases and the 8-bit layers' scaling are not counted.
    """
    return _count(model, input)[0]


def _as_array(tensor: Tensor) -> Any:
    return (tensor.float() if tensor.dtype in HALVES else tensor).numpy(force=True)


def save_quantized(model: nn.Module, path: str | os.PathLike[str], input: Tensor) -> None:
    """Saves a model from `quantize` as a NumPy archive, which needs neither torch nor this package.

    The archive has every tensor of the `state_dict` under its name, and `manifest`: JSON text with
    each 8-bit layer's options, and the count of operations.

    Args:
        path: the file, which usually ends in `.npz`.
        input: a batch, for which the operations are counted.
    """
    import numpy  # which the rest of the package does without

    require_module(model)
    file = as_path("path", path)
    if not any(isinstance(layer, QuantizedAdder) for layer in model.modules()):
        raise ValueError("model: it has no 8-bit layer. Pass what `quantize` returns")
    state = {name: x for name, x in model.state_dict().items() if isinstance(x, Tensor)}
    if _MANIFEST in state:
        raise ValueError(f"model: it has a tensor named {_MANIFEST!r}, which the archive needs")
    whole, layers = _count(model, input)

    def described(name: str) -> dict[str, Any]:
        layer = model.get_submodule(name)
        options = {option: getattr(layer, option) for option in LAYER_OPTIONS}
        return options | layers[name]._asdict()

    manifest = {
        "format": _FORMAT,
        "version": _VERSION,
        "input_shape": list(input.shape),
        **whole._asdict(),
        "layers": {name: described(name) for name in layers},
    }
    arrays = {name: _as_array(tensor) for name, tensor in state.items()}
    arrays[_MANIFEST] = numpy.array(json.dumps(manifest, default=int))
    with replacing(file) as unfinished, unfinished.open("wb") as stream:
        numpy.savez_compressed(stream, **arrays)
