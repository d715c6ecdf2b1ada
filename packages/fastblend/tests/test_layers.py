"""Alpha, masks, depth, further guides and large keys, in the functions on videos."""

import pytest
import torch

from kernelyard.fastblend import Settings, deflicker, interpolate


def flat(*colour, count=3):
    return torch.tensor(colour, dtype=torch.uint8).expand(count, 8, 10, -1)


def test_clear_pixels_lend_no_colour_to_an_average(device):
    red, clear_green = flat(200, 0, 0, 255)[0], flat(0, 255, 0, 0)[0]
    steady = deflicker(flat(9, count=2), [red, clear_green], device=device)
    painted = interpolate(flat(9), {0: red, 2: clear_green}, device=device)[1]
    for result in (steady, painted):
        assert (result.int() - torch.tensor([200, 0, 0, 128])).abs().max() <= 1
    plain = Settings(premultiply=False)
    assert deflicker(flat(9, count=2), [red, clear_green], settings=plain)[0, 0, 0, 0] == 100


def test_what_hides_under_a_moving_layer_does_not_show(device, pan):
    guide, truth, _ = pan(5)
    alpha = 255 * (truth[..., :1] > 125).byte()
    layers = [torch.cat([truth.where(alpha > 0, hidden), alpha], 3) for hidden in (0, 255)]
    for job in (
        lambda x: deflicker(guide, x, device=device),
        lambda x: interpolate(guide, {0: x[0]}, device=device),
    ):
        first, second = (x[..., :3] * (x[..., 3:] / 255) for x in map(job, layers))
        assert (first - second).abs().mean() < 0.05


def test_a_layer_in_floats_stays_within_its_keys_range(device, pan):
    guide, truth, _ = pan(5)
    layers = torch.cat([truth / 255, (truth[..., :1] > 125).float()], 3)
    keys = {0: layers[0], 4: layers[2]}
    result = interpolate(guide, keys, dtype=torch.float32, device=device)
    assert 0 <= result.min() <= result.max() <= 1


def test_an_opaque_key_with_alpha_is_just_a_key(pan):
    guide, truth, _ = pan(3)
    opaque, mask = torch.cat([truth[0], torch.full((40, 52, 1), 255).byte()], 2), truth[0, ..., 0]
    result = interpolate(guide, {0: opaque}, mask=mask)
    assert (result[..., :3].int() - interpolate(guide, {0: truth[0]}, mask=mask)).abs().max() <= 1
    assert (result[..., 3] == 255).all()


def test_a_mask_may_come_as_alpha_and_become_alpha(device):
    mask = flat(0, 0, 0, 0)[0].clone()
    mask[:, :4, 3] = 255
    guide, key, layer = flat(9, 9, 9), flat(200, 0, 0)[0], flat(200, 0, 0, 100)[0]

    def both_sides(function, *clips, **options):
        return function(guide, *clips, device=device, **options)[1, 0, [0, -1]].tolist()

    for form in (mask, mask[None], mask[None, ..., 3] / 255, [mask] * 3):
        assert both_sides(interpolate, {0: key}, mask=form) == [[200, 0, 0], [9, 9, 9]]
    assert both_sides(interpolate, {0: key[..., :1]}, mask=mask) == [[200], [9]]
    assert both_sides(interpolate, {0: layer}, mask=mask) == [[200, 0, 0, 100], [200, 0, 0, 0]]
    carried = [[200, 0, 0, 255], [200, 0, 0, 0]]
    assert both_sides(interpolate, {0: key}, mask=mask, mask_as_alpha=True) == carried
    assert both_sides(deflicker, [key] * 3, mask=mask, mask_as_alpha=True) == carried


@pytest.mark.parametrize("form", [torch.clone, list])
def test_a_masks_opaque_first_frame_goes_by_its_alpha_too(form):
    mask = flat(0, 0, 0, 255).clone()
    mask[2, ..., 3] = 0
    result = interpolate(flat(9), {0: flat(200)[0]}, mask=form(mask))
    assert result[:, 0, 0, 0].tolist() == [200, 200, 9]


@pytest.mark.parametrize("mode", ["fast", "balanced", "accurate"])
def test_16_bits_are_averaged_in_16(device, pan, mode):
    guide, truth, _ = pan(5)
    levels = 30_000 + truth.int()  # all within one 8-bit level
    style = (levels + torch.tensor([-20, 0, 20, 10, -10]).view(-1, 1, 1, 1)).to(torch.uint16)
    result = deflicker(guide, style, mode=mode, dtype=torch.uint16, device=device)
    assert result.dtype == torch.uint16
    assert (result.int() - levels)[:, :, 10:-10].abs().float().mean() < 1.5


def test_deep_keys_keep_their_depth_and_their_range(device, pan):
    guide, truth, _ = pan(4)
    bright = truth / 60 - 0.8  # from below black to far past white
    result = interpolate(guide, {0: bright[0], 3: bright[3]}, dtype=torch.float32, device=device)
    assert (result - bright)[:, :, 10:-10].abs().mean() < 2e-3
    with pytest.raises(ValueError, match=r"keyframes\[0\]: expected floats in 0..1"):
        interpolate(guide, {0: bright[0]})


def test_a_further_guide_tells_what_the_footage_cannot(device, pan):
    moving, truth, style = pan(4)
    blank, inner = torch.full_like(moving, 99), (slice(None), slice(None), slice(10, -10))
    extra_guides = [
        (iter(moving[..., 0]), 4),
        (moving.repeat(1, 1, 1, 2)[..., :4], 0.5),
        (style, 0),
    ]
    painted = interpolate(blank, {0: truth[0]}, extra_guides=extra_guides, device=device)
    assert (painted.float() - truth)[inner].abs().mean() < 1
    steady = deflicker(blank, truth, extra_guides=[(moving, 1)], device=device)
    assert (steady.float() - truth)[inner].abs().mean() < 1
    assert (deflicker(blank, truth, device=device).float() - truth)[inner].abs().mean() > 5


def test_larger_keys_can_keep_their_size(device, pan):
    guide, truth, _ = pan(3)
    large = truth.repeat_interleave(2, 1).repeat_interleave(2, 2)
    large[:, ::2] //= 2  # lines finer than the footage's pixels
    result = interpolate(guide, {0: large[0]}, size="keys", mask=torch.ones(40, 52), device=device)
    assert (result.float() - large)[:, :, 16:-16].abs().mean() < 2


@pytest.mark.parametrize(
    "function", [deflicker, lambda guide, **rest: interpolate(guide, {0: guide[0]}, **rest)]
)
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dtype": torch.int32}, ValueError, "dtype: expected torch.uint8"),
        ({"mask_as_alpha": True}, ValueError, "mask_as_alpha: expected a mask too"),
        ({"extra_guides": [flat(1)]}, TypeError, r"extra_guides\[0\]: expected \(frames, weight"),
        ({"extra_guides": [(flat(1), torch.nan)]}, ValueError, "expected a weight of 0 to 100"),
        ({"extra_guides": [(flat(1)[:2], 1)]}, ValueError, r"extra_guides\[0\] has only 2"),
        ({"extra_guides": [(flat(1)[:, 1:], 1)]}, ValueError, "expected the guide's size"),
    ],
)
def test_bad_options(function, options, error, message):
    with pytest.raises(error, match=message):
        function(flat(1, 2, 3), **options)
