import numpy as np
import pytest
import torch
from PIL import Image

from kernelyard.fastblend import compat
from kernelyard.fastblend._matching.batches import BatchMatcher
from kernelyard.fastblend._matching.level import Blended
from kernelyard_testing import assert_near, golden

CONFIG = compat.FastBlendSmoother().ebsynth_config
MODES = ["fast", "balanced", "accurate", "interp", "single"]


@pytest.fixture
def run(tmp_path, device, monkeypatch):
    """Runs a mode's runner on the device, and reads back what it wrote."""
    monkeypatch.setattr(compat._config, "_device_for", lambda _: device)

    def run(mode, guide, style, keys, batch, window, **config):
        guide, style, config = list(guide.numpy()), list(style.numpy()), CONFIG | config
        if mode in MODES[:3]:
            runner = getattr(compat, f"{mode.title()}ModeRunner")()
            runner.run(guide, style, batch, window, config, save_path=str(tmp_path))
        else:
            runner = getattr(
                compat, f"InterpolationMode{'SingleFrame' * (mode == 'single')}Runner"
            )()
            runner.run(guide, [style[n] for n in keys], keys, batch, config, save_path=tmp_path)
        files = [tmp_path / f"{n:05d}.png" for n in range(len(list(tmp_path.iterdir())))]
        return torch.from_numpy(np.stack([Image.open(file) for file in files]))

    return run


@pytest.mark.parametrize("name", [f"k{n}" for n in range(6)])
def test_golden_kernels(device, name):
    case = golden("fastblend/kernels.npz", device, f"{name}_")
    a, b, nnf, sizes = case["a"], case["b"], case["nnf"], case["params"].tolist()
    image, error, inside = b.clone(), torch.full_like(case["patch_error"], 7), torch.zeros_like(b)
    inside[:, sizes[4] : sizes[4] + sizes[0], sizes[4] : sizes[4] + sizes[1]] = 1
    compat.remapping_kernel((1, 1, 1), (8, 8), (*sizes, a, nnf, image))
    assert_near(image, case["remap"].where(inside > 0, b))
    compat.patch_error_kernel((1, 1, 1), (8, 8), (*sizes, a, nnf, b, error))
    assert_near(error, case["patch_error"])
    compat.pairwise_patch_error_kernel((1, 1, 1), (8, 8), (*sizes, a, nnf, b, case["nnf_b"], error))
    assert_near(error, case["pairwise_patch_error"])


@pytest.mark.parametrize("name", ["m0", "m1", "m2"])
def test_golden_matcher(device, name):
    case = golden("fastblend/matcher.npz", device, f"{name}_")
    patch, iterations, weight, mean, pairwise, tracking = case["params"].tolist()
    images = [case[name].float() for name in ("source_guide", "target_guide", "source_style")]
    matcher = compat.PatchMatcher(
        *images[0].shape[1:],
        int(patch),
        8,
        int(iterations),
        0,
        weight,
        3,
        4,
        mean,
        pairwise,
        int(tracking),
    )
    padded = list(map(matcher.pad_image, images))

    def error(nnf):
        return matcher.get_error(*padded, matcher.apply_nnf_to_image(nnf, padded[2]), nnf)

    nnf = case["nnf_in"].clone()
    assert_near(error(nnf), case["error_in"])
    found, style = matcher.estimate_nnf(*images, nnf)
    assert found.data_ptr() == nnf.data_ptr()
    assert error(nnf).mean() < 1.15 * error(case["nnf_out"]).mean()
    assert_near(style, matcher.unpad_image(matcher.apply_nnf_to_image(nnf, padded[2])))


def test_the_pyramid_matcher_takes_and_returns_numpy(pan):
    guide, truth, _ = (x.numpy() for x in pan(2, 52, 60))
    matcher = compat.PyramidPatchMatcher(52, 60, 3, 3, num_iter=2)
    assert (matcher.pyramid_level, matcher.pyramid_heights) == (3, [13, 26, 52])
    nnf, style = matcher.estimate_nnf(guide[:1].astype(np.float64), guide[1:], truth[:1])
    assert (nnf.dtype, style.dtype) == (np.int32, np.float32)
    assert np.median(np.abs(style - truth[1:])) < 0.1
    np.testing.assert_allclose(matcher.apply_nnf_to_image(nnf, truth[:1]), style, atol=1e-3)


