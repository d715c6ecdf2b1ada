"""`fused_ssim`, `distCUDA2`, and the two optimizers that update only visible Gaussians."""

import pytest
import torch

from kernelyard.splat_raster.compat.diff_gaussian_rasterization import SparseGaussianAdam
from kernelyard.splat_raster.compat.fused_ssim import fused_ssim
from kernelyard.splat_raster.compat.gsplat.optimizers import SelectiveAdam, adam
from kernelyard.splat_raster.compat.simple_knn import distCUDA2
from kernelyard_testing import assert_all_near, assert_near, for_reference, with_gradients
from kernelyard_testing.contract import axes_reversed, off_alignment


def ssim_by_convolution(first, second, margin):
    bell = torch.exp(-(torch.arange(-5, 6).double() ** 2) / 4.5)
    window = (bell[:, None] * bell / bell.sum() ** 2).expand(first.shape[1], 1, 11, 11)

    def mean(x):
        return torch.conv2d(x, window, padding=margin, groups=len(window))

    a, b = mean(first), mean(second)
    spread = mean(first**2) + mean(second**2) - a * a - b * b
    above = (2 * a * b + 1e-4) * (2 * (mean(first * second) - a * b) + 9e-4)
    return (above / ((a * a + b * b + 1e-4) * (spread + 9e-4))).mean()


@pytest.mark.parametrize(
    ("padding", "shape"),
    [("same", (2, 3, 19, 14)), ("same", (1, 1, 4, 7)), ("valid", (2, 3, 19, 14))],
)
def test_fused_ssim(padding, shape, device):
    first = torch.rand(shape, device=device)
    second = first + 0.3 * torch.rand_like(first)
    margin = 5 if padding == "same" else 0
    expected = with_gradients(
        lambda x: ssim_by_convolution(x, for_reference(second), margin), [for_reference(first)]
    )
    actual = with_gradients(lambda x: fused_ssim(x, second, padding), [first])
    assert_all_near(actual, expected, 1e-4)
    assert not fused_ssim(first, second.requires_grad_(), padding).requires_grad


def test_distances_to_the_nearest_neighbours(device):
    points = torch.randn(50, 3, device=device)
    points[1] = points[0]
    squares = (for_reference(points)[:, None] - for_reference(points)).square().sum(2)
    found = distCUDA2(points)
    assert (found.device, found.dtype) == (points.device, torch.float32)
    assert_near(found, squares.sort().values[:, 1:4].mean(1))
    assert distCUDA2(points[:0]).shape == (0,)


@pytest.mark.parametrize("layout", [torch.clone, axes_reversed, off_alignment])
@pytest.mark.parametrize("kind", ["inria", "gsplat", "gsplat's batch of 4", "function"])
def test_adam_changes_only_the_visible_rows(kind, layout, device):
    b1, b2, eps = (0.6, 0.996, 1e-2) if "batch" in kind else (0.9, 0.999, 1e-15)
    values = layout(torch.randn(41, 3, 5, device=device)).requires_grad_()
    groups = [{"params": [values], "lr": 0.1}, {"params": [torch.ones(1, requires_grad=True)]}]
    if kind == "inria":
        optimizer = SparseGaussianAdam(groups, lr=0.0, eps=eps)
    else:
        optimizer = SelectiveAdam(groups, eps=eps, betas=(b1, b2))
    moments = [torch.zeros(values.shape, device=device) for _ in range(2)]
    expected, first, second = (for_reference(x).clone() for x in (values, *moments))
    for share in (0.5, 0, 1, 0.5):
        visible = torch.rand(41, device=device) < share
        values.grad = torch.randn_like(values).where(visible[:, None, None], torch.nan)
        if kind == "function":
            adam(values, values.grad, *moments, visible, 0.1, b1, b2, eps)
        else:
            optimizer.step(visible, 41) if kind == "inria" else optimizer.step(visible)
            moments = [optimizer.state[values][name] for name in ("exp_avg", "exp_avg_sq")]
        rows = visible.cpu()
        grad = for_reference(values.grad)[rows]
        first[rows] = b1 * first[rows] + (1 - b1) * grad
        second[rows] = b2 * second[rows] + (1 - b2) * grad**2
        expected[rows] -= 0.1 * first[rows] / (second[rows].sqrt() + eps)
        assert_all_near([values, *moments], [expected, first, second])


def test_autograd_notices_a_step_of_adam(device):
    values = torch.ones(4, device=device, requires_grad=True)
    loss, values.grad = values.square().sum(), torch.ones_like(values)
    SelectiveAdam([values], eps=1e-15, betas=(0.9, 0.999)).step(torch.ones_like(values))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_bad_input_is_named():
    images, values = torch.rand(1, 3, 8, 8), torch.ones(4, requires_grad=True)
    values.sum().backward()
    optimizer = SparseGaussianAdam([values], lr=0.1, eps=1e-15)
    for message, call in {
        "img1: padding='valid' needs 11": lambda: fused_ssim(images, images, "valid"),
        "img2: expected shape": lambda: fused_ssim(images, images[0]),
        "points: expected at least 4": lambda: distCUDA2(torch.rand(3, 3)),
        "points: expected finite": lambda: distCUDA2(torch.full((5, 3), torch.nan)),
        "visibility: it has 3 entries": lambda: optimizer.step(torch.ones(3).bool(), 3),
        "N: expected 4": lambda: optimizer.step(torch.ones(4).bool(), 3),
    }.items():
        with pytest.raises(ValueError, match=f"^{message}"):
            call()
