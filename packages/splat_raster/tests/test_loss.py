import random
from functools import partial

import pytest
import torch

from kernelyard.splat_raster import image_loss, reference, ssim
from kernelyard_testing import assert_all_near, for_reference, with_gradients
from kernelyard_testing.contract import Case, OperatorContract


class TestContract(OperatorContract):
    @pytest.fixture
    def case(self):
        def make(size):
            return dict(zip(("image", "target"), torch.rand(2, 12 + 3 * size, 17, 3), strict=True))

        return Case(image_loss, make)


@pytest.mark.parametrize("seed", range(24))
def test_random_images(backend, seed):
    draw = random.Random(seed)
    sides = [draw.choice([11, 12, 21, 32, 42, 43, 75]) for _ in "yx"]
    shape = *draw.choice([(), (), (2,), (2, 1, 2)]), *sides, draw.choice([1, 3, 3, 4])
    image, weight = torch.rand(shape), draw.choice([0, 0.2, 1])
    pair = [image, (image + 0.2 * torch.randn(shape)).where(torch.rand(shape) < 0.9, image)]
    actual = with_gradients(partial(image_loss, ssim_weight=weight), [x.to(backend) for x in pair])
    plain = partial(reference.image_loss, ssim_weight=weight)
    assert_all_near(actual, with_gradients(plain, map(for_reference, pair)), 3e-5)
    assert image_loss(*(x.to(backend) for x in pair), ssim_weight=weight) == actual[0]


def test_ssim_is_scikit_images(device):
    metrics = pytest.importorskip("skimage.metrics")
    image = torch.rand(40, 50, 3).cumsum(0) / 30
    other = image + 0.05 * torch.randn_like(image)
    expected = metrics.structural_similarity(
        image.numpy(), other.numpy(), data_range=1, channel_axis=2, gaussian_weights=True,
        use_sample_covariance=False,
    )  # fmt: skip
    assert ssim(image.to(device), other.to(device)).item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("place", [(0, 0, 0), (10, 30, 2)])
def test_a_nan_reaches_the_loss(backend, place):
    image = torch.rand(11, 31, 3, device=backend)
    image[place] = torch.nan
    assert image_loss(image, torch.rand_like(image)).isnan()


def test_bad_arguments(device):
    image = torch.rand(12, 12, 3, device=device)
    for small in (image[:10], image[..., :0], image[None][:0]):
        with pytest.raises(ValueError, match="image: expected at least one image of 11x11"):
            image_loss(small, small)
    with pytest.raises(ValueError, match=r"target: expected shape \[H=12, W=12, D=3\]"):
        image_loss(image, image[:11])
    with pytest.raises(ValueError, match="ssim_weight: expected a number from 0 to 1"):
        image_loss(image, image, ssim_weight=2)
