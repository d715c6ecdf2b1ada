"""The public `match`, and the operator that holds its whole search."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from ._frames import UINT16_PER_LEVEL, as_levels
from ._limits import MAX_SIDE
from ._matching.pictures import Pictures, guides_in_8_bits, joined_guides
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
from ._settings import DEFAULTS, Settings, as_weight, patch_sizes, require_settings


class Match(NamedTuple):
    """The result of `match`.

    Attributes:
        nnf: [B, H, W, 2] int32: for each target pixel, the row and column of its source patch.
        style: [B, H, W, C] float32: the source's style, pulled through that field.
    """

    nnf: Tensor
    style: Tensor


ExtraGuide = tuple[Tensor, Tensor, float]  # the source's, the target's, and their weight


def _require_picture(name: str, picture: Tensor) -> None:
    if picture.dtype not in (torch.uint8, torch.uint16) and not picture.is_floating_point():
        raise TypeError(
            f"{name}: expected dtype uint8, uint16 or a float, got {dtype_name(picture)}"
        )
    require_rank(name, picture, "B", "H", "W", "C")
    _, height, width, channels = picture.shape
    if not (0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE and 0 < channels <= MAX_SIDE):
        raise ValueError(
            f"{name}: expected H, W and C of 1 to {MAX_SIDE}, got {list(picture.shape)}"
        )


def _checked_guides(extra_guides: Sequence[ExtraGuide], main: Tensor) -> list[ExtraGuide]:
    """Those that have any weight."""
    if not isinstance(extra_guides, (list, tuple)):
        raise TypeError(f"extra_guides: expected a list, got {type(extra_guides).__name__}")
    checked = []
    for number, guide in enumerate(extra_guides):
        name = f"extra_guides[{number}]"
        if not isinstance(guide, (list, tuple)) or len(guide) != 3:
            raise TypeError(f"{name}: expected (source, target, weight)")
        source, target, weight = guide
        for picture in (source, target):
            require_tensors(**{name: picture})
            require_same_device(source_guide=main, **{name: picture})
            _require_picture(name, picture)
            require_shape(name, picture, *main.shape[:3], source.shape[3])
        if as_weight(name, weight):
            checked.append((source, target, float(weight)))
    return checked


def _searchable(source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """A pair of guides as uint8 or as floats in 0..255."""
    if source.dtype == target.dtype == torch.uint16:
        return guides_in_8_bits(as_levels(source), as_levels(target))
    source, target = (as_levels(x) if x.dtype == torch.uint16 else x for x in (source, target))
    return source.detach(), target.detach()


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
        _require_picture(name, picture)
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
    deep_style: bool = False,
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
    prepare = Pictures.for_8_bit_search if deep_style else Pictures.in_one_dtype
    largest_patch = patch_sizes(settings)[0]
    level = run.through_pyramid(prepare(source_guide, target_guide, source_style, largest_patch))
    return level.field.int(), run.blend(level).style


def _empty_match(source_style: Tensor, **_: object) -> tuple[Tensor, Tensor]:
    """The results' shapes, which depend on no option."""
    nnf = source_style.new_empty((*source_style.shape[:3], 2), dtype=torch.int32)
    return nnf, source_style.new_empty(source_style.shape, dtype=torch.float32)


_operator = operators.define(
    "_match(Tensor source_guide, Tensor target_guide, Tensor source_style, str style_term,"
    " int patch_size, int iterations, float guide_weight, str search, str vote, int tracking,"
    " str initialize, int seed, bool deep_style=False) -> (Tensor nnf, Tensor style)",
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
    extra_guides: Sequence[ExtraGuide] = (),
) -> Match:
    """Finds each target's patches in its source by PatchMatch, and pulls the style through them.

    It never waits for the GPU, and the same seed gives the same result.

    Args:
        source_guide, target_guide: [B, H, W, C] as uint8, uint16, or floats in 0..255. The
            search runs in 8 bits, which is far faster, if no picture is in floats, the guides have
            at most twelve channels in all, and the style at most four.
        source_style: [B, H, W, any C]. The result is on its scale, and has all of uint16's bits.
        style_term: what a source patch's style is compared with: its target's "own" remapped
            style, the batch's "mean" of those, or, "pairwise", the patch that the other of items
            2n and 2n + 1 chose.
        extra_guides: a (source, target, weight) for each further guide, such as depth or edges.
            Its squared differences count `weight` times as much as the first guide's.
    """
    require_pictures(source_guide, target_guide, source_style, style_term)
    require_settings(settings)
    guides = [(source_guide, target_guide, 1.0), *_checked_guides(extra_guides, source_guide)]
    pairs = [_searchable(source, target) for source, target, _ in guides]
    weights = [weight for _, _, weight in guides]
    deep_style = source_style.dtype == torch.uint16
    nnf, style = _operator(
        joined_guides([source for source, _ in pairs], weights),
        joined_guides([target for _, target in pairs], weights),
        as_levels(source_style) if deep_style else source_style.detach(),
        style_term,
        settings.patch_size,
        settings.iterations,
        settings.guide_weight * max(weights),
        settings.search,
        settings.vote,
        settings.tracking,
        settings.initialize,
        settings.seed,
        deep_style,
    )
    return Match(nnf, style * UINT16_PER_LEVEL if deep_style else style)
