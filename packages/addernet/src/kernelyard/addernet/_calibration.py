"""Running typical inputs through a model, to fit its 8-bit layers to them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ._windowed import Windowed

_LEAST_SAMPLES = 16  # outputs of each filter, for their mean error to be more than noise

Observer = Callable[[Any, Tensor, Tensor], None]  # takes a layer, its input and its output


def _run_on_batch(model: nn.Module, batch: Any) -> None:
    """A model may take any kind of batch, so one that is no tensor is blamed only if it fails."""
    try:
        model(batch)
    except (AttributeError, TypeError) as error:
        if isinstance(batch, Tensor):
            raise
        kind = type(batch).__name__
        raise TypeError(f"calibration: the model does not take a batch of type {kind}") from error


@torch.no_grad()
def _run_observed(
    model: nn.Module, layers: Iterable[nn.Module], batches: Iterable[Any], observer: Observer
) -> None:
    """Runs the batches through the model, and calls `observer` after each of the layers."""

    def hook(layer: Any, arguments: Any, keywords: dict[str, Any], output: Tensor) -> None:
        input = arguments[0] if arguments else keywords["input"]
        if input.numel():
            observer(layer, input, output)

    def on_device(value: Any) -> Any:
        return value.to(next(model.parameters()).device) if isinstance(value, Tensor) else value

    hooks = [layer.register_forward_hook(hook, with_kwargs=True) for layer in layers]
    for batch in batches:
        if isinstance(batch, Mapping):
            model(**{name: on_device(value) for name, value in batch.items()})
        elif isinstance(batch, (tuple, list)):  # a loader's (input, label)
            model(on_device(batch[0]))
        else:
            _run_on_batch(model, on_device(batch))
    for handle in hooks:
        handle.remove()


def input_ranges(
    model: nn.Module, layers: Iterable[nn.Module], batches: Iterable[Any]
) -> dict[nn.Module, tuple[float, float]]:
    """The lowest and the highest input of each layer that the batches reach."""
    lows: dict[nn.Module, Tensor] = {}  # tensors, so that no batch waits for the GPU
    highs: dict[nn.Module, Tensor] = {}

    def widen(layer: nn.Module, input: Tensor, output: Tensor) -> None:
        low, high = input.min(), input.max()
        lows[layer] = torch.minimum(lows.get(layer, low), low)
        highs[layer] = torch.maximum(highs.get(layer, high), high)

    _run_observed(model, layers, batches, widen)
    return {layer: (float(lows[layer]), float(highs[layer])) for layer in lows}


def remove_mean_errors(
    model: nn.Module, quantized: Mapping[nn.Module, Any], batches: Iterable[Any]
) -> None:
    """Adds each filter's mean error on the batches to its offset.

    Rounding a weight shifts all its filter's outputs alike, so the offset can take that back.
    `quantized` maps the model's float layers to the `QuantizedAdder`s that will replace them.
    """

    def correct(layer: Windowed, input: Tensor, output: Tensor) -> None:
        channel_axis = -1 - layer._axes
        errors = (output.float() - quantized[layer](input)).movedim(channel_axis, -1)
        if errors.numel() >= _LEAST_SAMPLES * layer.out_channels > 0:
            quantized[layer].offset += errors.flatten(0, -2).mean(0)

    _run_observed(model, quantized, batches, correct)
