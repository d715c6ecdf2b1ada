import math
from functools import partial
from itertools import pairwise

import torch

from kernelyard import pointops_rpe
from kernelyard.pointops_rpe import PairPlan, reference
from kernelyard_testing.properties import for_each_case


def heads_of(draw):
    return draw.size(5), draw.choice([16, 16, 32, draw.size(40)])


@for_each_case
def test_dot_prod_with_idx(draw):
    points, pairs, rows, heads = draw.size(30), draw.size(130, 0), draw.size(40), heads_of(draw)
    q, table = draw.floats(points, *heads), draw.floats(rows, *heads, 3)
    tensors = [q, index := draw.indices(points, pairs), table, bins := draw.indices(rows, pairs, 3)]
    if bad := draw.misdirect(index=(index, points), rel_idx=(bins, rows)):
        return draw.refused(pointops_rpe.dot_prod_with_idx, tensors, bad)
    draw.poison(q, table)
    return draw.compare(pointops_rpe.dot_prod_with_idx, reference.dot_prod_with_idx, tensors)


@for_each_case
def test_attention_step2(draw):
    queries, keys, pairs, rows = draw.size(30), draw.size(30), draw.size(130, 0), draw.size(40)
    heads = heads_of(draw)
    floats = draw.floats(pairs, heads[0]), draw.floats(keys, *heads), draw.floats(rows, *heads, 3)
    index0, index1 = (draw.indices(limit, pairs) for limit in (queries, keys))
    tensors = [*floats[:2], index0, index1, floats[2], bins := draw.indices(rows, pairs, 3)]
    ours, exact = (
        partial(x.attention_step2_with_rel_pos_value, num_queries=queries)
        for x in (pointops_rpe, reference)
    )
    if bad := draw.misdirect(index0=(index0, queries), index1=(index1, keys), rel_idx=(bins, rows)):
        return draw.refused(ours, tensors, bad)
    draw.poison(*floats)
    return draw.compare(ours, exact, tensors)


@for_each_case
def test_rpe_attention(draw):
    queries, keys, pairs, heads = draw.size(20), draw.size(30), draw.size(200, 0), heads_of(draw)
    rows, axes = draw.choice([draw.size(70), draw.size(300)]), draw.choice([3, 3, draw.size(9)])
    index0, index1 = (draw.indices(limit, pairs) for limit in (queries, keys))
    listed = [index0, index1, draw.indices(rows, pairs, axes)]
    build = partial(PairPlan.from_pairs, num_queries=queries, num_keys=keys)
    if bad := draw.misdirect(index0=(index0, queries), index1=(index1, keys)):
        return draw.refused(build, listed, bad)
    plan, names = build(*draw.placed(*listed)), [f"table_{x}" for x in "qkv" if draw.chance(0.8)]
    tensors = [draw.floats(n, *heads) / 2 for n in (queries, keys, keys)]
    tensors += [draw.floats(rows, *heads, axes) / 4 for _ in names]
    draw.poison(*tensors[:3])

    def through(function, *given):
        return lambda *x: function(*x[:3], *given, **dict(zip(names, x[3:], strict=True)))

    exact = through(reference.rpe_attention, *(x.long() for x in listed))
    return draw.compare(through(pointops_rpe.rpe_attention, plan), exact, tensors, 5e-5)


def clouds_of(draw, count, least=0):
    """On a lattice that every float type holds, where distances are exact and many tie."""
    sizes = torch.tensor([draw.size(70, least) for _ in range(count)])
    reach = draw.choice([2, 8, 100])
    xyz = torch.randint(-reach, reach, (int(sizes.sum()), 3)) / 16
    return xyz.to(draw.dtype), sizes.cumsum(0).to(draw.choice([torch.int32, torch.int64]))


def spans(ends):
    return pairwise([0, *ends.tolist()])


@for_each_case
def test_farthest_point_sample(draw):
    xyz, ends = clouds_of(draw, draw.size(3), 1)
    wanted = torch.tensor([draw.size(20, 0) for _ in ends])
    tensors = [xyz, ends, wanted.cumsum(0)]
    if draw.poison(xyz, values=(math.nan, math.inf)):
        return draw.refused(pointops_rpe.farthest_point_sample, tensors, "xyz", ValueError)
    expected = [
        start + reference.farthest_point_sample(xyz[start:end].double(), count)
        for (start, end), count in zip(spans(ends), wanted.tolist(), strict=True)
    ]
    actual = pointops_rpe.farthest_point_sample(*draw.placed(*tensors))
    assert torch.equal(actual.cpu(), torch.cat(expected))


