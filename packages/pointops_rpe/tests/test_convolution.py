import dataclasses

import pytest
import torch

from kernelyard.pointops_rpe import NeighbourTable, SubmanifoldConv, reference, submanifold_conv
from kernelyard_testing import assert_all_near, assert_near, golden, needs_gpu, with_gradients
from kernelyard_testing.contract import Case, OperatorContract
from kernelyard_testing.properties import for_each_case

TOLERANCES = {torch.float16: 1e-3, torch.bfloat16: 8e-3}  # where a GPU multiplies in these


def distinct_cells(points, side, device="cpu"):
    numbers = torch.randperm(side**3)[:points].to(device)
    return torch.stack([numbers // side**2, numbers // side % side, numbers % side], 1)


def convolution(table):
    return lambda features, weight, bias: submanifold_conv(features, weight, table, bias)


def definition(indices):
    return lambda features, weight, bias: reference.submanifold_conv(
        features, weight, indices, bias
    )


class TestContract(OperatorContract):
    @pytest.fixture
    def case(self):
        table = NeighbourTable.from_cells(distinct_cells(70, 6))
        tables = {x: table.to(x) for x in ["cpu", "meta", *["cuda"] * torch.cuda.is_available()]}

        def function(features, weight, bias):
            kind = features.device.type if torch.is_tensor(features) else "cpu"
            return submanifold_conv(features, weight, tables[kind], bias)

        def make(size):
            shapes = {"features": (70, 16), "weight": (16 * size, 3, 3, 3, 16), "bias": [16 * size]}
            return {name: torch.randn(shape) for name, shape in shapes.items()}

        return Case(function, make, follows_autocast=True)


@for_each_case
def test_properties(draw):
    points, side = draw.size(150, least=0), draw.choice([2, 5, 9])
    sizes, dilation = ([draw.choice(x) for _ in range(3)] for x in ([1, 3, 3, 5], [1, 1, 2]))
    cells = draw.indices(side, points, 3) + draw.choice([0, -3, 2**26])
    batch = draw.indices(draw.randint(1, 3), points)
    placed_cells, placed_batch = draw.placed(cells, batch)
    table = NeighbourTable.from_cells(placed_cells, sizes, batch=placed_batch, dilation=dilation)
    steps = torch.cartesian_prod(*(torch.arange(size) - size // 2 for size in sizes))
    indices = reference.neighbour_indices(cells, batch, steps * torch.tensor(dilation))
    assert torch.equal(table.indices().cpu(), indices)

    inputs, outputs = draw.size(70), draw.size(70)
    tensors = [
        draw.floats(points, inputs),
        draw.floats(outputs, *sizes, inputs),
        draw.floats(outputs),
    ]
    draw.poison(tensors[0])
    tolerance = TOLERANCES.get(draw.dtype, 2e-5) if draw.device.type == "cuda" else 2e-5
    draw.compare(convolution(table), definition(indices), tensors, tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("points", "inputs", "outputs"),
    [(2500, 24, 32), (35_000, 32, 24), (35_000, 8, 72), (18_000, 136, 256)],
)
def test_every_tile_size_repeats_to_the_bit(device, dtype, points, inputs, outputs):
    if device.type == "cpu" and (points > 2500 or dtype != torch.float32):
        pytest.skip("only a GPU has other kernels for these")
    table = NeighbourTable.from_cells(
        distinct_cells(points, round((4 * points) ** (1 / 3)), device)
    )
    shapes = (points, inputs), (outputs, 3, 3, 3, inputs), [outputs]
    tensors = [torch.randn(shape, device=device).to(dtype) for shape in shapes]
    actual = with_gradients(convolution(table), tensors)
    expected = with_gradients(definition(table.indices()), [x.double() for x in tensors])
    assert_all_near(actual, expected, TOLERANCES.get(dtype, 1e-5))
    assert all(map(torch.equal, actual, with_gradients(convolution(table), tensors)))


@pytest.mark.parametrize("size", [3, 5])
def test_the_layer_matches_spconv(backend, size):
    known = golden("pointops_rpe/ptv3.npz", backend)
    state = {name: known[f"subm{size}_{name}"] for name in ("weight", "bias")}
    layer = SubmanifoldConv(state["weight"].shape[4], len(state["bias"]), size).to(backend)
    layer.load_state_dict(state)
    table = NeighbourTable.from_cells(known["indices"][:, 1:], size, batch=known["indices"][:, 0])
    assert_near(layer(known["feat"], table), known[f"subm{size}_out"])


def test_a_damaged_table_reads_nothing_outside(backend):
    table = NeighbourTable.from_cells(distinct_cells(50, 4, backend))
    wild = table._neighbours.masked_fill(table._neighbours < 0, 2**30)
    tensors = [torch.randn(shape, device=backend) for shape in [(50, 4), (4, 3, 3, 3, 4), [4]]]
    actual = with_gradients(convolution(dataclasses.replace(table, _neighbours=wild)), tensors)
    assert_all_near(actual, with_gradients(convolution(table), tensors))


@needs_gpu
def test_a_table_serves_on_another_device():
    cells, layer, features = distinct_cells(300, 8), SubmanifoldConv(5, 7), torch.randn(300, 5)
    table = NeighbourTable.from_cells(cells.cuda())
    assert_near(layer(features, table.to("cpu")), layer(features, NeighbourTable.from_cells(cells)))
    with pytest.raises(ValueError, match=r"^table: expected device cpu"):
        layer(features, table)


def test_bad_input_is_named():
    cells = distinct_cells(5, 3)
    for options, message in [
        ({"kernel_size": 2}, "kernel_size: expected odd sizes"),
        ({"kernel_size": 9}, "kernel_size: expected odd sizes with at most 343 taps"),
        ({"dilation": 0}, "dilation: expected an integer from 1"),
        ({"batch": torch.zeros(4).long()}, r"batch: expected shape \[5\]"),
    ]:
        with pytest.raises(ValueError, match=f"^{message}"):
            NeighbourTable.from_cells(cells, **options)
    with pytest.raises(ValueError, match=r"^cells: expected coordinates"):
        NeighbourTable.from_cells(cells + 2**32)
    table = NeighbourTable.from_cells(cells, (1, 3, 5))
    with pytest.raises(ValueError, match=r"^weight: expected shape \[out, 1, 3, 5, 2\]"):
        submanifold_conv(torch.ones(5, 2), torch.ones(2, 5, 3, 1, 2), table)
    with pytest.raises(ValueError, match=r"^features: expected shape \[5, in\]"):
        submanifold_conv(torch.ones(4, 2), torch.ones(2, 1, 3, 5, 2), table)
