"""The pictures of a search, in the types that its kernels take."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._frames import WHITE, round_to_frame
from .._limits import MAX_PACKED_GUIDES, MAX_WIDE_PATCH, PACKED_CHANNELS


def _can_pack(guide: Tensor, style: Tensor, largest_patch: int) -> bool:
    most = MAX_PACKED_GUIDES if largest_patch <= MAX_WIDE_PATCH else PACKED_CHANNELS
    channels_fit = guide.shape[3] <= most and style.shape[3] <= PACKED_CHANNELS
    return guide.dtype == torch.uint8 and channels_fit


class Pictures(NamedTuple):
    """Each [B, H, W, C]. The first three are all uint8, and then are packed, or all float32."""

    source_guide: Tensor
    target_guide: Tensor
    source_style: Tensor
    deep_style: Tensor | None = None
    """The float32 levels that a uint8 style was rounded from. The last vote takes these."""
    gains: Tensor | None = None
    """[B, C] float32, which bring each source's guide to its target's exposure."""

    @classmethod
    def in_one_dtype(
        cls, source_guide: Tensor, target_guide: Tensor, source_style: Tensor, largest_patch: int
    ) -> "Pictures":
        """Keeps the pictures in 8 bits if all three can be packed, and else makes them float32."""
        given = source_guide, target_guide, source_style
        fit = _can_pack(source_guide, source_style, largest_patch)
        if fit and all(each.dtype == torch.uint8 for each in given):
            return cls(*given)
        return cls(*(each.float() for each in given))

    @classmethod
    def for_8_bit_search(
        cls, source_guide: Tensor, target_guide: Tensor, source_style: Tensor, largest_patch: int
    ) -> "Pictures":
        """`in_one_dtype`, but a style in floats does not keep 8-bit guides from being packed.

        Choosing among patches needs no more than 8 bits. Only the values that are copied do.
        """
        fit = _can_pack(source_guide, source_style, largest_patch)
        if fit and source_style.is_floating_point():
            return cls(source_guide, target_guide, round_to_frame(source_style), source_style)
        return cls.in_one_dtype(source_guide, target_guide, source_style, largest_patch)


def joined_guides(guides: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    """Joins guides [..., C] into one, whose squared differences count as `weights` say.

    The heaviest keeps its levels and the others are scaled down, so that 8 bits still hold them.
    The search makes up for this by multiplying its guide's weight by the heaviest's.
    """
    heaviest = max(weights)
    parts = []
    for guide, weight in zip(guides, weights, strict=True):
        scaled = guide if weight == heaviest else guide * (weight / heaviest) ** 0.5
        is_rounded = guide.dtype == torch.uint8 and scaled is not guide
        parts.append(round_to_frame(scaled, clamp=False) if is_rounded else scaled)
    return torch.cat(parts, -1) if len(parts) > 1 else parts[0]


def guides_in_8_bits(source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Rounds a pair of guides [B, H, W, C] that are finer than 8 bits, given as levels.

    Where an item spans under a quarter of the levels, as a depth map may, it is stretched first.
    """
    each_item = (1, 2, 3)
    low = torch.minimum(source.amin(each_item, True), target.amin(each_item, True))
    span = torch.maximum(source.amax(each_item, True), target.amax(each_item, True)) - low
    stretch = (WHITE / 2 / span).floor().clamp(1, WHITE)
    offset = torch.where(stretch > 1, -low * stretch, 0)
    source, target = (
        round_to_frame(torch.addcmul(offset, each, stretch), clamp=False)
        for each in (source, target)
    )
    return source, target
