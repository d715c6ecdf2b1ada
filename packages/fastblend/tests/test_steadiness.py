"""Paint that holds from frame to frame, exposure, and deflickering with no original."""

import pickle
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from kernelyard.fastblend import Settings, deflicker, interpolate, iter_interpolate
from kernelyard.fastblend._video import guides, stretches

ALONE = Settings(temporal_weight=0)
UNLEVELLED = Settings(level_exposure=False)


def texture(grain, height=48, width=96):
    coarse = torch.rand(1, 3, height // grain, width // grain)
    return functional.interpolate(coarse, (height, width), mode="bilinear")[0].movedim(0, 2)


def scene():
    return 40 + 150 * texture(12) + 30 * texture(2)


def panned(wall, count):
    """A pixel a frame."""
    return torch.stack([wall[:, n : n + 64] for n in range(count)])


def filmed(frames, grain=0):
    return (frames + grain * torch.randn(frames.shape)).round().clamp(0, 255).byte()


def change_along_pan(frames):
    frames = frames.cpu().float()
    return (frames[1:, :, 8:-9] - frames[:-1, :, 9:-8]).square().mean().sqrt()


def fine(frames):
    return frames.cpu().float().diff(dim=-2).abs().mean()


def error(frames, truth):
    return (frames.cpu().float() - truth).abs().mean()


@pytest.mark.parametrize("number", [0, 7])
def test_strokes_hold_on_footage_that_is_plain_and_grainy(device, number):
    guide = filmed(panned(100 + 60 * texture(12), 8), grain=2)
    key = filmed(panned(255 * texture(3), 8)[number])
    steady, alone = (
        interpolate(guide, {number: key}, settings=x, device=device) for x in (Settings(), ALONE)
    )
    assert change_along_pan(steady) < 0.5 * change_along_pan(alone)
    assert fine(steady[7 - number]) > 0.75 * fine(key)


def test_keys_that_differ_give_no_speckle(device):
    guide = filmed(scene().expand(3, -1, -1, -1), grain=3)
    keys = {0: torch.full_like(guide[0], 100), 2: torch.full_like(guide[0], 160)}
    between = interpolate(guide, keys, device=device)[1]
    assert fine(between) < 0.5
    assert abs(between.float().mean() - 130) < 5


def test_paint_reaches_a_far_key_without_a_jump(device, monkeypatch):
    monkeypatch.setattr(stretches, "_MOST_HELD", 6)
    monkeypatch.setattr(stretches, "_LEAST_HELD", 6)
    guide, truth = filmed(panned(scene(), 16)), filmed(panned(scene(), 16))
    for numbers in ([15], [0, 15]):
        result = interpolate(guide, {n: truth[n] for n in numbers}, device=device)
        assert (result.float() - truth)[:, :, 18:-18].abs().mean((1, 2, 3)).max() < 1


@pytest.mark.parametrize("ends", [[0], [-1], [0, -1]])
def test_painting_holds_a_bounded_number_of_frames(monkeypatch, most_held, ends):
    monkeypatch.setattr(stretches, "_MOST_HELD", 16)

    def peak(count):
        frames = torch.full((count, 5, 2, 3), 50, dtype=torch.uint8)
        keys = {end % count: frames[0] for end in ends}
        options = {"mask": frames[0], "cuts": [], "device": "cpu"}
        return most_held(guides, iter_interpolate, frames, keys, **options)

    assert 0 < peak(130) == peak(66) < 50


def test_boiling_strokes_are_steadied_and_keep_their_strength(device):
    wall = scene()
    guide = filmed(panned(wall, 9))
    strokes = torch.stack(
        [(texture(2, 48, 64) - 0.5) * 90 * (texture(4, 48, 64)[..., :1] > 0.6) for _ in guide]
    )
    style = filmed(panned(40 + 150 * texture(12), 9) + strokes)
    steady, alone = (
        deflicker(guide, style, settings=x, device=device) for x in (Settings(), ALONE)
    )
    assert change_along_pan(steady) < 0.75 * change_along_pan(alone)
    assert fine(steady) > 0.9 * fine(alone)


def test_a_change_of_exposure_does_not_move_the_paint(device):
    gains = torch.linspace(1, 0.75, 6).view(-1, 1, 1, 1)
    guide, truth = filmed(panned(scene(), 6) * gains), filmed(panned(scene(), 6))
    levelled, plain = (
        interpolate(guide, {0: truth[0]}, settings=x, device=device)[-1, :, :-8]
        for x in (Settings(), UNLEVELLED)
    )
    assert error(levelled, truth[-1, :, :-8]) < 1 < error(plain, truth[-1, :, :-8])


@pytest.mark.parametrize("mode", ["fast", "balanced"])
@pytest.mark.parametrize("style_fades", [True, False])
def test_a_fade_is_kept_as_far_as_the_style_has_it(device, mode, style_fades):
    gains = torch.linspace(2, 0, 12).clamp(max=1).view(-1, 1, 1, 1)
    gains = gains if style_fades else 0.5 + gains / 2
    guide = filmed(scene() * gains)
    style = filmed(scene() * (gains if style_fades else torch.ones_like(gains)))
    result = deflicker(guide, style, mode=mode, window=5, device=device)
    assert (result.float() - style).abs().mean((1, 2, 3)).max() < 3


@pytest.mark.parametrize("kind", ["flicker", "spike", "step", "beat"])
def test_a_clip_guides_itself(device, kind):
    gains = {
        "flicker": torch.tensor([1, 0.7, 1.1, 0.8, 1.05, 0.75, 0.9, 1.1, 0.7, 1]),
        "beat": 1 + 0.15 * torch.sin(torch.arange(16) * torch.pi / 4),
        "spike": 1 - 0.3 * (torch.arange(10) == 4),
        "step": 1 - 0.2 * (torch.arange(10) > 4),
    }[kind].view(-1, 1, 1, 1)
    truth = panned(scene(), len(gains))
    clip = filmed(truth * gains)
    result = deflicker(iter(clip), device=device)
    assert torch.equal(result, deflicker(clip, clip, cuts=[], device=device))
    assert change_along_pan(result) < change_along_pan(clip) / 4
    assert fine(result) > 0.95 * fine(clip)


def test_fastblends_settings_turn_it_all_off_even_in_an_old_pickle():
    settings = Settings.fastblend()
    assert (settings.temporal_weight, settings.level_exposure, settings.premultiply) == (
        0,
        False,
        False,
    )
    for expected in (settings, Settings(seed=3)):
        old = replace(expected)
        for name in ("temporal_weight", "level_exposure", "premultiply"):
            del vars(old)[name]
        assert pickle.loads(pickle.dumps(old)) == expected
    changed = replace(settings, temporal_weight=2)
    assert pickle.loads(pickle.dumps(changed)) == changed
