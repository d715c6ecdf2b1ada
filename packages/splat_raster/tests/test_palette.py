"""Fitting the palette of harmonics that the Gaussians of a SOG share."""

import pytest
import torch

from kernelyard.splat_raster import Gaussians
from kernelyard.splat_raster._formats import palette
from kernelyard.splat_raster._formats.stored import as_stored


def scattered(count=4000):
    """Its harmonics have no clusters, so that no palette of 400 can hold them."""
    scales, opacities = torch.ones(count, 3), torch.full([count], 0.9)
    return Gaussians(
        torch.randn(count, 3), torch.randn(count, 4), scales, opacities, sh=torch.randn(count, 4, 3)
    )


def palette_errors(scene):
    entries, labels = palette.fit_palette(as_stored(scene), 400)
    assert len(entries) <= 400
    return entries[labels] - scene.sh[:, 1:]


@pytest.mark.parametrize("field", ["opacities", "scales"])
def test_the_palette_serves_opaque_and_large_gaussians_best(field):
    scene = scattered()
    getattr(scene, field)[::2] /= 50
    errors = palette_errors(scene).square()
    assert errors[1::2].mean() < 0.8 * errors[::2].mean()


def test_the_palette_favours_the_harmonics_that_vary_most(monkeypatch):
    scene = scattered()
    scene.sh[:, 1] *= 3
    error = palette_errors(scene)[:, 0].square().mean()
    monkeypatch.setattr(palette, "_metric_of", lambda _: torch.eye(9))
    assert error < 0.8 * palette_errors(scene)[:, 0].square().mean()


def test_the_palette_is_searched_past_a_gaussians_own_group():
    scene = scattered()
    entries, labels = palette.fit_palette(as_stored(scene), 400)
    nearest = torch.cdist(scene.sh[:, 1:].flatten(1), entries.flatten(1)).argmin(1)
    assert (labels == nearest).float().mean() > 0.92


def test_gaussians_with_nearly_equal_harmonics_take_few_entries():
    scene = scattered()
    scene.sh[1000:] *= 1e-3
    entries, _ = palette.fit_palette(as_stored(scene), 400)
    assert (entries.abs().amax((1, 2)) < 0.05).sum() < 100


def test_a_wild_gaussian_does_not_spoil_the_palette():
    scene = scattered()
    error = palette_errors(scene)[2:].square().mean()
    scene.sh[1, 1] = 1e4
    assert palette_errors(scene)[2:].square().mean() < 1.1 * error


@pytest.mark.parametrize("value", [0, 1, 1e30])
def test_a_palette_of_equal_harmonics_holds_them(value):
    scene = scattered()
    scene.sh.fill_(value)
    assert palette_errors(scene).abs().max() <= 1e-4 * value
