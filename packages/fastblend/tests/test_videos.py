import numpy as np
import pytest
import torch
from PIL import Image

from kernelyard.fastblend import Settings, deflicker, interpolate, iter_deflicker, iter_interpolate
from kernelyard.fastblend._video import deflicker as deflicker_module
from kernelyard.fastblend._video.cuts import with_scene_numbers
from kernelyard_testing import golden, shared_file

each_mode = pytest.mark.parametrize("mode", ["fast", "balanced", "accurate"])
PLAIN = Settings(vote="mean")


def flat(levels, side=6):
    return torch.tensor(levels).byte().view(-1, 1, 1, 1).expand(-1, side, side, 3)


def scores(result, truth):
    """PSNR, flicker and sharpness."""
    result, truth = result.cpu().double(), truth.cpu().double()
    error = result - truth
    kept, whole = (
        sum((x.diff(dim=a) * truth.diff(dim=a)).sum() for a in (1, 2)) for x in (result, truth)
    )
    psnr = 10 * torch.log10(255**2 / error.square().mean())
    return float(psnr), float(error.diff(dim=0).square().mean().sqrt()), float(kept / whole)


@pytest.mark.parametrize("mode", ["fast", "balanced", "accurate", "interp", "single"])
def test_it_beats_fastblends_golden_runs(device, mode):
    case = golden("fastblend/runners.npz", device)
    guide, truth = case["guide"], case["truth"]
    if mode in ("interp", "single"):
        keys = [1, len(guide) - 2][: 1 + (mode == "interp")]
        result = interpolate(guide, {n: truth[n] for n in keys}, cuts=[], device=device)
    else:
        window = int(case["params"][0])
        result = deflicker(guide, case["style"], mode=mode, window=window, cuts=[], device=device)
    assert result.device == guide.device
    (psnr, flick, sharp), theirs = scores(result, truth), case[f"{mode}_scores"].mean(0).tolist()
    assert psnr > theirs[0] - 0.1
    assert flick < 1.05 * theirs[1]
    assert theirs[2] + 0.02 < sharp < 1.05


@each_mode
@pytest.mark.parametrize(("count", "window"), [(1, 3), (2, 1), (5, 0), (21, 1), (37, 6), (19, 40)])
def test_every_frame_of_a_window_has_the_same_weight(device, mode, count, window):
    levels = torch.randint(256, [count])
    frames = flat([9] * count), flat(levels.tolist())
    result = deflicker(*frames, mode=mode, window=window, device=device)
    means = [levels[max(t - window, 0) : t + window + 1].float().mean() for t in range(count)]
    assert (result - torch.stack(means).view(-1, 1, 1, 1)).abs().max() < (
        1 if mode == "fast" else 0.501
    )


@each_mode
def test_it_steadies_a_pan(device, pan, mode):
    guide, truth, style = pan(9)
    _, flick, sharp = scores(deflicker(guide, style, mode=mode, window=4, device=device), truth)
    assert flick < scores(style, truth)[1] / 3
    assert 0.9 < sharp < 1.05


def test_per_pixel_flicker_does_not_come_back_with_the_detail(device, pan):
    guide, truth, style = pan(9)
    style = (style + 6 * torch.randn(style.shape)).round().clamp(0, 255).byte()
    style[:, :, 20:] = truth[:, :, 20:] = guide[:, :, 20:] = 0  # most of the frame is a black bar
    sharp, plain = (
        scores(deflicker(guide, style, window=4, settings=x, device=device), truth)
        for x in (Settings(), PLAIN)
    )
    assert sharp[1] < 1.05 * plain[1]


def test_any_kind_of_frames_gives_one_result(pan):
    guide, _, style = pan(3)
    expected = deflicker(guide, style)

    def one_buffer(frames):
        buffer = torch.empty_like(frames[0])
        return (buffer.copy_(frame) for frame in frames)

    for convert in (
        list,
        one_buffer,
        lambda x: x.numpy(),
        lambda x: x / 255,
        lambda x: x.numpy().astype(">u2") * 257,
        lambda x: x.flip(3).numpy()[..., ::-1],
        lambda x: [Image.fromarray(frame) for frame in x.numpy()],
    ):
        assert torch.equal(deflicker(convert(guide), convert(style)), expected)


@each_mode
@pytest.mark.parametrize(("guides", "styles"), [(1, 3), (3, 1), (4, 4), (6, 5)])
def test_any_channels(device, pan, mode, guides, styles):
    guide, truth, style = (
        x.repeat(1, 1, 1, 2)[..., :n].squeeze(3)
        for x, n in zip(pan(4), (guides, styles, styles), strict=True)
    )
    result = deflicker(guide, style, mode=mode, device=device)
    assert result.shape == (4, 40, 52, styles)
    assert scores(result.squeeze(3), truth)[1] < scores(style, truth)[1] / 2


