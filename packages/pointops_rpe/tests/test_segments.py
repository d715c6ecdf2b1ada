import math
from functools import partial

import pytest
import torch

from kernelyard.pointops_rpe import check_indices, reference, segment_reduce
from kernelyard_testing import assert_all_near, for_reference, with_gradients
from kernelyard_testing.contract import Case, OperatorContract
from kernelyard_testing.properties import for_each_case

REDUCTIONS = ["sum", "mean", "min", "max"]


class TestContract(OperatorContract):
    @pytest.fixture
    def case(self):
        def make(size):
            bounds = torch.randint(40 * size + 1, [9 * size]).sort().values
            return {"features": torch.randn(40 * size, 5), "bounds": bounds}

        return Case(partial(segment_reduce, reduce="max"), make)

    def test_first_derivatives_only(self, case, device):
        """Alone, a reduction has a constant gradient, whose derivative never reaches the kernel."""
        squared = Case(lambda *tensors: case.function(*tensors).square(), case.make)
        super().test_first_derivatives_only(squared, device)


@for_each_case
def test_properties(draw):
    rows, reduce = draw.size(draw.choice([20, 3000]), least=0), draw.choice(REDUCTIONS)
    features = draw.floats(rows, *[draw.size(9, least=0) for _ in range(draw.randint(0, 2))])
    bounds = draw.indices(rows + 1, draw.size(12)).sort().values
    draw.poison(features, values=(math.nan, math.inf))
    function = partial(segment_reduce, reduce=reduce)
    if len(bounds) > 1 and (name := draw.misdirect(bounds=(bounds, rows + 1))):
        draw.refused(function, [features, bounds], name)
    else:
        draw.compare(function, partial(reference.segment_reduce, reduce=reduce), [features, bounds])


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_long_segments_with_ties(backend, reduce):
    tensors = [torch.randint(-9, 9, (9000, 3)).float(), torch.tensor([2, 2, 5000, 5003, 8999])]
    actual = with_gradients(
        partial(segment_reduce, reduce=reduce), [x.to(backend) for x in tensors]
    )
    precise = partial(reference.segment_reduce, reduce=reduce)
    assert_all_near(actual, with_gradients(precise, map(for_reference, tensors)))


def test_bounds_that_fall_are_reported_now_or_later(device):
    features, bounds = torch.ones(6, 1, device=device), torch.tensor([0, 4, 3, 6], device=device)
    with pytest.raises(IndexError, match=r"^bounds\[2\] is 3, below the 4"):
        segment_reduce(features, bounds)
    assert segment_reduce(features, bounds, check=False).flatten().tolist() == [4, 0, 3]
    with pytest.raises(IndexError, match="in bounds on"):
        check_indices()
    with pytest.raises(ValueError, match=r"^reduce: expected one of"):
        segment_reduce(features, bounds, "median")
