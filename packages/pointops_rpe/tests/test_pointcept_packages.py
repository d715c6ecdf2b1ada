"""The smaller packages that Pointcept imports, called as its models call them."""

import importlib
import itertools
import math
import sys

import pytest
import torch

from kernelyard.pointops_rpe import compat
from kernelyard.pointops_rpe.compat import torch_scatter
from kernelyard.pointops_rpe.compat._install import PACKAGES
from kernelyard.pointops_rpe.compat.flash_attn import flash_attn_varlen_qkvpacked_func
from kernelyard.pointops_rpe.compat.torch_cluster import knn
from kernelyard.pointops_rpe.compat.torch_geometric import scatter, voxel_grid
from kernelyard.pointops_rpe.compat.torch_points3d import FastBatchNorm1d, KPConvLayer
from kernelyard.pointops_rpe.compat.torch_points_kernels import ball_query
from kernelyard_testing import assert_all_near, assert_near, for_reference, with_gradients

REDUCTIONS = {
    "sum": lambda rows: rows.sum(0),
    "mean": lambda rows: rows.sum(0) / len(rows),
    "min": lambda rows: rows.min(0).values,
    "max": lambda rows: rows.max(0).values,
}


def by_group(src, index, count, reduce):
    groups = [src[index.cpu() == group] for group in range(count)]
    return torch.stack([REDUCTIONS[reduce](x) if len(x) else x.sum(0) for x in groups])


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("shape", [(7,), (7, 2, 3)])
def test_reductions(reduce, shape, device):
    src = torch.randint(-2, 3, shape, device=device)  # with ties, whose gradient goes to the first
    index = torch.tensor([0, 0, 0, 2, 3, 3, 3], device=device)
    bounds, turn = index.new_tensor([0, 3, 3, 4, 7, 7]), [3, 0, 4, 1, 5, 2, 6]
    expected = with_gradients(lambda x: by_group(x, index, 5, reduce), [src.cpu().double()])
    for call in [
        lambda x: torch_scatter.segment_csr(src=x, indptr=bounds, reduce=reduce),
        lambda x: torch_scatter.segment_coo(x, index, dim_size=5, reduce=reduce),
        lambda x: scatter(x[turn], index[turn], dim_size=5, reduce=reduce),
        lambda x: torch_scatter.scatter(x.movedim(0, -1), index, -1, None, 5, reduce).movedim(
            -1, 0
        ),
    ]:
        assert_all_near(with_gradients(call, [src.float()]), expected)
        assert torch.equal(call(src).cpu(), expected[0].floor().long())
        assert call(src.bfloat16()).dtype == torch.bfloat16
    assert len(torch_scatter.segment_coo(src, index, reduce=reduce)) == 4


def test_extremes_come_with_their_places(device):
    src = torch.tensor([[3, 1, 1, math.nan], [4, 5, 6, 7]], device=device)
    index = torch.tensor([[0, 0, 0, 1], [2, 2, 0, 0]], device=device)
    least, places = torch_scatter.scatter_min(src, index)
    assert least.nan_to_num(-1).tolist() == [[1, -1, 0], [6, 0, 4]]
    assert places.tolist() == [[1, 3, 4], [2, 4, 0]]
    assert torch_scatter.scatter_max(src, index)[1].tolist() == [[0, 3, 4], [3, 4, 1]]


def test_long_sums_in_half_precision_and_the_softmaxs_axis(device):
    ones, index = torch.ones(2, 1024, device=device), torch.zeros(1024, device=device).long()
    assert torch_scatter.scatter_add(ones.bfloat16(), index).tolist() == [[1024]] * 2
    assert torch_scatter.scatter_mean(ones.bfloat16(), index).tolist() == [[1]] * 2
    assert_near(torch_scatter.scatter_softmax(ones, index), ones / 1024)


def test_voxels_in_both_orders_of_arguments(device):
    pos, batch = 1 + 3 * torch.rand(200, 3, device=device), torch.arange(200, device=device) // 120
    size = torch.tensor([0.5, 1, 2], device=device)

    def clusters(cells):
        rows = torch.cat([batch[:, None], cells.long().flip(1)], 1)
        return rows.unique(dim=0, return_inverse=True)[1]

    for found, cells in [
        (voxel_grid(pos=pos, size=0.5, batch=batch, start=0), pos / 0.5),
        (voxel_grid(pos, batch, size, start=None), (pos - pos.amin(0)) / size),
        (voxel_grid(pos, size.tolist(), batch, [0.75] * 3), (pos - 0.75) / size),
    ]:
        assert torch.equal(found.unique(return_inverse=True)[1], clusters(cells))


