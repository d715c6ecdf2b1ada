import math
from functools import partial

import torch

from kernelyard import fastblend
from kernelyard.fastblend import Settings, deflicker, interpolate, match, reference
from kernelyard_testing.properties import for_each_case


def check_kernel(draw, name, *arguments):
    size, patch, pad = (draw.size(2, 0), draw.size(9), draw.size(34)), 2 * draw.size(3, 0) + 1, 0
    if draw.chance(0.3):
        pad = draw.size(3)
    channels = draw.choice([3, 3, draw.size(9)])
    image = size[0], size[1] + 2 * pad, size[2] + 2 * pad, channels
    draw.dtype = draw.choice([torch.float32, torch.float32, torch.float16, torch.bfloat16])

    def field():
        rows, columns = (draw.indices(limit, *size) for limit in size[1:])
        return torch.stack([rows, columns.to(rows)], 3)

    named = {n: field() if n.startswith("nnf") else draw.floats(*image) for n in arguments}
    ours, exact = (
        partial(getattr(x, name), patch_size=patch, pad_size=pad) for x in (fastblend, reference)
    )
    axis = draw.randrange(2)
    fields = {n: (x[..., axis], size[1 + axis]) for n, x in named.items() if n.startswith("nnf")}
    if bad := draw.misdirect(**fields):
        return draw.refused(ours, named.values(), bad)
    draw.poison(*(x for n, x in named.items() if n not in fields), values=(math.nan, math.inf))
    return draw.compare(ours, exact, list(named.values()), gradients=False)


@for_each_case
def test_remap(draw):
    check_kernel(draw, "remap", "source", "nnf")


@for_each_case
def test_patch_error(draw):
    check_kernel(draw, "patch_error", "source", "nnf", "target")


@for_each_case
def test_pairwise_patch_error(draw):
    check_kernel(draw, "pairwise_patch_error", "source_a", "nnf_a", "source_b", "nnf_b")


def any_settings(draw, **fixed):
    choices = {
        "patch_size": 2 * draw.size(3, 0) + 1,
        "iterations": draw.size(2),
        "search": draw.choice(["quick", "fastblend"]),
        "vote": draw.choice(["sharp", "mean"]),
        "tracking": draw.size(2, 0),
        "initialize": draw.choice(["identity", "random"]),
        "seed": draw.getrandbits(40),
    }
    return Settings(**choices | fixed)


@for_each_case
def test_a_match_is_the_style_through_a_field_that_lies_inside(draw):
    term, settings = draw.choice(["own", "mean", "pairwise"]), any_settings(draw, vote="mean")
    size = draw.size(2, 0) * (1 + (term == "pairwise")), draw.size(30), draw.size(36)
    guides, dtype = draw.size(5), draw.choice([torch.uint8, torch.uint8, draw.dtype])
    pictures = [torch.randint(256, (*size, n)).to(dtype) for n in (guides, guides, draw.size(5))]
    if dtype.is_floating_point:
        draw.poison(*pictures[:2], values=(math.nan, math.inf))
    nnf, style = (
        x.cpu() for x in match(*draw.placed(*pictures), style_term=term, settings=settings)
    )
    assert ((nnf >= 0) & (nnf < torch.tensor(size[1:]))).all()
    expected = reference.remap(pictures[2].double(), nnf.long(), patch_size=settings.patch_size)
    torch.testing.assert_close(style, expected.float(), atol=1e-3, rtol=0)


def still_video(draw):
    """A guide that does not move, and one picture of its size."""
    size = draw.size(12, 5), draw.size(33)
    guide, style = (torch.randint(256, (*size, n)).byte() for n in (3, draw.size(4)))
    guide = draw.choice([guide, guide.double() / 255])
    return guide.expand(draw.size(6), -1, -1, -1), style


@for_each_case
def test_deflickering_a_still_takes_its_windows_means(draw):
    (guide, style), window = still_video(draw), draw.size(4, 0)
    levels = torch.randint(100, (len(guide), 1, 1, 1))
    mode, frames = draw.choice(["fast", "balanced", "accurate"]), (style // 2 + levels).byte()
    # A heavy guide keeps the accurate mode's pull towards one style from moving any match.
    settings = any_settings(
        draw,
        vote="mean",
        initialize="identity",
        search="quick",
        guide_weight=1e6,
        premultiply=False,
    )
    actual = deflicker(
        *draw.placed(guide, frames), mode=mode, window=window, settings=settings, device=draw.device
    )
    means = [
        frames[max(0, n - window) : n + window + 1].double().mean(0) for n in range(len(guide))
    ]
    assert (actual.cpu() - torch.stack(means)).abs().max() <= (1.5 if mode == "fast" else 0.501)


@for_each_case
def test_a_still_takes_its_keys_style(draw):
    guide, style = still_video(draw)
    keys = {draw.randrange(len(guide)): draw.placed(style)[0] for _ in range(2)}
    settings = any_settings(draw, initialize="identity", search="quick")
    actual = interpolate(*draw.placed(guide), keys, settings=settings, device=draw.device)
    assert torch.equal(actual.cpu(), style.expand(len(guide), -1, -1, -1))
