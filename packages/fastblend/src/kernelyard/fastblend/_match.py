"""The public `match`, and the operator that holds its whole search."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from ._limits import MAX_SIDE
from ._matching.level import Pictures
from ._matching.search import Search, StyleTerm
from ._plugin import operators
from ._runtime import (
    dtype_name,
    require_choice,
    require_rank,
    require_same_device,
    require_shape,
    require_tensors,
)
from ._settings import DEFAULTS, Settings, require_settings


class Match(NamedTuple):
    """The result of `match`."""

    nnf: Tensor
    """[B, H, W, 2] int32: for each target pixel, the row and column of its source patch."""
    style: Tensor
    """[B, H, W, C] float32: the source's style, pulled through that field."""


def require_pictures(
    source_guide: Tensor, target_guide: Tensor, source_style: Tensor, style_term: str
) -> None:
    """Raises unless the three batches and the style term suit `match`."""
    named = {
        "source_guide": source_guide,
        "target_guide": target_guide,
        "source_style": source_style,
    }
    require_tensors(**named)
    require_same_device(**named)
    for name, picture in named.items():
        if picture.dtype != torch.uint8 and not picture.is_floating_point():
            raise TypeError(f"{name}: expected dtype uint8 or a float, got {dtype_name(picture)}")
        require_rank(name, picture, "B", "H", "W", "C")
        _, height, width, channels = picture.shape
        if not (0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE and 0 < channels <= MAX_SIDE):
            raise ValueError(
                f"{name}: expected H, W and C of 1 to {MAX_SIDE}, got {list(picture.shape)}"
            )
    require_shape("target_guide", target_guide, *source_guide.shape)
    require_shape("source_style", source_style, *source_guide.shape[:3], source_style.shape[3])
    require_choice("style_term", style_term, "own", "mean", "pairwise")
    if style_term == "pairwise" and source_guide.shape[0] % 2:
        raise ValueError(f"source_guide: pairs need an even batch, got {source_guide.shape[0]}")


def _match(
    source_guide: Tensor,
    target_guide: Tensor,
    source_style: Tensor,
    style_term: StyleTerm,
    patch_size: int,
    iterations: int,
    guide_weight: float,
    search: Literal["quick", "fastblend"],
    vote: Literal["sharp", "mean"],
    tracking: int,
    initialize: Literal["identity", "random"],
    seed: int,
) -> tuple[Tensor, Tensor]:
    settings = Settings(
        patch_size=patch_size,
        iterations=iterations,
        guide_weight=guide_weight,
        search=search,
        vote=vote,
        tracking=tracking,
        initialize=initialize,
        seed=seed,
    )
    run = Search(settings, style_term)
    level = run.through_pyramid(Pictures.in_one_dtype(source_guide, target_guide, source_style))
    return level.field.int(), run.blend(level).style


def _empty_match(source_style: Tensor, **_: object) -> tuple[Tensor, Tensor]:
    """The results' shapes, which depend on no option."""
    nnf = source_style.new_empty((*source_style.shape[:3], 2), dtype=torch.int32)
    return nnf, source_style.new_empty(source_style.shape, dtype=torch.float32)


_operator = operators.define(
    "_match(Tensor source_guide, Tensor target_guide, Tensor source_style, str style_term,"
    " int patch_size, int iterations, float guide_weight, str search, str vote, int tracking,"
    " str initialize, int seed) -> (Tensor nnf, Tensor style)",
    kernel=_match,
    fake=_empty_match,
)


def match(
    source_guide: Tensor,
    target_guide: Tensor,
    source_style: Tensor,
    *,
    style_term: StyleTerm = "own",
    settings: Settings = DEFAULTS,
) -> Match:
    """Finds each target's patches in its source by PatchMatch, and pulls the style through them.

    It never waits for the GPU, and the same seed gives the same result.

    Args:
        source_guide, target_guide: [B, H, W, C] in 0..255. If all three pictures are uint8 with at
            most four channels, the search runs in 8 bits, which is far faster.
        source_style: [B, H, W, any C].
        style_term: what a source patch's style is compared with: its target's "own" remapped
            style, the batch's "mean" of those, or, "pairwise", the patch that the other of items
            2n and 2n + 1 chose.
    """
    require_pictures(source_guide, target_guide, source_style, style_term)
    require_settings(settings)
    nnf, style = _operator(
        source_guide.detach(),
        target_guide.detach(),
        source_style.detach(),
        style_term,
        settings.patch_size,
        settings.iterations,
        settings.guide_weight,
        settings.search,
        settings.vote,
        settings.tracking,
        settings.initialize,
        settings.seed,
    )
    return Match(nnf, style)
