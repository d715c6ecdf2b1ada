import dataclasses
from functools import partial

import pytest
import torch
from torch.nn.functional import linear

from kernelyard.pointops_rpe import Patches, patch_attention, reference, serialize
from kernelyard_testing import assert_all_near, assert_near, golden, with_gradients
from kernelyard_testing.contract import Case, OperatorContract
from kernelyard_testing.properties import for_each_case

TOLERANCES = {torch.float16: 2e-3, torch.bfloat16: 1.5e-2}  # where a GPU multiplies in these


def attention(patches, **options):
    return lambda qkv, table=None: patch_attention(qkv, patches, table, **options)


def definition(order, ends, size, cells, **options):
    dense = partial(reference.patch_attention, **options)
    return lambda qkv, table=None: dense(qkv, order, ends, size, cells, table)


class TestContract(OperatorContract):
    @pytest.fixture
    def case(self):
        cells, ends = torch.randint(9, (90, 3)), torch.tensor([7, 90])
        patches = Patches.from_order(torch.randperm(90), ends, 24, cells=cells)
        moved = {x: patches.to(x) for x in ["cpu", "meta", *["cuda"] * torch.cuda.is_available()]}

        def function(qkv, table):
            return patch_attention(
                qkv, moved[qkv.device.type if torch.is_tensor(qkv) else "cpu"], table
            )

        def make(size):
            return {"qkv": torch.randn(90, 3, size + 1, 16), "table": torch.randn(27, size + 1)}

        return Case(function, make, follows_autocast=True)


@for_each_case
def test_properties(draw):
    points, size = draw.size(220, least=0), draw.size(draw.choice([20, 150]), least=3)
    heads, head_size = draw.size(3), draw.choice([16, 16, 16, 32, 5, 18, 40])
    ends = torch.cat(
        [draw.indices(points + 1, draw.randint(0, 3)).sort().values, torch.tensor([points])]
    )
    order = torch.randperm(points)
    cells = draw.indices(draw.choice([1, 6, 40, 2**26]), points, 3) - draw.choice([0, 20])
    placed_order, placed_cells = draw.placed(order, cells)
    patches = Patches.from_order(placed_order, ends, size, cells=placed_cells)
    tensors = [draw.floats(points, 3, heads, head_size)]
    if draw.chance(0.8):
        tensors.append(draw.floats(3 * (2 * draw.choice([0, 1, 7, 15, 31, 48, 49]) + 1), heads))
    if head_size <= 32 and draw.dtype != torch.float64 and len(tensors[-1]) != 297:
        draw.poison(tensors[0])  # torch's own attention has other rules for a NaN
    scale = draw.choice([None, None, 0.0, -0.3])
    tolerance = TOLERANCES.get(draw.dtype, 2e-5) if draw.device.type == "cuda" else 2e-5
    functions = attention(patches, scale=scale), definition(order, ends, size, cells, scale=scale)
    cells_alike = bool((cells == cells[:1]).all())
    if len(tensors) == 2 and (tolerance > 2e-5 or cells_alike):
        # A table's gradient sums thousands of rounded terms, and where all cells are alike they
        # cancel to 0. So its error is judged in units of such a sum's usual size.
        tensors[1] *= 32
        functions = [lambda qkv, table, call=call: call(qkv, table / 32) for call in functions]
    draw.compare(*functions, tensors, tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("head_size", "reach"), [(16, 31), (32, 48)])
def test_long_patches_repeat_to_the_bit(device, dtype, head_size, reach):
    if device.type == "cpu" and dtype != torch.float32:
        pytest.skip("only a GPU has other kernels for these")
    cells, ends = torch.randint(70, (700, 3), device=device), torch.tensor([530, 700])
    (order,) = serialize(cells, ends, "hilbert").orders
    fused = attention(Patches.from_order(order, ends, 320, cells=cells))
    qkv, table = torch.randn(700, 3, 1, head_size), torch.randn(6 * reach + 3, 1)
    tensors = [qkv.to(device, dtype), table.to(device)]
    actual = with_gradients(fused, tensors)
    expected = with_gradients(definition(order, ends, 320, cells), [x.double() for x in tensors])
    assert_all_near(actual, expected, TOLERANCES.get(dtype, 1e-5))
    assert all(map(torch.equal, actual, with_gradients(fused, tensors)))


