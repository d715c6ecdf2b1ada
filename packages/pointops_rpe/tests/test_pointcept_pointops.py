"""Pointcept's `pointops`, against loops over the queries in float64."""

import pytest
import torch

from kernelyard.pointops_rpe.compat import pointcept_pointops as pointops
from kernelyard.pointops_rpe.compat.pointcept_pointops import _searching
from kernelyard_testing import assert_all_near, assert_near, for_reference, with_gradients

SIZES, NEW_SIZES = [300, 2, 0, 20], [9, 3, 2, 4]


@pytest.fixture
def clouds(device):
    """xyz, offset, new_xyz and new_offset. One cloud is small, and one has only queries."""
    xyz, new_xyz = (torch.rand(sum(sizes), 3, device=device) for sizes in (SIZES, NEW_SIZES))
    new_xyz[0] = xyz[5]
    offset, new_offset = (torch.tensor(x, device=device).cumsum(0) for x in (SIZES, NEW_SIZES))
    return xyz, offset, new_xyz, new_offset.int()


def by_distance(xyz, offset, new_xyz, new_offset):
    """For each query, (distance, index) of each point of its cloud, nearest first."""
    batch, new_batch = (pointops.offset2batch(ends).cpu() for ends in (offset, new_offset))
    distances = (for_reference(new_xyz)[:, None] - for_reference(xyz)).norm(dim=2)
    return [
        sorted((float(row[i]), i) for i in (batch == cloud).nonzero()[:, 0].tolist())
        for row, cloud in zip(distances, new_batch, strict=True)
    ]


def assert_rows(found, rows):
    indices, distances = found
    padded = [row + [(1e5, -1)] * (indices.shape[1] - len(row)) for row in rows]
    assert indices.dtype == torch.int32
    assert indices.tolist() == [[index for _, index in row] for row in padded]
    expected = torch.tensor([[distance for distance, _ in row] for row in padded])
    torch.testing.assert_close(distances.cpu(), expected)


def shell(row, inner, outer):
    return [(d, i) for d, i in row if d * d <= 1e-5 or inner <= d < outer]


def test_batches(device):
    offset = torch.tensor([2, 2, 3], device=device)
    batch = pointops.offset2batch(offset.int())
    assert (batch.tolist(), batch.dtype) == ([0, 0, 2], torch.int64)
    assert torch.equal(pointops.batch2offset(batch), offset.int())


def test_knn_pads_with_minus_one(clouds):
    assert_rows(pointops.knn_query(5, *clouds), [row[:5] for row in by_distance(*clouds)])
    xyz, offset, new_xyz, _ = clouds
    own, _ = pointops.knn_query(1, xyz, offset, new_xyz)
    assert own[:, 0].tolist() == list(range(len(xyz)))