def test_searches_by_cloud_number(device):
    x = torch.tensor([[0.0, 0, 0], [0.75, 0, 0], [0.5, 0, 0], [0.25, 0, 0], [0, 0, 0]]).to(device)
    batches = {
        "batch_x": x.new_tensor([0, 0, 0, 0, 1]).int(),
        "batch_y": torch.arange(3).to(device),
    }
    y = x.new_zeros(3, 3)
    indices, squares = ball_query(0.5, 2, x, y, mode="partial_dense", **batches)
    assert (indices.tolist(), indices.dtype) == ([[0, 2], [4, -1], [-1, -1]], torch.int64)
    assert squares.tolist() == [[0, 0.25], [0, -1], [-1, -1]]
    assert ball_query(0, 3, x, y[:1], "partial_dense")[0].tolist() == [[0, 4, -1]]
    assert knn(x=x, y=y, k=2, **batches).tolist() == [[0, 0, 1], [0, 3, 4]]


def test_the_kernel_point_convolution(device):
    layer = KPConvLayer(3, 4, point_influence=0.4, add_one=False).to(device)
    assert [(name, x.shape, x.requires_grad) for name, x in layer.named_parameters()] == [
        ("K_points", (15, 3), False),
        ("weight", (15, 3, 4), True),
    ]
    radii = layer.K_points.norm(dim=1).cpu()
    torch.testing.assert_close(radii, torch.tensor([0] + [0.6] * 14), atol=0.03, rtol=0)
    assert torch.pdist(layer.K_points).min() > 0.4
    queries, points, x = (torch.rand(count, 3, device=device) for count in (4, 6, 6))
    neighbours = torch.arange(-1, 7, device=device).view(4, 2)

    def plain(x):
        q, p, kernel, weight = map(for_reference, (queries, points, layer.K_points, layer.weight))
        output = x.new_zeros(4, 4)
        for (query, row), j in itertools.product(enumerate(neighbours.tolist()), range(15)):
            for n in set(row) - {-1, 6}:
                share = max(0, 1 - (p[n] - q[query] - kernel[j]).norm() / 0.4)
                output[query] += share * x[n] @ weight[j]
        return output

    actual = with_gradients(lambda x: layer(queries, points, neighbours, x), [x])
    assert_all_near(actual, with_gradients(plain, [for_reference(x)]))


def test_the_batch_norm_is_over_the_last_axis():
    layer, x = FastBatchNorm1d(3, momentum=0.5), torch.randn(2, 5, 3)
    mean, variance = x.mean((0, 1)), x.var((0, 1), correction=0)
    assert_near(layer(x), (x - mean) / (variance + 1e-5).sqrt())
    assert_near(layer.state_dict()["batch_norm.running_mean"], mean / 2)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 2e-2)])
def test_attention_within_sequences(dtype, tolerance, device):
    lengths, qkv = [8, 8, 3, 0, 8], torch.randn(27, 3, 2, 16, device=device).to(dtype)
    bounds = torch.tensor([0, *lengths], device=device).cumsum(0).int()

    def ours(qkv):
        return flash_attn_varlen_qkvpacked_func(qkv, bounds, max_seqlen=9, softmax_scale=0.3)

    def plain(qkv):
        parts = (part.permute(1, 2, 0, 3) for part in qkv.split(lengths))
        return torch.cat([(0.3 * q @ k.mT).softmax(2) @ v for q, k, v in parts], 1).transpose(0, 1)

    actual = with_gradients(ours, [qkv])
    assert actual[0].dtype == dtype
    assert_all_near(actual, with_gradients(plain, [for_reference(qkv)]), tolerance)


