"""Running typical inputs through a model, to fit its 8-bit layers to them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ._windowed import Windowed

_LEAST_SAMPLES = 16  # for a mean error to be more than noise


@torch.no_grad()
def _watch(
    model: nn.Module, layers: Iterable[nn.Module], batches: Iterable[Any],
    watcher: Callable[[Any, Tensor, Tensor], None],
) -> None:  # fmt: skip
    """Runs the batches, and calls watcher(layer, input, output) after each of the layers."""

    def hook(layer: Any, arguments: Any, options: dict[str, Any], output: Tensor) -> None:
        input = arguments[0] if arguments else options["input"]
        if input.numel():
            watcher(layer, input, output)

    def moved(value: Any) -> Any:
        return value.to(next(model.parameters()).device) if isinstance(value, Tensor) else value

    hooks = [layer.register_forward_hook(hook, with_kwargs=True) for layer in layers]
    for batch in batches:
        if isinstance(batch, Mapping):
            model(**{name: moved(value) for name, value in batch.items()})
        else:
            model(moved(batch[0] if isinstance(batch, (tuple, list)) else batch))
    for handle in hooks:
        handle.remove()


def input_ranges(
    model: nn.Module, layers: Iterable[nn.Module], batches: Iterable[Any]
) -> dict[nn.Module, list[float]]:
    seen: dict[nn.Module, Tensor] = {}

    def widen(layer: nn.Module, input: Tensor, _: Tensor) -> None:
        reach = torch.stack([-input.min(), input.max()])
        seen[layer] = torch.maximum(seen.get(layer, reach), reach)

    _watch(model, layers, batches, widen)
    return {layer: [-float(reach[0]), float(reach[1])] for layer, reach in seen.items()}


def remove_mean_errors(
    model: nn.Module, layers: Mapping[nn.Module, Any], batches: Iterable[Any]
) -> None:
    """Rounding a weight shifts all its filter's outputs alike, so the offset can take that back."""

    def correct(layer: Windowed, input: Tensor, output: Tensor) -> None:
        errors = (output - layers[layer](input)).movedim(-1 - layer._axes, -1)
        if errors.numel() >= _LEAST_SAMPLES * layer.out_channels > 0:
            layers[layer].offset += errors.flatten(0, -2).mean(0)

    _watch(model, layers, batches, correct)
