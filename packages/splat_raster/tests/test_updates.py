"""The kernels that a training step changes its tensors with, on every back end."""

import pytest
import torch

from kernelyard.splat_raster import Gaussians, reference
from kernelyard.splat_raster._ops import updates
from kernelyard_testing import assert_all_near, assert_near, for_reference


@pytest.mark.parametrize("count", [1, 7, 6001])
def test_adam_is_torchs(backend, count):
    shapes, rates = [(3,), (4,), (3,), (), (1, 3), (3, 3)], [0.1, 0.2, 0.01, 0.5, 0.3, 0.02]
    values = [torch.randn(count, *shape).to(backend) for shape in shapes]
    first, second = ([torch.zeros_like(x) for x in values] for _ in range(2))
    plain = [for_reference(x) for x in values]
    groups = [{"params": [x], "lr": rate} for x, rate in zip(plain, rates, strict=True)]
    optimizer = torch.optim.Adam(groups, eps=1e-15)
    for step in range(1, 5):
        grads = [1e-9 * torch.randn_like(x) * (torch.rand_like(x) > 0.3) for x in values]
        updates.adam(list(map(updates.AdamGroup, values, first, second, grads, rates)), step=step)
        for x, grad in zip(plain, grads, strict=True):
            x.grad = for_reference(grad)
        optimizer.step()
    assert_all_near(values, plain)


def test_tally_adds_up_what_a_view_sees(backend):
    totals, grads = torch.rand(2, 300, 2).to(backend)
    totals, radii = totals.clone(), torch.randint(3, (300, 1)).repeat(1, 2).int().to(backend)
    lengths = (for_reference(grads) * torch.tensor([32, 24])).norm(dim=1)
    seen = for_reference(radii) > 0
    expected = for_reference(totals) + seen * torch.stack([lengths, torch.ones(300)], 1)
    updates.tally(totals, grad_means2d=grads, radii=radii, width=64, height=48)
    assert_near(totals, expected)


def test_jitter_moves_the_faint_along_their_covariances(backend):
    means, quats, noise = torch.randn(200, 3), torch.randn(200, 4), torch.randn(200, 3)
    log_scales, logits = 0.3 * torch.randn(200, 3) - 2, 2 * torch.randn(200) - 4
    gaussians = Gaussians(means, quats.double(), log_scales.double().exp())
    steps = (reference._covariances(gaussians) @ noise.double()[..., None])[..., 0]
    gates = (100 * (0.005 - logits.double().sigmoid())).sigmoid()
    expected = means + 50 * gates[:, None] * steps
    means = means.to(backend)
    updates.jitter(
        means,
        quats=quats.to(backend),
        log_scales=log_scales.to(backend),
        logit_opacities=logits.to(backend),
        noise=noise.to(backend),
        rate=50,
    )
    assert_near(means, expected)


@pytest.mark.parametrize("row_shape", [(), (3,), (15, 3), (0, 3)])
def test_copied_rows_are_zeros_where_there_is_no_such_row(backend, row_shape):
    source, rows = torch.randn(40, *row_shape), torch.randint(-1, 41, [700])
    expected = torch.cat([source, torch.zeros(1, *row_shape)])[rows]
    assert torch.equal(updates.copied_rows(source.to(backend), rows.to(backend)).cpu(), expected)
