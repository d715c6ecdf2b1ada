import math
import random

import pytest
import torch

from kernelyard.addernet import cdist
from kernelyard_testing import assert_all_near, assert_near, for_reference, with_gradients
from kernelyard_testing.contract import Case, OperatorContract

TOLERANCE = {torch.float32: 1e-5, torch.float64: 1e-12}


def by_broadcasting(x1, x2):
    return (x1.unsqueeze(-2) - x2.unsqueeze(-3)).abs().sum(-1)


def check(device, x1, x2):
    actual = with_gradients(cdist, [x1.to(device), x2.to(device)])
    assert actual[0].dtype == x1.dtype
    expected = with_gradients(by_broadcasting, [for_reference(x1), for_reference(x2)])
    assert_all_near(actual, expected, TOLERANCE[x1.dtype])


class TestContract(OperatorContract):
    @pytest.fixture
    def case(self):
        def make(size):
            return {"x1": torch.randn(2, 9 * size, 7), "x2": torch.randn(2, 8 + size, 7)}

        return Case(cdist, make)


@pytest.mark.parametrize("seed", range(24))
def test_random_sizes_with_many_ties(backend, seed):
    draw = random.Random(seed)
    dtype = draw.choice([torch.float32] * 3 + [torch.float64])
    rows, other_rows = (draw.choice([1, 3, 17, 65, 131]) for _ in range(2))
    batch, features = draw.choice([1, 2]), draw.choice([1, 3, 8, 20, 37, 72])
    check(
        backend, *(torch.randn(batch, n, features, dtype=dtype).relu() for n in (rows, other_rows))
    )


@pytest.mark.parametrize("shape", [(3, 5, 1301), (2, 2100, 12), (300, 2, 260)], ids=str)
def test_long_sums_are_split(backend, shape):
    rows, other_rows, features = shape
    check(backend, torch.randn(rows, features), torch.randn(other_rows, features))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((), ()),
        ((3,), ()),
        ((), (3,)),
        ((2, 1), (3,)),
        ((3,), (1, 1)),
        ((1,), (2, 3)),
        ((0,), (1,)),
    ],
    ids=str,
)
def test_leading_axes_broadcast_as_torchs_do(device, first, second):
    x1, x2 = torch.randn(*first, 4, 6), torch.randn(*second, 5, 6)
    check(device, x1, x2)
    assert_near(cdist(x1.to(device), x2.to(device), p=1), torch.cdist(x1, x2, p=1))


@pytest.mark.parametrize("shape", [(0, 5, 6), (4, 0, 6), (4, 5, 0)], ids=str)
def test_empty_sides(backend, shape):
    rows, other_rows, features = shape
    check(backend, torch.randn(rows, features), torch.randn(other_rows, features))


def test_ties_give_exactly_zero_whatever_the_sign_of_zero(backend):
    row = torch.tensor([0.0, -0.0, 0.0, 1.7, -3e38], device=backend)
    other = torch.tensor([-0.0, 0.0, 0.0, 1.7, -3e38], device=backend)
    inputs = [row.repeat(9, 1).requires_grad_(), other.repeat(300, 1).requires_grad_()]
    distances = cdist(*inputs)
    gradients = torch.autograd.grad(distances, inputs, torch.randn_like(distances))
    assert not any(x.any() for x in (distances, *gradients))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_signs_do_not_depend_on_the_scale(backend, scale):
    check(backend, scale * torch.randn(5, 9), scale * torch.randn(7, 9))


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_value_that_is_not_finite_spoils_only_its_own_distances(backend, value):
    x1, x2 = torch.randn(5, 9, device=backend), torch.randn(7, 9, device=backend)
    x1[2, 8] = x2[6, 0] = value
    torch.testing.assert_close(cdist(x1, x2), by_broadcasting(x1, x2), equal_nan=True)


@pytest.mark.parametrize("loss", [torch.sum, lambda d: d.mT.contiguous().square().sum()])
def test_an_expanded_or_transposed_gradient(backend, loss):
    x1, x2 = (torch.randn(2, n, 9, device=backend) for n in (33, 140))
    actual = with_gradients(lambda *sides: loss(cdist(*sides)), [x1, x2])
    expected = with_gradients(lambda *x: loss(by_broadcasting(*x)), map(for_reference, (x1, x2)))
    assert_all_near(actual, expected)


def test_gradcheck(device):
    inputs = [torch.randn(n, 3, dtype=torch.float64, device=device) for n in (4, 5)]
    inputs = [x.requires_grad_() for x in inputs]
    assert torch.autograd.gradcheck(cdist, inputs, check_batched_grad=True)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"p": 2}, ValueError, "p: expected 1, got 2"),
        ({"x1": torch.zeros(4)}, ValueError, r"x1: expected shape \[..., P, M\]"),
        ({"x2": torch.zeros(5, 3)}, ValueError, r"x2: expected shape \[..., R, M=4\]"),
        ({"x2": torch.zeros(3, 5, 4)}, ValueError, "x2: expected leading axes that broadcast"),
        ({"x2": torch.zeros(5, 4).double()}, TypeError, "x2: expected dtype float32"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        cdist(**{"x1": torch.zeros(2, 3, 4), "x2": torch.zeros(5, 4), **change})


@pytest.mark.huge
def test_offsets_past_2_to_the_31(device):
    x1, x2 = (torch.randn(n, 4, device=device, requires_grad=True) for n in (2**15 + 9, 2**16))
    distances = cdist(x1, x2)
    grad = torch.zeros_like(distances)
    grad[-3:].normal_()
    gx1, gx2 = torch.autograd.grad(distances, (x1, x2), grad)
    last = [for_reference(x).requires_grad_() for x in (x1[-3:], x2)]
    expected = by_broadcasting(*last)
    gradients = torch.autograd.grad(expected, last, for_reference(grad[-3:]))
    assert_all_near([distances[-3:], gx1[-3:], gx2], [expected, *gradients], 1e-4)