def test_cupy_arrays_come_back_as_cupy(pan):
    cupy = pytest.importorskip("cupy")
    guide, truth, _ = (cupy.asarray(x.float().numpy()) for x in pan(2))
    nnf = cupy.zeros((1, 40, 52, 2), cupy.int32)
    found, style = compat.PatchMatcher(40, 52, 3, 5).estimate_nnf(
        guide[:1], guide[1:], truth[:1], nnf
    )
    assert isinstance(style, cupy.ndarray)
    assert found.any()
    assert (found == nnf).all()


@pytest.mark.parametrize("name", ["s0", "s1"])
@pytest.mark.parametrize("mode", MODES)
def test_golden_schedules(run, monkeypatch, name, mode):
    case, batches = golden("fastblend/schedule.npz", "cpu", f"{name}_"), []

    def unchanged(_, pairs):
        batches.extend([len(pairs)] * len(pairs))
        return Blended(torch.stack([pair.source_style for pair in pairs]).float(), trust=None)

    monkeypatch.setattr(BatchMatcher, "remap", unchanged)
    _, window, batch, tracking = case["params"].tolist()
    style, keys = case["style"], case["keys"].tolist()
    result = run(mode, style, style, keys, batch, window, tracking_window_size=tracking)
    # FastBlend's balanced mode drops a neighbour, and its accurate mode shows what is right.
    assert (result.int() - case["accurate" if mode == "balanced" else mode]).abs().max() <= 1
    if mode in ("accurate", "interp"):
        assert batches == case[f"{mode}_calls"][:, 2].tolist()


@pytest.mark.parametrize("mode", MODES)
def test_golden_runs(run, mode):
    case = golden("fastblend/runners.npz", "cpu")
    (window, batch), truth = case["params"].tolist(), case["truth"]
    style = case["style"] if mode in MODES[:3] else truth
    error = run(mode, case["guide"], style, [1, len(truth) - 2], batch, window).double() - truth
    psnr, flick, _ = case[f"{mode}_scores"].mean(0)
    assert -0.5 < 10 * torch.log10(255**2 / error.square().mean()) - psnr < 1
    assert error.diff(dim=0).square().mean().sqrt() < 1.08 * flick


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("count", [1, 3])
def test_short_rgba_clips_and_a_large_batch(run, pan, mode, count):
    guide, truth, _ = (x.repeat(1, 1, 1, 2)[..., :4] for x in pan(count, 24, 30))
    result = run(mode, guide, truth, [0], 97, 5)
    assert result.shape == truth.shape
    assert (result.float() - truth)[:, :, 8:-8].abs().mean() < 3


def test_smoothers_take_the_style_first(pan):
    guide, truth, style = ([Image.fromarray(frame) for frame in x.numpy()] for x in pan(4))
    balanced = compat.processors.FastBlendSmoother.from_model_manager(
        None, inference_mode="balanced"
    )
    for smoother in (compat.FastBlendSmoother.from_model_manager(None), balanced):
        results = smoother(style, original_frames=guide, prompt="unused")
        assert [x.mode for x in results] == ["RGB"] * 4
        after, before = (
            np.diff(np.stack(x) - np.stack(truth).astype(np.float32), axis=0)[:, :, 10:-10].std()
            for x in (results, style)
        )
        assert after < before / 2
        with pytest.raises(ValueError, match="original_frames: expected"):
            smoother(style)
    with pytest.raises(ValueError, match="inference_mode: expected one of"):
        compat.processors.FastBlendSmoother("quick")(style, guide)


def test_bad_arguments(pan, tmp_path):
    guide, nnf = pan(2)[0], torch.zeros(2, 40, 52, 2, dtype=torch.int64)
    nnf[1, 2, 3, 0] = 2**32
    with pytest.raises(IndexError, match=r"nnf\[1, 2, 3, 0\] is 4294967296"):
        compat.PatchMatcher(40, 52, 3, 5).estimate_nnf(guide, guide, guide, nnf)
    with pytest.raises(ValueError, match=r"source_guide: expected shape \[2, 40, 50, 3\]"):
        compat.PyramidPatchMatcher(40, 50, 3, 5).estimate_nnf(guide, guide, guide)
    with pytest.raises(NotImplementedError, match="initialize"):
        compat.PyramidPatchMatcher(40, 52, 3, 5, initialize="zeros")
    with pytest.raises(ValueError, match="batch_size: expected more than twice"):
        compat.InterpolationModeSingleFrameRunner().run(
            guide, guide[:1], [0], 2, CONFIG | {"tracking_window_size": 1}, tmp_path
        )
