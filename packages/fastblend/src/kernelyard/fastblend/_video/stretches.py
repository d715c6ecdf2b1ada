"""The stretches of frames between keys, and how each is painted from the keys at its ends."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from .._frames import twice
from .._matching.level import Blended
from .._ops.motion import blur
from .chains import Chain

# Paint goes backwards from a key only through frames that are held in memory.
_MOST_HELD_PIXELS = 2**26
_LEAST_HELD, _MOST_HELD = 16, 64  # frames

# Two keys are mixed by how well each matches. Their tones go by that over a wide area, or grain in
# the footage would turn a difference between the keys into speckle.
_TONE_TRUST_RADIUS = 8
_DETAIL_TRUST_RADIUS = 1
_TONE_RADIUS = 4
_LEAST_TRUST = 1e-15
_MIXED_TOGETHER = 4  # frames


class Stretch(NamedTuple):
    """Consecutive frames of one scene: a key alone, or all those that lie between the same keys."""

    frames: range
    earlier: int | None  # the key just before them, or their own
    later: int | None  # the key just after them
    is_borrowed: bool = False  # whether `earlier` is instead the key of another scene

    @property
    def is_key(self) -> bool:
        return self.earlier == self.frames.start


def _nearest_key(scene: range, keys: Sequence[int]) -> int:
    middle = (scene[0] + scene[-1]) / 2
    nearest = min(keys, key=lambda key: abs(key - middle))
    warnings.warn(
        f"frames {scene[0]} to {scene[-1]} are a scene with no keyframe; they take"
        f" their style from frame {nearest}",
        stacklevel=2,
    )
    return nearest


def stretches_of(scenes: Sequence[range], keys: Sequence[int]) -> Iterator[Stretch]:
    """Covers a video in order. A scene with no key borrows the nearest, with a warning."""
    for scene in scenes:
        inside = [key for key in keys if key in scene]
        if not inside:
            yield Stretch(scene, _nearest_key(scene, keys), None, is_borrowed=True)
            continue
        for earlier, later in pairwise([None, *inside, None]):
            start = scene.start if earlier is None else earlier + 1
            if frames := range(start, scene.stop if later is None else later):
                yield Stretch(frames, earlier, later)
            if later is not None:
                yield Stretch(range(later, later + 1), later, None)


def most_held(size: Sequence[int]) -> int:
    """How many frames of this size paint is carried backwards through."""
    return max(_LEAST_HELD, min(_MOST_HELD_PIXELS // (size[0] * size[1]), _MOST_HELD))


def _towards_key(
    guides: Iterator[Tensor], count: int, held: int, new_chain: Callable[[bool], Chain]
) -> Iterator[Blended]:
    """Paints the `count` frames before a key, in their order.

    The last `held` are painted backwards from the key. Any before those are painted forwards, and
    that paint then dissolves into the other.
    """
    far = max(0, count - held)
    forwards = new_chain(False)
    yield from forwards.through(islice(guides, far))
    near = list(guides)
    backwards = list(new_chain(True).through(reversed(near)))
    overlap = held // 2 if far else 0
    for number, fading in enumerate(forwards.through(near[:overlap]), 1):
        style, trust = (
            x.lerp(y, number / (overlap + 1)) for x, y in zip(fading, backwards.pop(), strict=True)
        )
        yield Blended(style, trust)
    while backwards:
        yield backwards.pop()


def _joined(batches: Sequence[Blended]) -> Blended:
    return Blended(*(torch.cat(parts) for parts in zip(*batches, strict=True)))


def _mixed(earlier: Blended, later: Blended, shares: Tensor, *, by_trust: bool) -> Tensor:
    """`shares` [n] are the later key's. With `by_trust`, it gets more where it matched better."""
    shares = shares.view(-1, 1, 1, 1)
    if not by_trust:
        return earlier.style.lerp(later.style, shares)
    odds = later.trust.clamp(min=_LEAST_TRUST) / earlier.trust.clamp(min=_LEAST_TRUST)
    log_odds = odds.log_()[:, None] + shares.logit()
    of_tone, of_detail = (
        blur(log_odds, radius, tent=True).sigmoid_()
        for radius in (_TONE_TRUST_RADIUS, _DETAIL_TRUST_RADIUS)
    )
    difference = (later.style - earlier.style).movedim(3, 1)
    tone = blur(difference, _TONE_RADIUS, tent=True)
    return earlier.style + torch.addcmul(tone * of_tone, difference - tone, of_detail).movedim(1, 3)


def painted(
    stretch: Stretch,
    guides: Iterator[Tensor],
    new_chain: Callable[[int, bool], Chain],
    *,
    held: int,
    by_trust: bool,
) -> Iterator[Tensor]:
    """Yields the levels [H, W, C] of each frame of a stretch that is no key.

    Args:
        new_chain: takes a key's number, and whether the chain starts at that key.
        held: the most frames that paint goes backwards through.
    """
    frames, earlier, later, is_borrowed = stretch
    if later is None:
        assert earlier is not None
        yield from (each.style[0] for each in new_chain(earlier, not is_borrowed).through(guides))
        return
    guides, again = (guides, iter(())) if earlier is None else twice(guides)
    from_later = _towards_key(guides, len(frames), held, partial(new_chain, later))
    if earlier is None:
        yield from (each.style[0] for each in from_later)
        return
    from_earlier = new_chain(earlier, True).through(again)
    both = zip(from_earlier, from_later, strict=True)
    for first in frames[::_MIXED_TOGETHER]:
        sides = [_joined(side) for side in zip(*islice(both, _MIXED_TOGETHER), strict=True)]
        styles = sides[0].style
        steps = torch.arange(len(styles), dtype=styles.dtype, device=styles.device)
        shares = (steps + (first - earlier)) / (later - earlier)
        yield from _mixed(sides[0], sides[1], shares, by_trust=by_trust)
