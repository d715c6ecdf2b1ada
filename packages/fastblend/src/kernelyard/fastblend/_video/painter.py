"""From a stretch's paint to finished frames: alpha, masks, and the footage behind them."""

from collections.abc import Iterator
from itertools import repeat

import torch
from torch import Tensor

from .._channels import (
    has_alpha,
    has_colour,
    is_transparent,
    laid_over,
    levels_with_channels,
    premultiplied,
    straight,
)
from .._frames import WHITE, as_levels, as_style, from_levels, resized, twice
from .._settings import Settings, beside_weights
from .._transfers import uploaded
from .chains import Chain, Key
from .guides import GuideFrame, Guides
from .masks import Masks
from .stretches import Stretch, most_held, painted


class Painter:
    """Makes the finished frames of each stretch of one video."""

    def __init__(
        self,
        guides: Guides,
        styles: dict[int, Tensor],
        under_keys: dict[int, GuideFrame],
        *,
        masks: Masks,
        settings: Settings,
        device: torch.device,
        dtype: torch.dtype,
        over_footage: bool,
    ) -> None:
        self._guides, self._styles, self._under_keys = guides, styles, under_keys
        self._masks, self._device, self._dtype = masks, device, dtype
        self._settings = beside_weights(settings, guides.weights)
        first = min(styles)
        self._exposed_channels = under_keys[first].exposed_channels(settings)
        height, width, self._channels = styles[first].shape
        self._size = height, width
        with_alpha = settings.premultiply and has_alpha(self._channels)
        self._is_layer = with_alpha and any(map(is_transparent, styles.values()))
        self._range = 0.0, float(WHITE)  # of a layer's levels
        if self._is_layer:
            extremes = [float(x) for style in styles.values() for x in as_levels(style).aminmax()]
            self._range = min(extremes), max(extremes)
        # Keys that are opaque throughout are painted without their alpha.
        self._painted_channels = self._channels - (with_alpha and not self._is_layer)
        channels = masks.result_channels(self._channels)
        footage_channels = under_keys[first].footage.shape[2]
        self._over_footage = over_footage and (self._is_layer or masks.as_alpha)
        if self._over_footage:
            channels = 3 if has_colour(channels) or has_colour(footage_channels) else 1
        self._shows_through = masks.is_given and not (self._is_layer or masks.as_alpha)
        is_convertible = max(footage_channels, self._channels) <= 4
        if (
            self._shows_through
            and footage_channels not in (1, self._channels)
            and not is_convertible
        ):
            raise ValueError("mask: the guide can show through only if it has the keys' channels")
        self.result_shape = torch.Size([height, width, channels])

    def frames(
        self, stretch: Stretch, guides: Iterator[GuideFrame]
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Yields each frame's paint, and its footage if `finish` needs that."""
        on_device: Iterator[GuideFrame] = (frame.copied_to(self._device) for frame in guides)
        footage: Iterator[Tensor | None] = repeat(None)
        if self._shows_through or self._over_footage:
            on_device, again = twice(on_device)
            footage = (frame.footage for frame in again)
        if stretch.is_key:  # it comes out as it was painted
            style = uploaded(self._styles[stretch.frames.start], self._device)
            yield as_levels(style), next(footage)
            return
        paints = painted(
            stretch,
            (self._guides.joined(frame, self._size) for frame in on_device),
            self._new_chain,
            held=most_held(self._size) if self._settings.temporal_weight else 0,
            by_trust=self._settings.vote == "sharp",
        )
        for paint, behind in zip(paints, footage, strict=False):
            yield self._with_keys_channels(paint), behind

    def _with_keys_channels(self, paint: Tensor) -> Tensor:
        if not self._is_layer:
            return levels_with_channels(paint, self._channels)
        # Dividing by a faint alpha can give any colour, and floats would keep it.
        layer = straight(paint).clamp_(*self._range)
        layer[..., -1].clamp_(0, WHITE)
        return layer

    def finish(self, paint: Tensor, footage: Tensor | None) -> Tensor:
        """Applies the next mask, and rounds."""
        behind = None if footage is None else as_levels(resized(footage, self._size))
        unchanged = None
        if self._shows_through and behind is not None:
            is_picture = self._channels <= 4
            unchanged = levels_with_channels(behind, self._channels) if is_picture else behind
        paint = self._masks.apply(paint, unchanged, premultiply=self._settings.premultiply)
        if self._over_footage and behind is not None:
            paint = laid_over(paint, behind)
        return from_levels(paint, self._dtype)

    def _new_chain(self, number: int, starts_at_key: bool) -> Chain:
        guide = self._guides.joined(self._under_keys[number].copied_to(self._device), self._size)
        style = as_style(uploaded(self._styles[number], self._device), self._dtype)
        style = style[..., : self._painted_channels].contiguous()
        key = Key(guide, premultiplied(style.float()) if self._is_layer else style)
        return Chain(
            key,
            self._settings,
            exposed_channels=self._exposed_channels,
            starts_at_key=starts_at_key,
        )
