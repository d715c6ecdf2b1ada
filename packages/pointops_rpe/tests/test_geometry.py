import itertools
import math

import pytest
import torch

from kernelyard.pointops_rpe import (
    ball_query,
    farthest_point_sample,
    group,
    knn,
    reference,
    scatter_softmax,
    voxel_grid,
)
from kernelyard_testing import (
    assert_all_near,
    assert_near,
    for_reference,
    needs_gpu,
    with_gradients,
)
from kernelyard_testing.contract import as_list, exported, outside_cuda_graphs

SIZES = [700, 0, 1, 33, 5, 64]


def ends(sizes):
    return torch.tensor(list(itertools.accumulate(sizes)), dtype=torch.int32)


def starts(sizes):
    return (ends(sizes) - torch.tensor(sizes)).tolist()


@pytest.fixture(params=["random", "lattice", "line", "one place"])
def xyz(request):
    points = torch.randn(sum(SIZES), 3)
    lattice, line = (2 * points).round() * 0.1, points * torch.tensor([1, 0, 0])
    return {"random": points, "lattice": lattice, "line": line, "one place": 0 * points}[
        request.param
    ]


def test_sampling(backend, xyz):
    counts = [300, 0, 3, 33, 0, 17]  # one asks for more than its cloud has
    actual = farthest_point_sample(*(x.to(backend) for x in (xyz, ends(SIZES), ends(counts))))
    clouds = zip(xyz.split(SIZES), counts, starts(SIZES), strict=True)
    expected = torch.cat(
        [reference.farthest_point_sample(cloud, n) + first for cloud, n, first in clouds]
    )
    assert actual.dtype == torch.int32
    assert torch.equal(actual.cpu(), expected)


def test_sampling_samples_finds_them_in_order(device):
    """The network relies on it for all stages but its first."""
    xyz, sizes = (
        torch.randint(12, [2000, 3], device=device) / 12,
        torch.tensor([[2000], [500], [125]]),
    )
    samples = xyz[farthest_point_sample(xyz, *sizes[:2])]
    assert farthest_point_sample(samples, *sizes[1:]).tolist() == list(range(125))


@pytest.mark.parametrize("k", [0, 1, 16, 101, 256])
def test_nearest_neighbours(backend, xyz, k):
    counts = [600, 0, 2, 9, 4, 0]
    queries = (2 * torch.randn(sum(counts), 3)).round() * 0.15
    found = knn(
        xyz.to(backend), ends(SIZES), k, new_xyz=queries.to(backend), new_offset=ends(counts)
    )
    parts = (
        xyz.split(SIZES),
        queries.split(counts),
        starts(SIZES),
        *(x.cpu().split(counts) for x in found),
    )
    for cloud, own, first, indices, distances in zip(*parts, strict=True):
        squares, order = reference.squared_distances(own, cloud).sort(stable=True)
        pad = (0, k - len(cloud))
        assert torch.equal(indices.long(), torch.nn.functional.pad(order, pad) + first)
        assert_near(distances, torch.nn.functional.pad(squares.sqrt(), pad, value=1e5))


@pytest.mark.parametrize(("radius", "k"), [(0.0, 3), (0.31, 34), (1.0, 5), (math.inf, 40)])
def test_balls(backend, xyz, radius, k):
    found = ball_query(xyz.to(backend), ends(SIZES), radius, k)
    clouds = torch.repeat_interleave(torch.tensor(SIZES))
    squares = reference.squared_distances(xyz, xyz)
    inside = (squares < radius**2) & (clouds[:, None] == clouds)
    present, order = (x[:, :k] for x in inside.sort(descending=True, stable=True))
    assert torch.equal(found.indices.cpu().long(), order.where(present, -1))
    assert_near(found.distances, squares.gather(1, order).sqrt().where(present, -1))


@needs_gpu
@pytest.mark.parametrize("lattice", [False, True])
def test_cuda_matches_the_cpu_on_large_clouds(lattice):
    xyz, offset = torch.randn(150_000, 3) * torch.tensor([1, 1, 0.1]), ends([110_000, 3, 39_997])
    xyz = (xyz * 25).round() / 25 if lattice else xyz

    def results(xyz):
        samples = ends([3000, 2, 2000])
        chosen = farthest_point_sample(xyz, offset, samples)
        queries = {"new_xyz": xyz[chosen], "new_offset": samples}
        found = knn(xyz, offset, 40, **queries), ball_query(xyz, offset, 0.1, 34, **queries)
        return [chosen.cpu(), *(x.indices.cpu() for x in found)]

    assert all(map(torch.equal, results(xyz.cuda()), results(xyz)))