@pytest.mark.parametrize(("inner", "outer"), [(0, 0.2), (0.3, 0.7), (0, 9), (0, 1e-4)])
def test_a_ball_is_sampled_evenly(clouds, inner, outer, monkeypatch):
    monkeypatch.setattr(_searching, "_MAX_PLACES", 700)
    clouds[2][0, 0] += 1e-3
    rows = [shell(row, inner, outer) for row in by_distance(*clouds)]
    rows = [[row[i * len(row) // 8] for i in range(8)] if len(row) > 8 else row for row in rows]
    assert_rows(pointops.ball_query(8, outer, inner, *clouds), rows)


def test_a_random_ball_follows_one_permutation(clouds, device):
    torch.manual_seed(3)
    ranks = torch.randperm(sum(SIZES), device=device).tolist()
    rows = [shell(row, 0.2, 0.6) for row in by_distance(*clouds)]
    rows = [sorted(row, key=lambda found: ranks[found[1]])[:6] for row in rows]
    torch.manual_seed(3)
    assert_rows(pointops.random_ball_query(6, 0.6, 0.2, *clouds), rows)


def test_grouping_gives_zeros_for_no_neighbour(clouds, device):
    xyz, offset, new_xyz, new_offset = clouds
    feat = torch.randn(len(xyz), 4, device=device)
    grouped, idx = pointops.knn_query_and_group(feat, *clouds, nsample=3, with_xyz=True)

    def plain(feat, xyz, new_xyz):
        rows = idx.cpu().long()
        return torch.cat([xyz[rows] - new_xyz[:, None], feat[rows]], 2) * (rows >= 0)[..., None]

    inputs = feat, xyz, new_xyz
    expected = with_gradients(plain, [for_reference(x) for x in inputs])
    assert_all_near(with_gradients(lambda *x: pointops.grouping(idx, *x, True), inputs), expected)
    assert_near(grouped, expected[0])
    assert_near(pointops.grouping2(feat, idx), expected[0][..., 3:])
    assert pointops.grouping(idx, feat.half(), xyz).dtype == torch.float32

    in_ball, idx = pointops.ball_query_and_group(feat, *clouds, max_radio=0.3, nsample=3)
    assert torch.equal(idx, pointops.ball_query(3, 0.3, 0, xyz, offset, new_xyz, new_offset)[0])
    assert torch.equal(in_ball, pointops.grouping2(feat, idx))


def test_dilated_neighbours(clouds, device):
    xyz, offset, new_xyz, new_offset = clouds
    feat = torch.randn(len(xyz), 2, device=device)
    grouped, idx = pointops.query_and_group(4, xyz, new_xyz, feat, None, offset, new_offset, 7)
    columns = {300: [0, 8, 16, 24], 2: [0, 0, 0, 1], 20: [0, 6, 12, 19]}
    rows = by_distance(*clouds)
    assert idx.tolist() == [
        [row[column][1] for column in columns[len(row)]] if row else [-1] * 4 for row in rows
    ]
    assert torch.equal(grouped, pointops.grouping(idx, feat, xyz, new_xyz, with_xyz=True))
    own = pointops.query_and_group(1, xyz, None, feat, None, offset, None, with_feat=False)
    assert own[:, 0].tolist() == list(range(len(xyz)))


def test_interpolation_leaves_out_what_a_small_cloud_lacks(clouds, device):
    xyz, offset, new_xyz, new_offset = clouds
    weights = torch.zeros(len(new_xyz), len(xyz), dtype=torch.float64)
    for query, row in enumerate(by_distance(*clouds)):
        for distance, index in row[:3]:
            weights[query, index] = 1 / (distance + 1e-8)
    weights /= weights.sum(1, keepdim=True).clamp(min=1e-30)
    feat = torch.randn(len(xyz), 4, device=device)
    assert_all_near(
        with_gradients(
            lambda feat: pointops.interpolation(xyz, new_xyz, feat, offset, new_offset), [feat]
        ),
        with_gradients(lambda feat: weights @ feat, [for_reference(feat)]),
    )


def test_the_steps_of_attention(device):
    query, key, value = torch.randn(3, 9, 2, 5, device=device)
    weight = torch.randn(5, device=device, requires_grad=True)
    target, refer = torch.randint(7, (2, 30), device=device)

    def ours(query, key, value):
        relation = pointops.attention_relation_step(query, key, weight, target, refer)
        return relation, pointops.attention_fusion_step(relation, value, target, refer)

    def plain(query, key, value):
        i, j = target.cpu(), refer.cpu()
        relation = (query[i] * key[j] * for_reference(weight)).sum(2)
        return relation, torch.zeros_like(value).index_add(0, i, relation[..., None] * value[j])

    inputs = query, key, value
    expected = with_gradients(plain, [for_reference(x) for x in inputs])
    assert_all_near(with_gradients(ours, inputs), expected)
    assert not ours(*inputs)[0].requires_grad


def test_bad_input_is_named():
    xyz, ends = torch.rand(4, 3), torch.tensor([4])
    for message, call in {
        "idx: .* -1 to 3, got -2": lambda: pointops.grouping2(xyz, torch.tensor([[-2]])),
        "idx: .* -1 to 3, got 4": lambda: pointops.grouping(torch.tensor([[4]]), xyz, xyz),
        "feat: expected shape": lambda: pointops.interpolation(xyz, xyz, xyz[1:], ends, ends),
        "offset: expected ends": lambda: pointops.knn_query(1, xyz, ends + 1),
        "new_offset: expected shape": lambda: pointops.knn_query(1, xyz, ends, xyz, ends.repeat(2)),
        "min_radius, max_radius": lambda: pointops.ball_query(1, 0.1, 0.2, xyz, ends),
        "nsample, offset": lambda: pointops.knn_query_and_group(xyz, xyz, ends),
    }.items():
        with pytest.raises((IndexError, TypeError, ValueError), match=f"^{message}"):
            call()
