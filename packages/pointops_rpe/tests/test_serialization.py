import pytest
import torch

from kernelyard.pointops_rpe import CURVES, reference, serialize
from kernelyard_testing import golden
from kernelyard_testing.properties import for_each_case


def codes_of(cells, depth):
    return serialize(cells, torch.tensor([len(cells)]), CURVES, depth=depth).codes


@pytest.mark.parametrize(
    ("cell", "depth", "codes"),
    [
        ([1, 2, 3], 2, [29, 43, 22, 50]),
        ([1, 2, 3], 4, [29, 43, 36, 20]),
        ([300, 17, 1000], 10, [220637954, 187025028, 170227041, 246886627]),
    ],
)
def test_known_codes(backend, cell, depth, codes):
    assert codes_of(torch.tensor([cell], device=backend), depth).flatten().tolist() == codes


@pytest.mark.parametrize("depth", [5, 16])
def test_matches_pointcept(backend, depth):
    known = golden("pointops_rpe/ptv3.npz", backend)
    expected = torch.stack([known[f"code{depth}_{curve}"] for curve in CURVES])
    assert torch.equal(codes_of(known[f"cells{depth}"], depth), expected)


def test_hilberts_curve_takes_unit_steps(backend):
    cells = torch.cartesian_prod(*[torch.arange(8, device=backend)] * 3)
    (order,) = serialize(cells, torch.tensor([512]), "hilbert", depth=3).orders
    assert (cells[order].diff(dim=0).abs().sum(1) == 1).all()


@for_each_case
def test_properties(draw):
    points, bits = draw.size(200, least=0), draw.randint(1, 19)
    cells = draw.indices(2**bits, points, 3)
    ends = torch.cat(
        [draw.indices(points + 1, draw.randint(0, 3)).sort().values, torch.tensor([points])]
    )
    curves = draw.sample(CURVES, draw.randint(1, 4))
    codes, orders, depth = serialize(*draw.placed(cells, ends), curves)
    assert depth == (int(cells.max()) + 1 if points else 1).bit_length()
    clouds = torch.bucketize(torch.arange(points), ends, right=True)
    for curve, code, order in zip(curves, codes.cpu(), orders.cpu(), strict=True):
        assert torch.equal(code, clouds << 3 * depth | reference.curve_codes(cells, depth, curve))
        assert torch.equal(order, code.argsort(stable=True))


@pytest.mark.parametrize(
    ("cell", "offset", "options", "message"),
    [
        (-1, [1], {}, "cells: expected coordinates from 0"),
        (2**32, [1], {}, "cells: expected coordinates from 0"),
        (8, [1], {"depth": 3}, "cells: expected coordinates from 0 to 7, got 8"),
        (2**20, [0, 1], {}, "cells: 2 clouds with 21 bits"),
        (0, [2], {}, "offset: expected ends that never fall, the last of them at 1"),
        (0, [2, 1], {}, "offset: expected ends that never fall"),
        (0, [1], {"curves": "peano"}, "curves: expected one of"),
        (0, [1], {"curves": []}, "curves: expected 1 to 4"),
    ],
)
def test_bad_input_is_named(device, cell, offset, options, message):
    with pytest.raises(ValueError, match=f"^{message}"):
        serialize(torch.tensor([[0, cell, 0]], device=device), torch.tensor(offset), **options)
