"""What the float and the 8-bit layers share: `torch.nn`'s options, and inputs seen as images."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Proxy

from ._ops.window import Window
from ._runtime import HALVES, as_int, require_choice, require_tensors
from ._symbolic import recorded_layer

Size = int | Sequence[int]

# The attributes from which a layer's window follows.
WINDOW_OPTIONS = ("kernel_size", "stride", "padding", "dilation", "groups", "padding_mode")
# Those that a layer has in common with the convolution, or the float layer, that it replaces.
LAYER_OPTIONS = ("in_channels", "out_channels", *WINDOW_OPTIONS)
# For a layer with 0, 1 or 2 spatial axes.
_INPUT_SHAPES = ("[..., {channels}]", "[N, {channels}, L]", "[N, {channels}, H, W]")


def sizes(name: str, value: Size, axes: int, minimum: int) -> tuple[int, ...]:
    """An option that is given once, or once for each spatial axis."""
    if not isinstance(value, (tuple, list)):
        return (as_int(name, value, minimum),) * axes
    if len(value) not in (1, axes):
        raise ValueError(f"{name}: expected an integer or a tuple of {axes}, got {value}")
    return tuple(as_int(name, value[axis % len(value)], minimum) for axis in range(axes))


def _window_for(
    axes: int,
    *,
    kernel_size: Size,
    stride: Size,
    padding: Size | str,
    dilation: Size,
    groups: int,
    padding_mode: str,
) -> tuple[Window, tuple[int, ...] | None]:
    """The kernel's window, and any padding that has to be added first, in `pad`'s order."""

    def pair(name: str, value: Size, minimum: int) -> tuple[int, ...]:
        """An axis that the layer lacks has the minimum, which leaves an image as it is."""
        return (minimum,) * (2 - axes) + sizes(name, value, axes, minimum)

    dilations = pair("dilation", dilation, 1)
    # The rows and the columns of padding, on both sides together.
    if not isinstance(padding, str):
        rows, columns = (2 * side for side in pair("padding", padding, 0))
    elif padding == "same":
        kernel = pair("kernel_size", kernel_size, 1)
        rows, columns = ((size - 1) * step for size, step in zip(kernel, dilations, strict=True))
    else:
        require_choice("padding", padding, "same", "valid")
        rows = columns = 0
    if padding_mode == "zeros":  # the kernel pads with zeros, but only evenly
        by_kernel, beforehand = (rows // 2, columns // 2), (0, columns % 2, 0, rows % 2)
    else:
        by_kernel = (0, 0)
        beforehand = (columns // 2, (columns + 1) // 2, rows // 2, (rows + 1) // 2)
    window = Window(pair("stride", stride, 1), by_kernel, dilations, as_int("groups", groups, 1))
    return window, beforehand if any(beforehand) else None


def is_half_after(cast: Callable[[Tensor], Tensor], like: Tensor, was_half: bool) -> bool:
    """Whether a module is in half precision after `Module._apply(cast)`, which may only move it."""
    before = like.new_empty(0, dtype=torch.float16 if was_half else torch.float32)
    return cast(before).dtype in HALVES


def sparing_float32(cast: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """The cast, except that a tensor which it would round to half precision is only moved."""

    def spare(tensor: Tensor) -> Tensor:
        result = cast(tensor)
        return tensor.to(result.device) if result.dtype in HALVES else result

    return spare


class Windowed(nn.Module):
    """A layer over 2, 1 or no spatial axes. With none it is linear, and its channels come last.

    Its window is checked and worked out when an option is set, which keeps that out of each call.
    """

    rounds_output = False
    """Whether the output gets the input's dtype, as the rest of a half-precision model needs.

    Casting the layer sets it. While it is false, half-precision inputs give float32.
    """
    _feeds_float32 = False  # whether its owner keeps the normalisation that follows in float32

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
        self._update_window()
        if padding == "same" and max(self.stride) > 1:
            raise ValueError(f"padding: 'same' needs a stride of 1, got {stride}")
        if self.in_channels % self.groups or self.out_channels % self.groups:
            raise ValueError(
                f"groups: expected a divisor of {in_channels} and {out_channels}, got {groups}"
            )

    def forward(self, input: Tensor) -> Tensor:
        if isinstance(input, Proxy):
            return self._traced(input)
        leading_axes = self._leading_axes(input)
        is_image_batch = leading_axes == 1 and self._axes == 2
        images = input if is_image_batch else self._as_images(input)
        output = self._slide(images)
        if is_image_batch:
            return output
        sides = output.shape[4 - self._axes :]
        return output.view(*input.shape[:leading_axes], self.out_channels, *sides)

    def extra_repr(self) -> str:
        shown = [f"{self.in_channels}, {self.out_channels}"]
        if self._axes:
            shown.append(f"kernel_size={self.kernel_size}")
        defaults = {
            "stride": (1,) * self._axes,
            "padding": (0,) * self._axes,
            "dilation": (1,) * self._axes,
            "groups": 1,
            "padding_mode": "zeros",
        }
        for name, default in defaults.items():
            if getattr(self, name) != default:
                shown.append(f"{name}={getattr(self, name)!r}")
        return ", ".join(shown)

    def __setattr__(self, name: str, value: Any) -> None:
        """Users change a finished layer's options too, as they do those of `nn.Conv2d`."""
        if name in WINDOW_OPTIONS and "_window" in vars(self):
            if isinstance(value, Iterable) and not isinstance(value, str):
                value = tuple(value)  # a list or an array could be changed in place, unseen
            self._update_window(**{name: value})
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        """Pickles hold the options alone, so the window's form is free to change."""
        state = nn.Module.__getstate__(self)
        del state["_window"], state["_extra_padding"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        nn.Module.__setstate__(self, state)
        self._update_window()

    def _update_window(self, **changes: Any) -> None:
        options = {name: getattr(self, name) for name in WINDOW_OPTIONS} | changes
        self._window, self._extra_padding = _window_for(self._axes, **options)

    def _slide(self, images: Tensor) -> Tensor:
        if self._extra_padding is not None:
            mode = "constant" if self.padding_mode == "zeros" else self.padding_mode
            images = nn.functional.pad(images, self._extra_padding, mode)
        output = self._on_images(images, self._window)
        return output.to(images.dtype) if self.rounds_output else output

    def _traced(self, input: Any) -> Any:
        """`forward` for `torch.fx`, which does not know how many axes the input has."""
        if (call := recorded_layer(self, Windowed.forward, input)) is not None:
            return call
        axes = self._axes
        # Proxies of shapes can be added, but not unpacked.
        image_shape = (-1, self.in_channels, *(1,) * (2 - axes))
        output = self._slide(input.reshape(image_shape + input.shape[input.dim() - axes :]))
        leading = input.shape[: -1 - axes] + (self.out_channels,)  # noqa: RUF005
        return output.reshape(leading + output.shape[4 - axes :])

    def _on_images(self, images: Tensor, window: Window) -> Tensor:
        """The layer itself, from [N, C, H, W] to [N, M, OH, OW]."""
        raise NotImplementedError

    def _as_images(self, tensor: Tensor) -> Tensor:
        """An input or a weight as [N, C, H, W]. Leading axes are joined; absent sides are 1."""
        batch = math.prod(tensor.shape[: -1 - self._axes])
        channels, *sides = tensor.shape[-1 - self._axes :]
        return tensor.reshape(batch, channels, *(1,) * (2 - self._axes), *sides)

    def _leading_axes(self, input: Tensor) -> int:
        """Checks the input's shape, and returns how many axes come before its channels."""
        if not isinstance(input, Tensor):
            require_tensors(input=input)
        shape = input.shape
        leading = len(shape) - 1 - self._axes
        if leading < 0 or (self._axes and leading > 1) or shape[leading] != self.in_channels:
            expected = _INPUT_SHAPES[self._axes].format(channels=self.in_channels)
            raise ValueError(f"input: expected shape {expected}, got {list(shape)}")
        return leading