@for_each_case
def test_knn_and_ball_query(draw):
    count, k, radius = draw.size(3), draw.size(40), draw.choice([None, draw.size(90, 0) / 16])
    (xyz, ends), (new_xyz, new_ends) = clouds_of(draw, count, 1), clouds_of(draw, count)

    def search(xyz, ends, new_xyz, new_ends):
        sought = {"k": k, "new_xyz": new_xyz, "new_offset": new_ends}
        if radius is None:
            return pointops_rpe.knn(xyz, ends, **sought)
        return pointops_rpe.ball_query(xyz, ends, radius, **sought)

    if draw.poison(xyz, new_xyz, values=(math.nan, math.inf)):
        return draw.refused(search, [xyz, ends, new_xyz, new_ends], "xyz", ValueError)
    indices, distances = (x.cpu() for x in search(*draw.placed(xyz, ends, new_xyz, new_ends)))
    for (start, end), (first, last) in zip(spans(ends), spans(new_ends), strict=True):
        apart = reference.squared_distances(new_xyz[first:last].double(), xyz[start:end].double())
        apart = torch.nn.functional.pad(apart.sqrt(), (0, k), value=1e5)
        order = (apart if radius is None else apart >= radius).argsort(dim=1, stable=True)[:, :k]
        found, order = apart.gather(1, order), start + order.where(order < end - start, 0)
        if radius is not None:
            found, order = (x.where(found < radius, -1) for x in (found, order))
        assert torch.equal(indices[first:last].long(), order)
        torch.testing.assert_close(distances[first:last], found.float())


@for_each_case
def test_windows_and_voxels(draw):
    (xyz, ends), side, shifted = (
        clouds_of(draw, draw.size(3), 1),
        2.0 ** draw.randint(-2, 2),
        draw.chance(0.5),
    )
    sparse = draw.indices(len(xyz), draw.size(20, 0))
    clouds = torch.repeat_interleave(ends.diff(prepend=ends[:1] * 0).long())

    def build(xyz, ends, sparse):
        return PairPlan.from_windows(xyz, ends, side, side / 8, shifted=shifted, sparse_idx=sparse)

    def together(side, shifted):
        cells = ((xyz.double() - xyz.amin(0)) / side + shifted / 2).floor()
        return (cells[:, None] == cells).all(2) & (clouds[:, None] == clouds)

    if draw.misdirect(sparse_idx=(sparse, len(xyz))):
        return draw.refused(build, [xyz, ends, sparse], "sparse_idx")
    if draw.poison(xyz, values=(math.nan, math.inf)):
        return draw.refused(build, [xyz, ends, sparse], "xyz", ValueError)
    queries, keys, bins = (x.cpu().long() for x in build(*draw.placed(xyz, ends, sparse)).pairs())
    is_sparse = torch.isin(torch.arange(len(xyz)), sparse)
    expected = together(side, shifted) | (together(2 * side, shifted) & is_sparse)
    assert torch.equal(
        (queries * len(xyz) + keys).sort().values, expected.flatten().nonzero()[:, 0]
    )
    offsets = xyz[queries].double() - xyz[keys].double()
    assert torch.equal(bins, ((offsets + 2 * side - 1e-4) // (side / 8)).long().clamp(0, 31))

    pos, batch = draw.placed(xyz, clouds)
    voxels = pointops_rpe.voxel_grid(pos, side, batch).cpu()
    assert torch.equal(voxels[:, None] == voxels, together(side, False))


@for_each_case
def test_group_interpolate_and_scatter_softmax(draw):
    draw.dtype = draw.choice([torch.float32, torch.float64])  # torch's own kernels do the rest
    points, width = draw.size(30), draw.size(5)
    features, indices = (
        draw.floats(points, draw.size(9)),
        draw.indices(points, draw.size(40, 0), width),
    )
    if draw.misdirect(indices=(indices, points)):
        return draw.refused(pointops_rpe.group, [features, indices], "indices")

    def ours(features, indices, distances):
        grouped = pointops_rpe.group(features, indices)
        shares = pointops_rpe.scatter_softmax(distances, indices[:, 0])
        return grouped, pointops_rpe.interpolate(features, (indices, distances)), shares

    def exact(features, indices, distances):
        weights, alike = 1 / (distances + 1e-8), (indices[:, :1] == indices[:, 0]).double()
        mixed = (features[indices] * weights[..., None]).sum(1) / weights.sum(1, keepdim=True)
        return features[indices], mixed, distances.exp() / (alike @ distances.exp())

    draw.poison(features)
    return draw.compare(ours, exact, [features, indices, draw.floats(*indices.shape).abs() + 0.1])
