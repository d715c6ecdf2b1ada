"""AdderNet's residual networks. Their first and last layers are ordinary convolutions."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ._layers import Adder2d
from ._ops import normalised
from ._runtime import as_int, is_plain_call, only_runs_forward
from ._windowed import Windowed, is_half_after, sparing_float32

__all__ = ["resnet18", "resnet20", "resnet50"]


class _LayerShape(NamedTuple):
    filters: int
    kernel: int
    stride: int = 1


def _adder(channels: int, shape: _LayerShape) -> Adder2d:
    padding = shape.kernel // 2
    return Adder2d(channels, shape.filters, shape.kernel, shape.stride, padding, bias=False)


class _Block(nn.Module):
    """A residual block: two 3x3 layers, or a bottleneck of three.

    Its modules are `conv1`, `bn1`, `conv2` and so on, as in the authors' checkpoints.
    """

    conv1: nn.Module
    rounds_output = False  # whether it returns half precision for half precision

    def __init__(self, channels: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        if bottleneck:
            shapes = [
                _LayerShape(width, kernel=1),
                _LayerShape(width, kernel=3, stride=stride),
                _LayerShape(4 * width, kernel=1),
            ]
        else:
            shapes = [_LayerShape(width, kernel=3, stride=stride), _LayerShape(width, kernel=3)]
        self.depth = len(shapes)
        self.filters = shapes[-1].filters
        layer_channels = channels
        for number, shape in enumerate(shapes, 1):
            self.add_module(f"conv{number}", _adder(layer_channels, shape))
            self.add_module(f"bn{number}", nn.BatchNorm2d(shape.filters))
            layer_channels = shape.filters
        # Drawn even if it goes unused, because that decides the weights that a seed gives.
        shortcut = _adder(channels, _LayerShape(self.filters, kernel=1, stride=stride))
        self.downsample = nn.Sequential()  # while it is empty, it returns its input
        if stride > 1 or channels != self.filters:
            self.downsample.extend([shortcut, nn.BatchNorm2d(self.filters)])

    def forward(self, input: Tensor) -> Tensor:
        x = self.conv1(input)
        for number in range(1, self.depth):
            x = normalised(getattr(self, f"bn{number}"), x, relu=True)
            x = getattr(self, f"conv{number + 1}")(x)
        output = normalised(getattr(self, f"bn{self.depth}"), x, self._shortcut(input), relu=True)
        return output.to(input.dtype) if self.rounds_output else output

    def _shortcut(self, input: Tensor) -> Tensor:
        path = self.downsample
        is_pair = type(path) is nn.Sequential and len(path) == 2
        if not (is_pair and is_plain_call(input) and only_runs_forward(path)):
            return path(input)
        adder, norm = path
        return normalised(norm, adder(input), relu=False)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """In half precision, the normalisations and what the adders give them stay in float32.

        A trained adder's outputs are a small signal on a large offset, which bfloat16 cannot hold.
        """
        self.rounds_output = is_half_after(
            fn, next(self.buffers(), torch.empty(0)), self.rounds_output
        )
        spared: set[int] = set()
        for module in self.modules():
            if isinstance(module, Windowed):
                module._feeds_float32, module.rounds_output = self.rounds_output, False
            elif isinstance(module, (nn.BatchNorm2d, nn.SyncBatchNorm, nn.GroupNorm)):
                parameters = list(module.parameters())
                spared.update(
                    map(id, [*parameters, *(x.grad for x in parameters), *module.buffers()])
                )
        sparing = sparing_float32(fn)

        def cast(tensor: Tensor) -> Tensor:
            return sparing(tensor) if id(tensor) in spared else fn(tensor)

        return super()._apply(cast, recurse)  # type: ignore[no-untyped-call, unused-ignore]


class _ResNet(nn.Sequential):
    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Drops the "module." that `DataParallel` put before the authors' checkpoints' keys."""
        for key in [key for key in state_dict if key.startswith(f"{prefix}module.")]:
            state_dict[prefix + key.removeprefix(f"{prefix}module.")] = state_dict.pop(key)
        super()._load_from_state_dict(state_dict, prefix, *rest)


def _resnet(
    depths: Sequence[int], num_classes: int, in_channels: int, *, small: bool, bottleneck: bool
) -> nn.Module:
    """`depths` counts the blocks of each stage. A `small` network has CIFAR's narrow stem."""
    num_classes = as_int("num_classes", num_classes, 1)
    in_channels = as_int("in_channels", in_channels, 1)
    if small:
        stem = nn.Conv2d(in_channels, 16, kernel_size=3, padding=1, bias=False)
    else:
        stem = nn.Conv2d(in_channels, 64, kernel_size=7, stride=2, padding=3, bias=False)
    channels = stem.out_channels
    parts: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=stem, bn1=nn.BatchNorm2d(channels), relu=nn.ReLU(inplace=True)
    )
    if not small:
        parts["maxpool"] = nn.MaxPool2d(kernel_size=3, stride=2, padding=1)
    for stage, depth in enumerate(depths):
        width = stem.out_channels * 2**stage
        blocks = parts[f"layer{stage + 1}"] = nn.Sequential()
        for number in range(depth):
            stride = 2 if stage > 0 and number == 0 else 1
            block = _Block(channels, width, stride, bottleneck)
            blocks.append(block)
            channels = block.filters
    parts["avgpool"] = nn.AdaptiveAvgPool2d(1)
    parts["fc"] = nn.Conv2d(channels, num_classes, 1, bias=False)
    parts["bn2"] = nn.BatchNorm2d(num_classes)
    parts["flatten"] = nn.Flatten()
    return _ResNet(parts)


def resnet20(num_classes: int = 10, *, in_channels: int = 3) -> nn.Module:
    """For CIFAR's 32x32 images. `load_state_dict` takes the authors' checkpoint as it is."""
    return _resnet([3, 3, 3], num_classes, in_channels, small=True, bottleneck=False)


def resnet18(num_classes: int = 1000, *, in_channels: int = 3) -> nn.Module:
    """For ImageNet's 224x224 images, with blocks of two 3x3 layers."""
    return _resnet([2, 2, 2, 2], num_classes, in_channels, small=False, bottleneck=False)


def resnet50(num_classes: int = 1000, *, in_channels: int = 3) -> nn.Module:
    """For ImageNet's 224x224 images, with bottleneck blocks."""
    return _resnet([3, 4, 6, 3], num_classes, in_channels, small=False, bottleneck=True)
