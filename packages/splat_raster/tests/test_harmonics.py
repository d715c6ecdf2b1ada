from functools import partial

import pytest
import torch

from kernelyard.splat_raster import reference, spherical_harmonics
from kernelyard_testing import assert_all_near, assert_near, for_reference, with_gradients
from kernelyard_testing.contract import Case, OperatorContract


class TestContract(OperatorContract):
    @pytest.fixture
    def case(self):
        return Case(
            spherical_harmonics,
            lambda size: {
                "directions": torch.randn(70 * size, 3),
                "sh": torch.randn(70 * size, 9, 3),
            },
        )


@pytest.mark.parametrize(
    ("degree", "count", "rows"),
    [
        (0, 1, [33]),
        (0, 16, [5]),
        (1, 4, [2, 3, 50]),
        (None, 10, []),
        (3, 16, [129]),
        (4, 25, [64]),
        (None, 40, [7]),
        (2, 9, [0]),
    ],
)
def test_against_the_reference(backend, degree, count, rows):
    tensors = [torch.randn(*rows, 3, device=backend), torch.randn(*rows, count, 3, device=backend)]
    actual = with_gradients(partial(spherical_harmonics, degree=degree), tensors)
    exact = partial(reference.spherical_harmonics, degree=degree)
    assert_all_near(actual, with_gradients(exact, map(for_reference, tensors)))


def test_the_basis_is_orthonormal(device):
    steps = torch.arange(20_000, dtype=torch.float64)
    z, turn = (2 * steps + 1) / len(steps) - 1, steps * torch.pi * (3 - 5**0.5)
    points = torch.stack([(1 - z * z).sqrt() * turn.cos(), (1 - z * z).sqrt() * turn.sin(), z], 1)
    sh = torch.zeros(len(points), 25, 3, device=device, requires_grad=True)
    spherical_harmonics(points.to(device), sh).sum().backward()
    basis = sh.grad[..., 0].double()
    assert_near(basis.T @ basis * (4 * torch.pi / len(points)), torch.eye(25), 1e-4)


def test_no_direction_gives_finite_results(device):
    tensors = [torch.zeros(2, 3, device=device), torch.randn(2, 16, 3, device=device)]
    colors, grad_directions, grad_sh = with_gradients(spherical_harmonics, tensors)
    assert colors.isfinite().all()
    assert grad_sh.isfinite().all()
    assert not grad_directions.any()


@pytest.mark.parametrize(
    ("degree", "shape", "message"),
    [
        (5, (2, 36, 3), "degree: expected an integer from 0 to 4"),
        (2, (2, 8, 3), "sh: expected at least 9 coefficients for degree 2, got 8"),
        (None, (2, 0, 3), "sh: expected at least 1 coefficients"),
        (0, (3, 1, 3), r"sh: expected shape \[2, K, 3\]"),
    ],
)
def test_bad_arguments(degree, shape, message):
    with pytest.raises(ValueError, match=message):
        spherical_harmonics(torch.ones(2, 3), torch.ones(shape), degree=degree)