@each_mode
@pytest.mark.parametrize("cuts", ["detect", [5]])
def test_windows_stop_at_cuts(pan, mode, cuts):
    first, second = pan(5), [x // 3 for x in pan(4, seed=1)]
    guide, _, style = (torch.cat(parts) for parts in zip(first, second, strict=True))
    apart = [deflicker(g, s, mode=mode, cuts=[]) for g, _, s in (first, second)]
    assert torch.equal(deflicker(guide, style, mode=mode, cuts=cuts), torch.cat(apart))


def test_real_cuts_are_found_and_violent_motion_is_none():
    pytest.importorskip("av")
    from kernelyard.fastblend._media.video import Video

    names = "cockatoo_720p_full", "bunny_512", "cockatoo_512", "realshort_240p"
    clips = [Video(shared_file(f"data/fastblend/{name}.mp4")) for name in names]
    frames = ((frame, n) for n, clip in enumerate(clips) for frame in clip)
    numbered = with_scene_numbers(frames, None, guide_of=lambda item: item[0])
    assert {(scene, n) for scene, (_, n) in numbered} == {(n, n) for n in range(4)}


def test_a_mask_limits_the_change(device, pan):
    guide, truth, style = pan(3)
    mask = torch.arange(52).expand(40, -1) < 20
    for function, given, rest in [(deflicker, style, style), (interpolate, {1: truth[1]}, guide)]:
        expected = torch.where(mask[..., None], function(guide, given, device=device), rest)
        for form in (
            mask,
            [mask.numpy()] * 3,
            Image.fromarray(mask.numpy()),
            mask.float()[..., None],
        ):
            assert torch.equal(function(guide, given, mask=form, device=device), expected)


@each_mode
def test_a_stream_holds_a_bounded_number_of_frames(most_held, mode):
    def peak(count):
        frames = flat([50] * count, 2)
        options = {"mode": mode, "window": 3, "cuts": range(0, count, 40), "device": "cpu"}
        return most_held(deflicker_module, iter_deflicker, iter(frames), iter(frames), **options)

    assert 0 < peak(200) == peak(80) < 40


@pytest.mark.parametrize("keys", [[0], [3], [6], [0, 6], [5, 1, 2]])
def test_keys_come_out_as_they_are_and_the_rest_follow(device, pan, keys):
    guide, truth, _ = pan()
    result = interpolate(iter(guide), {n: truth[n] for n in keys}, device=device)
    assert torch.equal(result[keys], truth[keys])
    assert (result.float() - truth)[:, :, 14:-14].abs().mean() < 1


def test_keys_fade_into_each_other_but_not_across_a_cut(device):
    guide, keys = flat([9] * 40), {np.int64(2): flat([0])[0], 22: flat([200])[0], 30: flat([77])[0]}
    with pytest.warns(UserWarning, match="frames 36 to 39 are a scene with no keyframe"):
        result = interpolate(guide, keys, cuts=[26, 36], settings=PLAIN, device=device)
    assert result[:, 3, 3, 0].tolist() == [0, 0, *range(0, 201, 10), 200, 200, 200, *[77] * 14]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        (
            {"style": flat([1, 2])},
            ValueError,
            "style: expected as many frames as guide; style has only 2",
        ),
        ({"style": flat([1, 2, 3], 7)}, ValueError, "style: expected the guide's size"),
        ({"style": [*flat([1, 2]), *flat([3], 7)]}, ValueError, r"style\[2\]: expected shape"),
        ({"style": flat([1, 2, 3]) * 99.0}, ValueError, r"style\[0\]: expected floats in 0..1"),
        ({"style": flat([1, 2, 3]) * torch.nan}, ValueError, r"style\[0\]: expected floats"),
        ({"style": flat([1, 2, 3]).long()}, TypeError, r"style\[0\]: expected dtype"),
        ({"guide": flat([1, 2, 3]).movedim(3, 1)}, ValueError, "expected the channels last"),
        ({"guide": "clip.mp4"}, TypeError, "guide: expected a sequence of frames"),
        ({"guide": [], "style": []}, ValueError, "guide: expected at least one frame"),
        ({"mode": "Quick"}, ValueError, "mode: expected one of"),
        ({"window": -1}, ValueError, "window: expected an integer"),
        ({"cuts": "all"}, ValueError, "cuts: expected 'detect'"),
        ({"mask": flat([1, 2])}, ValueError, "mask: expected one picture, or as many"),
        ({"mask": torch.ones(3, 3)}, ValueError, "mask: expected the guide's size"),
        ({"device": "gpu"}, ValueError, "device: expected cpu or cuda"),
        ({"device": "cuda:99"}, ValueError, "device: cuda:99 is not among"),
    ],
)
def test_bad_clips(changes, error, message):
    with pytest.raises(error, match=message):
        deflicker(**{"guide": flat([1, 2, 3]), "style": flat([1, 2, 3])} | changes)


@pytest.mark.parametrize(
    ("keys", "error", "message"),
    [
        ({}, ValueError, "keyframes: expected at least one"),
        (list(flat([1])), TypeError, "keyframes: expected a mapping"),
        ({3: flat([1])[0]}, IndexError, "one for frame 3, but guide has 3 frames"),
        ({-1: flat([1])[0]}, ValueError, "keyframes: expected an integer"),
        ({0: flat([1], 7)[0]}, ValueError, r"keyframes\[0\]: expected the guide's size"),
    ],
)
def test_bad_keys(keys, error, message):
    with pytest.raises(error, match=message):
        next(iter_interpolate(flat([1, 2, 3]), keys))


@pytest.mark.unsanitized
def test_the_compiler_passes_over_the_loops(device):
    def all_forms(clip):
        keys = {0: clip[0]}
        steady, painted = list(iter_deflicker(clip, clip)), list(iter_interpolate(clip, keys))
        return deflicker(clip, clip), interpolate(clip, keys), steady[-1] + painted[-1]

    def counting(graph, _):
        traced.extend(node.target for node in graph.graph.nodes if node.op.startswith("call"))
        return graph

    clip, traced = torch.rand(8, 8, 3, device=device).expand(3, -1, -1, -1), []
    assert all(map(torch.equal, torch.compile(all_forms, backend=counting)(clip), all_forms(clip)))
    assert 0 < len(traced) < 10
