"""What the float and the 8-bit layers share: `torch.nn`'s options, and inputs seen as images."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from ._runtime import as_int, require_choice, require_tensors

Size = int | Sequence[int]
Window = tuple[list[int], list[int], list[int], int]  # stride, padding, dilation and groups


def sizes(name: str, value: Size, axes: int, minimum: int) -> tuple[int, ...]:
    if not isinstance(value, (tuple, list)):
        return (as_int(name, value, minimum),) * axes
    if len(value) not in (1, axes):
        raise ValueError(f"{name}: expected an integer or a tuple of {axes}, got {value}")
    return tuple(as_int(name, value[axis % len(value)], minimum) for axis in range(axes))


class Windowed(nn.Module):
    """A layer over 2, 1 or no spatial axes. With none it is linear, and its channels come last."""

    def __init__(
        self, axes: int, in_channels: int, out_channels: int, kernel_size: Size = 1,
        stride: Size = 1, padding: Size | str = 0, dilation: Size = 1, groups: int = 1,
        padding_mode: str = "zeros",
    ) -> None:  # fmt: skip
        super().__init__()
        self._axes = axes
        self.in_channels = as_int("in_channels" if axes else "in_features", in_channels)
        self.out_channels = as_int("out_channels" if axes else "out_features", out_channels)
        self.kernel_size = sizes("kernel_size", kernel_size, axes, 1)
        self.stride = sizes("stride", stride, axes, 1)
        self.padding = padding if isinstance(padding, str) else sizes("padding", padding, axes, 0)
        self.dilation = sizes("dilation", dilation, axes, 1)
        self.groups = as_int("groups", groups, 1)
        self.padding_mode = padding_mode
        require_choice("padding_mode", padding_mode, "zeros", "reflect", "replicate", "circular")
        if isinstance(padding, str):
            require_choice("padding", padding, "same", "valid")
        if padding == "same" and max(self.stride) > 1:
            raise ValueError(f"padding: 'same' needs a stride of 1, got {stride}")
        if self.in_channels % self.groups or self.out_channels % self.groups:
            raise ValueError(
                f"groups: expected a divisor of {in_channels} and {out_channels}, got {groups}"
            )

    def forward(self, input: Tensor) -> Tensor:
        self._require_input(input)
        images = input if input.dim() == 4 and self._axes == 2 else self._as_images(input)
        padding, extra = self._padding()
        if any(extra):
            mode = "constant" if self.padding_mode == "zeros" else self.padding_mode
            images = nn.functional.pad(images, extra, mode)
        window = self._pair(self.stride), padding, self._pair(self.dilation), self.groups
        output = self._on_images(images, window)
        if images is input:
            return output
        leading = input.shape[: -1 - self._axes]
        return output.view(*leading, self.out_channels, *output.shape[4 - self._axes :])

    def extra_repr(self) -> str:
        usual = {"stride": 1, "padding": 0, "dilation": 1}
        shown = [f"{self.in_channels}, {self.out_channels}"]
        shown += [f"kernel_size={self.kernel_size}"] * bool(self._axes)
        for name, value in [
            *((name, (value,) * self._axes) for name, value in usual.items()),
            ("groups", 1),
            ("padding_mode", "zeros"),
        ]:
            shown += [f"{name}={getattr(self, name)!r}"] * (getattr(self, name) != value)
        return ", ".join(shown)

    def _on_images(self, images: Tensor, window: Window) -> Tensor:
        raise NotImplementedError

    def _as_images(self, tensor: Tensor) -> Tensor:
        """An input or a weight, with four axes."""
        batch = math.prod(tensor.shape[: -1 - self._axes])
        channels, *sides = tensor.shape[-1 - self._axes :]
        return tensor.reshape(batch, channels, *self._pair(sides))

    def _pair(self, values: Size, absent: int = 1) -> list[int]:
        """Users assign plain integers to a layer's attributes too."""
        given = [values] * self._axes if isinstance(values, int) else list(values)
        return [absent] * (2 - self._axes) + given

    def _padding(self) -> tuple[list[int], list[int]]:
        """What the kernel pads by itself, and what has to be added first, in `pad`'s order."""
        if isinstance(self.padding, str):
            reaches = zip(self._pair(self.kernel_size), self._pair(self.dilation), strict=True)
            rows, columns = ((k - 1) * d * (self.padding == "same") for k, d in reaches)
        else:
            rows, columns = (2 * side for side in self._pair(self.padding, 0))
        if self.padding_mode == "zeros":
            return [rows // 2, columns // 2], [0, columns % 2, 0, rows % 2]
        return [0, 0], [columns // 2, (columns + 1) // 2, rows // 2, (rows + 1) // 2]

    def _require_input(self, input: Tensor) -> None:
        require_tensors(input=input)
        spare = input.dim() - 1 - self._axes
        if spare < 0 or (self._axes and spare > 1) or input.shape[spare] != self.in_channels:
            axes = [["...", ""], ["N", ", L"], ["N", ", H, W"]][self._axes]
            raise ValueError(
                f"input: expected shape [{axes[0]}, {self.in_channels}{axes[1]}],"
                f" got {list(input.shape)}"
            )
