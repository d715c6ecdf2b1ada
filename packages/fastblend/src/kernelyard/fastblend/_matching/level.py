"""One level of a pyramid: its images, its field and that field's errors."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._limits import MAX_MOVES, MAX_PACKED_GUIDES, PACKED_CHANNELS
from .._ops import matching
from .._ops.matching import Geometry, Move
from .cancelling import stop_if_cancelled
from .pictures import Pictures


class Blended(NamedTuple):
    """The result of a search."""

    style: Tensor  # [B, H, W, C] float32: the source's style, remapped to the target
    trust: Tensor  # [B, H, W] in 0..1: how well the guides agree there; 1 after a plain vote


class Level:
    """The pictures at one size, with a field between them. No method waits for the device.

    Attributes:
        source, target: images as `_ops.matching` describes them. The target's style is the
            result of the latest vote.
        field: [B, H, W, 2] int16. It is undefined until `start`.
        errors: [B, H, W] float32. They are undefined until an `improve` that rescores.
    """

    def __init__(self, pictures: Pictures, height: int, width: int, largest_patch: int) -> None:
        guide, target_guide, style, self._deep_style, gains = pictures
        batch = guide.shape[0]
        self._guide_channels, self._style_channels = guide.shape[3], style.shape[3]
        if guide.dtype == torch.uint8:  # the guide takes one 32-bit word or three
            is_wide = self._guide_channels > PACKED_CHANNELS
            first_style = MAX_PACKED_GUIDES if is_wide else PACKED_CHANNELS
            channels = first_style + PACKED_CHANNELS
        else:
            first_style = self._guide_channels
            channels = self._guide_channels + self._style_channels
        pad = largest_patch // 2
        self.geometry = Geometry(height, width, pad, first_style, largest_patch)

        image_shape = batch, height + 2 * pad, width + 2 * pad, channels
        self.source, self.target = guide.new_empty(image_shape), guide.new_empty(image_shape)
        matching.shrink(self.geometry, guide, style, gains=gains, result=self.source)
        matching.shrink(self.geometry, target_guide, None, result=self.target)
        self.field = guide.new_empty((batch, height, width, 2), dtype=torch.int16)
        self.errors = guide.new_empty((batch, height, width), dtype=torch.float32)
        self._next_field = torch.empty_like(self.field)

    def set_patch_size(self, patch_size: int) -> None:
        """Narrows the patch, which starts as `largest_patch`. The errors are then out of date."""
        self.geometry = self.geometry._replace(patch_size=patch_size)

    def start(
        self,
        coarse_field: Tensor | None,
        *,
        random: bool = False,
        stretch: bool = False,
        seed: int = 0,
    ) -> None:
        """Sets the field from the coarser level's; without one, at random or to the identity."""
        matching.start(
            self.geometry,
            coarse_field,
            random=random,
            stretch=stretch,
            seed=seed,
            result=self.field,
        )

    def vote(self, field: Tensor, *, batch_mean: bool) -> None:
        """Sets each target's style to its source's, remapped, or to the batch's mean of those."""
        stop_if_cancelled()
        matching.vote(self.geometry, self.source, field, target=self.target)
        if batch_mean:
            styles = self.target[..., self.geometry.guide_channels :]
            mean = styles.mean(0, dtype=torch.float32)
            styles.copy_(mean if styles.is_floating_point() else mean.round_())

    def improve(
        self,
        moves: Sequence[Move],
        guide_weight: float,
        *,
        rescore: bool = False,
        pairwise: bool = False,
        given: Tensor | None = None,
    ) -> None:
        """Tries any number of moves, as `matching.improve` does. With none, it only rescores."""
        for first in range(0, len(moves) or 1, MAX_MOVES):
            stop_if_cancelled()
            matching.improve(
                self.geometry,
                self.source,
                self.target,
                self.field,
                moves[first : first + MAX_MOVES],
                given=given,
                rescore=rescore and first == 0,
                pairwise=pairwise,
                guide_weight=guide_weight,
                errors=self.errors,
                result=self._next_field,
            )
            self.field, self._next_field = self._next_field, self.field

    def propose(self, move: Move) -> Tensor:
        """Returns the candidates of one move as a field, without scoring or keeping them."""
        candidates = torch.empty_like(self.field)
        matching.improve(
            self.geometry,
            self.source,
            self.target,
            self.field,
            [move],
            given=None,
            rescore=False,
            pairwise=False,
            guide_weight=0.0,
            errors=None,
            result=candidates,
        )
        return candidates

    def blend(self, guide_weight: float | None = None) -> Blended:
        """Remaps the source's style through the field, by a plain mean of the votes.

        Given the `guide_weight` that the errors were measured with, the vote is sharp instead:
        better matches count for more.
        """
        style = self.errors.new_empty((*self.errors.shape, self._style_channels))
        trust = torch.empty_like(self.errors)
        errors, error_scale, difference_scale = None, 0.0, 0.0
        if guide_weight is not None:
            # The scales turn both kinds of sum into a mean of squared levels.
            weighted_channels = guide_weight * self._guide_channels + self._style_channels
            errors = self.errors
            error_scale = 1 / (self.geometry.patch_size**2 * weighted_channels)
            difference_scale = 1 / self._guide_channels
        matching.blend(
            self.geometry,
            self.source,
            self.target,
            self.field,
            deep_style=self._deep_style,
            errors=errors,
            error_scale=error_scale,
            difference_scale=difference_scale,
            style=style,
            trust=trust,
        )
        return Blended(style, trust)