@needs_gpu
@pytest.mark.parametrize("shape", ["random", "grid", "line", "stray", "many clouds"])
def test_cuda_samples_every_point_in_the_order_of_the_cpu(shape):
    steps = torch.arange(200.0)
    xyz = {
        "grid": torch.cartesian_prod(steps, steps, steps[:1]),
        "line": torch.arange(40_000.0)[:, None].pow(1.01) * torch.tensor([1, 0, 0]),
    }.get(shape, torch.randn(40_000, 3))
    if shape == "stray":
        xyz[0], xyz[20_000] = 1e7, -1e17
    offset = ends([80] * 500 if shape == "many clouds" else [40_000])
    for counts in (offset, offset // 7):
        expected = farthest_point_sample(xyz, offset, counts)
        assert torch.equal(farthest_point_sample(xyz.cuda(), offset, counts).cpu(), expected)


def test_balls_in_a_cloud_with_no_points_are_empty(device):
    queries = {"new_xyz": torch.rand(4, 3, device=device), "new_offset": ends([1, 3])}
    for sizes in ([0, 0], [0, 5]):
        found = ball_query(torch.rand(sum(sizes), 3, device=device), ends(sizes), 9, 2, **queries)
        assert found.indices.tolist() == [[-1, -1]] + [[0, 1] if sizes[1] else [-1, -1]] * 3


def test_queries_must_be_finite(device):
    xyz, offset = torch.rand(2, 5, 3, device=device), torch.tensor([5])
    xyz[1, 3, 1] = math.nan
    with pytest.raises(ValueError, match=r"new_xyz: expected finite coordinates .* nan in row 3"):
        knn(xyz[0], offset, 2, new_xyz=xyz[1], new_offset=offset)


def test_survey_coordinates_keep_their_digits(device):
    xyz, offset = torch.randint(1024, [500, 3], device=device) / 1024, torch.tensor([500])
    far = xyz.double() + 6_277_500
    assert all(map(torch.equal, knn(far, offset, 8), knn(xyz, offset, 8)))
    assert torch.equal(*(farthest_point_sample(x, offset, offset // 5) for x in (far, xyz)))
    assert torch.equal(voxel_grid(far, 1 / 16), voxel_grid(xyz, 1 / 16))


@pytest.mark.parametrize("stray", [0, 1e7, -1e12])
def test_each_cloud_of_a_survey_keeps_its_digits(device, stray):
    sizes, counts = [300, 0, 200], ends([40, 0, 30])
    near = torch.randint(1024, [500, 3], device=device) / 1024
    places = torch.tensor([[770_500, 6_277_550, 20], [0, 0, 0], [650_000, 6_860_000, 30]])
    far = near.double() + places.repeat_interleave(torch.tensor(sizes), 0).to(device)
    near[[0, 450]] += stray
    far[[0, 450]] += stray
    kept = [row for row in range(500) if row not in (0, 450)]

    def results(xyz):
        queries = {"new_xyz": xyz[kept], "new_offset": ends([299, 0, 199])}
        balls = ball_query(xyz, ends(sizes), 0.25, 8, **queries)
        return [*knn(xyz, ends(sizes), 8, **queries), *balls]

    assert all(map(torch.equal, results(far), results(near)))
    if not stray:  # seen from a stray, many points are equally far in float32
        assert torch.equal(*(farthest_point_sample(x, ends(sizes), counts) for x in (far, near)))


def test_a_survey_coordinate_that_is_not_finite_is_named(device):
    xyz = torch.rand(1, 3, device=device).double().repeat(3, 1)
    xyz[1:, 0] = math.inf
    with pytest.raises(ValueError, match=r"xyz: expected finite coordinates .* inf in row 1"):
        knn(xyz, ends([3]), 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"offset": torch.tensor([9, 9])}, "offset: cloud 1 has no points"),
        ({"offset": torch.tensor([4, 10])}, "offset: expected the last cloud to end at 9, got 10"),
        ({"offset": torch.tensor([-1, 9])}, "offset: expected ends that never fall"),
        ({"new_offset": torch.tensor([2])}, r"new_offset: expected shape \[B=2\]"),
        ({"new_offset": torch.tensor([3, 2])}, "new_offset: expected ends that never fall"),
        ({"xyz": torch.ones(3, 9)}, r"xyz: expected shape \[N, 3\]"),
        ({"xyz": torch.eye(9, 3).log()}, "xyz: expected finite coordinates .* -inf in row 0"),
        ({"xyz": torch.eye(9, 3) * 1e30}, "xyz: expected finite coordinates within"),
    ],
)
def test_bad_batches(device, changes, message):
    given = {
        "xyz": torch.rand(9, 3),
        "offset": torch.tensor([4, 9]),
        "new_offset": torch.tensor([1, 2]),
    }
    given = {name: x.to(device) for name, x in (given | changes).items()}
    with pytest.raises(ValueError, match=message):
        farthest_point_sample(**given)
    with pytest.raises(ValueError, match=message):
        knn(**given, k=2, new_xyz=torch.rand(2, 3, device=device))


@pytest.mark.unsanitized
def test_operators_pass_opcheck(device):
    xyz, offset = torch.rand(50, 3, device=device), torch.tensor([20, 50], device=device)
    operators = torch.ops.kernelyard_pointops_rpe
    calls = {
        operators.farthest_point_sample.default: (xyz, offset, offset // 5),
        operators._search.default: (xyz, xyz, offset, offset, 4, None),
    }
    for operator, arguments in calls.items():
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize("bad", [-1, 5])
def test_grouping_checks_its_indices(device, bad):
    with pytest.raises(IndexError, match=rf"indices\[0, 1\] is {bad}"):
        group(torch.ones(5, 2, device=device), torch.tensor([[0, bad]], device=device))


def test_scatter_softmax(device):
    def by_groups(src, index):
        result = torch.zeros_like(src)
        for value in index.unique():
            result[:, index == value] = src[:, index == value].softmax(1)
        return result

    tensors = [torch.randn(3, 60, device=device) * 3 - 500, torch.randint(20, [60], device=device)]
    actual = with_gradients(lambda src, index: scatter_softmax(src, index, dim=1), tensors)
    assert_all_near(actual, with_gradients(by_groups, map(for_reference, tensors)))


def test_voxel_grid(device):
    pos = torch.tensor(
        [[0.0, 0, 0], [2.5, 0, 0], [0, 1.5, 0], [0, 0, 1], [0.9, 0.9, 0.9]], device=device
    )
    assert voxel_grid(pos, 1).tolist() == [0, 2, 3, 6, 0]
    sides = pos.new_tensor([1, 2, 4])
    assert voxel_grid((pos - pos.amin(0)) * sides, sides, start=0).tolist() == [0, 2, 3, 6, 0]
    assert voxel_grid(pos, 1, torch.tensor([0, 0, 0, 0, 1], device=device)).tolist() == [
        0,
        2,
        3,
        6,
        12,
    ]
    assert voxel_grid(pos, 1, start=pos.new_tensor([-0.5, 0, 0])).tolist() == [0, 3, 4, 8, 1]
    with pytest.raises(ValueError, match=r"start: expected shape \[3\]"):
        voxel_grid(pos, 1, start=pos[:, :1])
    with pytest.raises(ValueError, match=r"size: 1e-09 cuts the points into more than 2\^62"):
        voxel_grid(pos, 1e-9)


WAITING_CALLS = [
    pytest.param("_search", lambda xyz, ends: knn(xyz, ends, 3), id="knn"),
    pytest.param("_search", lambda xyz, ends: ball_query(xyz, ends, 0.5, 3), id="ball_query"),
    pytest.param(
        "farthest_point_sample",
        lambda xyz, ends: farthest_point_sample(xyz, ends, ends // 2),
        id="sample",
    ),
]
needs_the_tag = pytest.mark.skipif(
    not hasattr(torch.Tag, "cudagraph_unsafe"), reason="needs torch's tag cudagraph_unsafe"
)


@needs_the_tag
@pytest.mark.unsanitized
@pytest.mark.parametrize(("name", "function"), WAITING_CALLS)
def test_geometry_is_left_out_of_compiled_cuda_graphs(name, function):
    program = exported(function, [torch.rand(20, 3), torch.tensor([8, 20])])
    assert outside_cuda_graphs(program) == [name]
    assert (
        torch.Tag.cudagraph_unsafe in getattr(torch.ops.kernelyard_pointops_rpe, name).default.tags
    )


@needs_gpu
@needs_the_tag
@pytest.mark.unsanitized
@pytest.mark.parametrize(("name", "function"), WAITING_CALLS)
def test_geometry_under_reduce_overhead(name, function):
    torch.compiler.reset()
    compiled = torch.compile(function, mode="reduce-overhead")
    for _ in range(3):  # warm-up, recording, replay
        torch.compiler.cudagraph_mark_step_begin()
        cloud = torch.rand(20, 3, device="cuda"), torch.tensor([8, 20], device="cuda")
        assert_all_near(as_list(compiled(*cloud)), as_list(function(*cloud)))