def test_matches_pointcept(backend):
    known = golden("pointops_rpe/ptv3.npz", backend)
    cells, offset = known["indices"][:, 1:], known["offset"]
    (order,) = serialize(cells, offset, "hilbert").orders
    table = known["attn_rpe.rpe_table"].requires_grad_()
    qkv = linear(known["attn_in"], known["attn_qkv.weight"], known["attn_qkv.bias"])
    patches = Patches.from_order(order, offset, 128, cells=cells)
    mixed = patch_attention(qkv.view(-1, 3, 2, 16), patches, table).flatten(1)
    out = linear(mixed, known["attn_proj.weight"], known["attn_proj.bias"])
    assert_near(out, known["attn_out"])
    assert_near(*torch.autograd.grad(out.square().sum(), table), known["attn_table_grad"], 1e-4)


def test_the_last_queries_see_the_clouds_last_keys(backend):
    patches = Patches.from_order(None, torch.tensor([10, 13, 13, 21], device=backend), 4)
    qkv = torch.zeros(21, 3, 1, 1, device=backend)
    qkv[:, 2, 0, 0] = torch.arange(21)
    means = [1.5] * 4 + [5.5] * 4 + [7.5] * 2 + [11] * 3 + [14.5] * 4 + [18.5] * 4
    assert_near(patch_attention(qkv, patches).flatten(), torch.tensor(means))


def test_huge_scores_do_not_overflow(backend):
    order, ends = torch.arange(100), torch.tensor([100])
    qkv = torch.randn(100, 3, 1, 16) * torch.tensor([30.0, 30, 1])[:, None, None]
    actual = patch_attention(qkv.to(backend), Patches.from_order(order.to(backend), ends, 80))
    assert_near(actual, reference.patch_attention(qkv.double(), order, ends, 80), 1e-3)


def test_dropout_drops_weights_and_keeps_their_mean(device):
    patches = Patches.from_order(None, torch.tensor([400], device=device), 16)
    out = patch_attention(torch.ones(400, 3, 2, 16, device=device), patches, dropout=0.5)
    assert abs(out.mean() - 1) < 0.05
    assert 0.2 < out.std() < 0.3


def test_damaged_patches_touch_nothing_outside(backend):
    """The results are arbitrary, so this is for the sanitizers."""
    cells = torch.randint(9, (200, 3), device=backend)
    patches = Patches.from_order(None, torch.tensor([200]), 70, cells=cells)
    tensors = [torch.randn(200, 3, 1, 16, device=backend), torch.randn(9, 1, device=backend)]
    for span in (250, 2**31 - 1):
        curve, bounds = (
            torch.randint_like(x, -span // 4, span) for x in (patches._curve, patches._bounds)
        )
        damaged = dataclasses.replace(patches, _curve=curve, _bounds=bounds)
        assert with_gradients(attention(damaged), tensors)[1].shape == tensors[0].shape


def test_bad_input_is_named():
    ends, qkv = torch.tensor([3]), torch.ones(3, 3, 2, 16)
    with pytest.raises(ValueError, match=r"^order: expected each point once"):
        Patches.from_order(torch.tensor([0, 2, 2]), ends, 4)
    with pytest.raises(IndexError, match=r"^order\[1\] is 3"):
        Patches.from_order(torch.tensor([0, 3, 2]), ends, 4)
    patches = Patches.from_order(None, ends, 4)
    with pytest.raises(ValueError, match=r"^patches: a table needs"):
        patch_attention(qkv, patches, torch.ones(9, 2))
    with pytest.raises(ValueError, match=r"^table: expected shape \[3 \(2P \+ 1\), 2\]"):
        patch_attention(qkv, patches, torch.ones(12, 2))
    with pytest.raises(ValueError, match=r"^qkv: expected shape \[3, 3, H, d\]"):
        patch_attention(qkv[:2], patches)
    with pytest.raises(ValueError, match=r"^dropout: expected"):
        patch_attention(qkv, patches, dropout=2)
