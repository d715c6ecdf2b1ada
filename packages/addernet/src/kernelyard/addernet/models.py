"""AdderNet's residual networks. Their first and last layers are ordinary convolutions."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from ._layers import Adder2d
from ._runtime import as_int

__all__ = ["resnet18", "resnet20", "resnet50"]


def _adder(channels: int, filters: int, kernel: int, stride: int) -> Adder2d:
    return Adder2d(channels, filters, kernel, stride, kernel // 2, bias=False)


class _Block(nn.Module):
    """`conv1`, `bn1`, `conv2` and so on: two 3x3 layers, or a bottleneck of three."""

    def __init__(self, channels: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        layers = [(width, 3, stride), (width, 3, 1)]
        if bottleneck:
            layers = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        self.depth, self.filters = len(layers), channels
        for number, (filters, *window) in enumerate(layers, 1):
            self.add_module(f"conv{number}", _adder(self.filters, filters, *window))
            self.add_module(f"bn{number}", nn.BatchNorm2d(filters))
            self.filters = filters
        shortcut = [_adder(channels, self.filters, 1, stride), nn.BatchNorm2d(self.filters)]
        self.downsample = nn.Sequential(*shortcut * (stride > 1 or channels != self.filters))

    def forward(self, input: Tensor) -> Tensor:
        x = input
        for number in range(1, self.depth + 1):
            x = getattr(self, f"conv{number}")(x.relu_() if number > 1 else x)
            x = getattr(self, f"bn{number}")(x)
        x += self.downsample(input)
        return x.relu_()


class _ResNet(nn.Sequential):
    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """The authors saved theirs from inside `DataParallel`."""
        for key in [key for key in state_dict if key.startswith(f"{prefix}module.")]:
            state_dict[prefix + key.removeprefix(f"{prefix}module.")] = state_dict.pop(key)
        super()._load_from_state_dict(state_dict, prefix, *rest)


def _resnet(
    depths: Sequence[int], num_classes: int, in_channels: int, *, small: bool, bottleneck: bool
) -> nn.Module:
    num_classes = as_int("num_classes", num_classes, 1)
    first, window = (16, (3, 1, 1)) if small else (64, (7, 2, 3))
    parts: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv2d(as_int("in_channels", in_channels, 1), first, *window, bias=False),
        bn1=nn.BatchNorm2d(first),
        relu=nn.ReLU(inplace=True),
    )
    if not small:
        parts["maxpool"] = nn.MaxPool2d(3, 2, 1)
    channels = first
    for stage, depth in enumerate(depths):
        blocks = parts[f"layer{stage + 1}"] = nn.Sequential()
        for number in range(depth):
            block = _Block(channels, first << stage, 2 if stage and not number else 1, bottleneck)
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
    """For ImageNet."""
    return _resnet([2, 2, 2, 2], num_classes, in_channels, small=False, bottleneck=False)


def resnet50(num_classes: int = 1000, *, in_channels: int = 3) -> nn.Module:
    """For ImageNet."""
    return _resnet([3, 4, 6, 3], num_classes, in_channels, small=False, bottleneck=True)
