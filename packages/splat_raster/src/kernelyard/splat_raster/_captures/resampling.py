"""The renderer's cameras that stand in for a lens, and what they would have seen."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

WRAPPED_COLUMNS = 2  # at each side of a panorama: as far as a bicubic sample reaches


class Pixels(NamedTuple):
    """The planes of one picture, as in `View`."""

    image: Tensor
    alpha: Tensor | None = None
    mask: Tensor | None = None


class StandIn(NamedTuple):
    """A camera that the renderer has, in the place of a lens that it lacks."""

    intrinsics: Tensor
    """[3, 3]"""
    width: int
    height: int
    sources: Tensor | None
    """[height, width, 2]: each pixel's place in the photograph, from -1 to 1. None if the lens is
    a pinhole already."""
    model: Literal["pinhole", "fisheye"] = "pinhole"
    covered: Tensor | None = None
    """[height, width] bool: the pixels that the photograph reaches. None if it reaches all."""
    face: str | None = None
    """Which face of a panorama it is. Its `sources` then allow for the wrapped columns."""
    rotation: Tensor | None = None
    """[4, 4] float64, from the lens's axes to its own."""

    def _sample(self, planes: Tensor, mode: str) -> Tensor:
        """From the photograph's [H, W, C] uint8 to its own."""
        if self.sources is None:
            return planes
        if self.face:
            left, right = planes[:, :WRAPPED_COLUMNS], planes[:, -WRAPPED_COLUMNS:]
            planes = torch.cat([right, planes, left], 1)
        sampled = torch.nn.functional.grid_sample(
            planes.movedim(2, 0)[None].float(),
            self.sources[None],
            mode=mode,
            padding_mode="border",
            align_corners=False,
        )
        return sampled[0].movedim(0, 2).round().clamp(0, 255).byte().contiguous()

    def resample(self, photograph: Pixels) -> Pixels:
        """What this camera would have seen. A pixel counts if all that it is drawn from do."""
        image, alpha, mask = photograph
        if alpha is not None:
            alpha = self._sample(alpha[..., None], "bicubic")[..., 0]
        if mask is not None:
            mask = self._sample(255 * mask[..., None].byte(), "bilinear")[..., 0] == 255
        if self.covered is not None:
            mask = self.covered.clone() if mask is None else mask & self.covered
        return Pixels(self._sample(image, "bicubic"), alpha, mask)


def pixel_rays(intrinsics: Tensor, width: int, height: int) -> Tensor:
    """[height, width, 3] float64: where each pixel's centre lies on a pinhole's plane z = 1."""
    columns, rows = (torch.arange(side).double() + 0.5 for side in (width, height))
    x, y = torch.meshgrid(columns, rows, indexing="xy")
    rays: Tensor = torch.stack([x, y, torch.ones_like(x)], 2) @ intrinsics.inverse().T
    return rays