def test_bad_input_and_what_we_lack_are_named():
    x, down, bounds = torch.rand(3, 3), torch.tensor([1, 0, 0]), torch.tensor([0, 3])
    qkv, attend = torch.rand(3, 3, 1, 4), flash_attn_varlen_qkvpacked_func
    for message, call in {
        "index: expected values that never fall": lambda: torch_scatter.segment_coo(x, down),
        "indptr: .* never fall": lambda: torch_scatter.segment_csr(x, down),
        r"indptr\[1\] is 4": lambda: torch_scatter.segment_csr(x, bounds + 1),
        r"index\[0\] is 1": lambda: scatter(x, down, dim_size=1),
        "index: expected a shape": lambda: scatter(x, down[:2]),
        "reduce: expected one of": lambda: scatter(x, down, reduce="mul"),
        "out: only None": lambda: torch_scatter.scatter(x, down, out=x),
        "batch_x: .* never fall": lambda: knn(x, x, 1, down, down),
        "mode: only 'partial_dense'": lambda: ball_query(1, 1, x, x),
        "size: expected positive": lambda: voxel_grid(x, [1, 0, 1]),
        "max_seqlen: expected at least the longest, 3": lambda: attend(qkv, bounds, 2),
        "causal: only False": lambda: attend(qkv, bounds, 3, causal=True),
    }.items():
        with pytest.raises((IndexError, NotImplementedError, ValueError), match=f"^{message}"):
            call()


@pytest.fixture
def site(monkeypatch, tmp_path):
    """Only what a test writes with this is installed, and nothing outlives the test."""

    def take():
        names = [name for name in sys.modules if name.partition(".")[0] in PACKAGES]
        return {name: sys.modules.pop(name) for name in names}

    def write(path, text):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)

    before = take()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    yield write
    take()
    sys.modules.update(before)


@pytest.mark.usefixtures("site")
def test_both_levels_of_pointops2_are_installed():
    compat.install()
    import pointops2.pointops as theirs
    import pointops2_cuda as extension

    assert theirs.knnquery is compat.pointops.knnquery
    assert extension.knnquery_cuda is compat.pointops2_cuda.knnquery_cuda


def test_what_pointcept_imports(site):
    site("pointops/setup.py", "")
    compat.install()
    compat.install()
    for name, ours in {
        "flash_attn.flash_attn_varlen_qkvpacked_func": compat.flash_attn,
        "pointops.grouping": compat.pointcept_pointops,
        "pointops2.pointops.grouping": compat.pointops,
        "spconv.pytorch.SubMConv3d": compat.spconv,
        "torch_cluster.knn": compat.torch_cluster,
        "torch_geometric.nn.pool.voxel_grid": compat.torch_geometric,
        "torch_geometric.utils.scatter": compat.torch_geometric,
        "torch_points3d.core.common_modules.FastBatchNorm1d": compat.torch_points3d,
        "torch_points3d.modules.KPConv.kernels.KPConvLayer": compat.torch_points3d,
        "torch_points_kernels.ball_query": compat.torch_points_kernels,
        "torch_scatter.scatter_min": torch_scatter,
    }.items():
        module, _, member = name.rpartition(".")
        assert getattr(importlib.import_module(module), member) is getattr(ours, member)
    spconv = importlib.import_module("spconv.pytorch")
    assert spconv.modules.is_spconv_module(spconv.Identity())
    with pytest.raises(AttributeError, match=r"^spconv\.pytorch\.SparseMaxPool3d is not part of"):
        spconv.SparseMaxPool3d()


@pytest.mark.parametrize("has_a_kernel", [False, True])
def test_installed_packages_stay(site, has_a_kernel):
    site("torch_scatter.py", "scatter = 'theirs'")
    site(
        "torch_geometric/__init__.py",
        "import importlib.util; WITH_CLUSTER = bool(importlib.util.find_spec('torch_cluster'))",
    )
    site("torch_geometric/nn/__init__.py", "from .pool import voxel_grid")
    body = "pass" if has_a_kernel else "raise ImportError"
    site("torch_geometric/nn/pool.py", f"def voxel_grid(pos, batch, size): {body}")
    compat.install()
    assert importlib.import_module("torch_scatter").scatter == "theirs"
    assert not importlib.import_module("torch_geometric").WITH_CLUSTER
    for module in map(importlib.import_module, ["torch_geometric.nn", "torch_geometric.nn.pool"]):
        assert (module.voxel_grid is voxel_grid) != has_a_kernel
