"""Steadying a flickering video with the motion of its steady original."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, groupby
from typing import Literal

import torch
from torch import Tensor

from .._frames import (
    Frames,
    Picture,
    beside,
    collected,
    frames_of,
    uploaded,
)
from .._matching.batches import Puller
from .._plugin import choose_device
from .._runtime import Group, Ranks, as_int, eager, eagerly, require_choice
from .._settings import DEFAULTS, Settings, require_settings
from .cuts import Cuts, checked_cuts, with_scenes
from .detail import restore_detail
from .masks import Masks
from .sharing import Result, exchanged, owns
from .windows import Frame, Windows

Mode = Literal["fast", "balanced", "accurate"]
_ALONE = Ranks()


def steadied(
    guide: Frames, style: Frames, mode: str, window: int, settings: Settings,
    device: torch.device | str | None, *, masks: Masks, cuts: frozenset[int] | None,
    batch_size: int | None = None, ranks: Ranks = _ALONE,
) -> Iterator[Tensor]:  # fmt: skip
    pairs = beside(frames_of("guide", guide), "style", frames_of("style", style))
    first = next(pairs, None)
    if first is None:
        return
    where, home, shape = choose_device(device, first[0]), first[1].device, first[1].shape
    puller = Puller(settings, "mean" if mode == "accurate" else "own", batch_size)
    # The copies are made before the cut detector reads ahead; it looks at the frame as given.
    copies = ((g, uploaded(g, where), uploaded(s, where)) for g, s in chain([first], pairs))

    def finished(means: Tensor, styles: Tensor, sizes: list[int]) -> list[Tensor]:
        if settings.vote == "sharp" and max(sizes) > 1:
            means = restore_detail(
                means, styles, uploaded(torch.tensor(sizes, device="cpu"), where)
            )
        return [masks.applied(*both) for both in zip(means, styles, strict=True)]

    def results() -> Iterator[Result]:
        done = 0
        for _, scene in groupby(with_scenes(copies, cuts), lambda numbered: numbered[0]):
            windows = Windows((Frame(*x[1:]) for _, x in scene), window, puller, mode == "fast")
            for averages in windows.averages(partial(owns, ranks, done)):
                made = finished(*averages) if averages else [masks.skipped(shape)]
                done += len(made)
                del averages  # before the next take their memory
                yield from made

    yield from (frame.to(home) for frame in exchanged(results(), ranks, where))


@eager
def iter_deflicker(
    guide: Frames,
    style: Frames,
    *,
    mode: Mode = "fast",
    window: int = 15,
    mask: Picture | Frames | None = None,
    cuts: Cuts = "detect",
    settings: Settings = DEFAULTS,
    device: torch.device | str | None = None,
    group: Group | None = None,
) -> Iterator[Tensor]:
    """Yields the frames of `deflicker`, in memory that does not depend on their number."""
    require_choice("mode", mode, "fast", "balanced", "accurate")
    require_settings(settings)
    options = mode, as_int("window", window), settings, device
    masks, given_cuts, ranks = Masks(mask), checked_cuts(cuts), Ranks(group)
    return eagerly(steadied(guide, style, *options, masks=masks, cuts=given_cuts, ranks=ranks))


@eager
def deflicker(
    guide: Frames,
    style: Frames,
    *,
    mode: Mode = "fast",
    window: int = 15,
    mask: Picture | Frames | None = None,
    cuts: Cuts = "detect",
    settings: Settings = DEFAULTS,
    device: torch.device | str | None = None,
    group: Group | None = None,
) -> Tensor:
    """Averages each frame of `style` with its neighbours, moved as `guide` moves.

    Args:
        guide, style: as many frames of one size: lists, arrays, tensors or iterators of tensors,
            arrays or PIL images. A frame is [H, W] or [H, W, C]: uint8, uint16, or floats in 0..1.
        mode: "fast" shares work between windows, "balanced" matches every pair of frames, and
            "accurate" also draws a window's matches towards one style.
        window: the frames on each side that a frame is averaged with.
        mask: one picture or one for each frame, white where the result replaces `style`.
        cuts: the frames that start a scene, which no window crosses. `[]` is one scene.
        device: where the work is done; by default, on a GPU if there is one.
        group: `torch.distributed` processes that all make this call. They share the work by
            ranges of 64 frames, and each gets the whole result.

    Returns:
        [n, H, W, C] uint8, on the device of `style`.
    """
    return collected(
        iter_deflicker(
            guide, style, mode=mode, window=window, mask=mask, cuts=cuts, settings=settings,
            device=device, group=group,
        )
    )  # fmt: skip
