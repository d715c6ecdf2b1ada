"""The geometry of a Point Transformer V3: what its stages need that does not depend on features.

The network keeps its points sorted so that, at every stage, those which pool together lie side by
side. So one sort gives all the stages' clusters, and one wait for the GPU gives all their sizes.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from operator import mul
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._arguments import cloud_ends
from .._cells import as_cells, upload, with_clouds
from .._convolution import NeighbourTable
from .._ops.cells import encode_cells, find_neighbour_cells, order_cells
from .._ops.patches import cut_patches
from .._patches import Patches
from .._serialization import MAX_DEPTH, code_bits, default_depth, require_codes_fit

_Z_CURVE = [0]
STEM_KERNEL_SIZE = 5


class Plan(NamedTuple):
    """The settings of a network that its geometry depends on."""

    version: str
    curves: tuple[int, ...]
    strides: tuple[int, ...]
    patch_sizes: tuple[tuple[int, ...], ...]  # for each stage: the encoder's, and the decoder's
    shrinks_patches: bool  # to the smallest cloud, as Pointcept does without flash attention


class Stage(NamedTuple):
    cells: Tensor  # [n, 4]: each point's cloud, x, y and z
    table: NeighbourTable
    patches: tuple[tuple[Patches, ...], ...]  # for each of the stage's patch sizes, and each curve
    # How the stage before pools into this one; None for the first.
    bounds: Tensor | None  # [n + 1]: where each cluster starts
    clusters: Tensor | None  # each finer point's cluster


class Layout(NamedTuple):
    plan: Plan
    order: Tensor  # the input's point for each row of the first stage
    rows: Tensor  # the inverse of that
    stem_table: NeighbourTable | None
    stages: tuple[Stage, ...]


def _nested_keys(cells: Tensor, strides: Sequence[int], depth: int) -> Tensor:
    """Sort keys that, divided by the cube of a stage's scale, name that stage's cluster.

    `cells` is [stages, N, 4]. A key is the last stage's z code, followed by a digit for each
    earlier stage: the place of its cell within the next stage's.
    """
    keys = encode_cells(cells[-1], depth, _Z_CURVE)[0]
    if not strides:
        return keys
    *scales, coarsest = accumulate(strides, mul, initial=1)
    digit_values = [
        [[scale**3 * stride**power for power in (2, 1, 0)]]
        for scale, stride in zip(scales, strides, strict=True)
    ]
    digits = cells[:-1, :, 1:] % upload(strides, cells.device)[:, None, None]
    within = (digits * upload(digit_values, cells.device, torch.int64)).sum((0, 2))
    return within.add_(keys, alpha=coarsest**3)


def _strides_and_depths(plan: Plan, largest: int) -> tuple[list[int], list[int]]:
    """The strides that a batch gets, and the depth of each stage's curves.

    v3m2 works out each depth afresh. v3m1 shortens the one before, and skips a stride that is
    longer than what is left of it.
    """
    strides, depths = [], [default_depth(largest)]
    for wanted in plan.strides:
        stride = 1 if plan.version == "v3m1" and wanted > 2 ** depths[-1] else wanted
        largest //= stride
        shortened = depths[-1] - (stride.bit_length() - 1)
        strides.append(stride)
        depths.append(shortened if plan.version == "v3m1" else default_depth(largest))
    return strides, depths


def _neighbour_table(cells: Tensor, size: int, shares_cells: bool) -> NeighbourTable:
    neighbours, order, owners = find_neighbour_cells(cells, (size,) * 3, (1, 1, 1))
    return NeighbourTable((size,) * 3, neighbours, order, owners if shares_cells else None)


def _patches(
    cells: Tensor, ends: list[int], depth: int, sizes: Sequence[int], plan: Plan
) -> tuple[tuple[Patches, ...], ...]:
    curves = order_cells(cells, depth, plan.curves, code_bits(depth, len(ends))).unbind()
    smallest = min((end - begin for begin, end in pairwise([0, *ends]) if begin < end), default=1)
    by_size = {}
    for size in set(sizes):
        cut = cut_patches(ends, min(size, smallest) if plan.shrinks_patches else size, cells.device)
        by_size[size] = tuple(Patches(curve, *cut, True) for curve in curves)
    return tuple(by_size[size] for size in sizes)


def _starts(numbers: Tensor, count: int) -> Tensor:
    """[count + 1]: where each number starts among `numbers`, which never fall, and their end."""
    wanted = torch.arange(count + 1, dtype=torch.int32, device=numbers.device)
    return torch.searchsorted(numbers, wanted, out_int32=True)


def lay_out(cells: Tensor, offset: Tensor, plan: Plan) -> Layout:
    """Waits for the GPU twice, and once more if `offset` lies there."""
    cells, largest = as_cells(cells, 0, 2**MAX_DEPTH - 1)
    input_ends, device = cloud_ends("offset", offset, len(cells)), cells.device
    strides, depths = _strides_and_depths(plan, largest)
    scales = list(accumulate(strides, mul, initial=1))
    key_depth = (largest // scales[-1]).bit_length()
    require_codes_fit(max(depths[0], key_depth + (scales[-1] - 1).bit_length()), len(input_ends))

    divisors = upload([[[1, scale, scale, scale]] for scale in scales], device)
    at_scales = with_clouds(cells, input_ends) // divisors
    keys, order = _nested_keys(at_scales, strides, key_depth).sort(stable=True)
    names = keys // upload([[scale**3] for scale in scales], device, torch.int64)
    is_first = pad(names[:, 1:] != names[:, :-1], (min(len(cells), 1), 0), value=True)
    # For each stage and each place in the order, how many clusters start before it.
    started = pad(is_first, (1, 0))  # one long scan is far quicker on a GPU than a few short ones
    started = started.flatten().cumsum(0, dtype=torch.int32).view(started.shape)
    started = started - started[:, :1]
    stage_ends = started[:, upload(input_ends, device)].tolist()
    # The first stage keeps every point, even those that share a cell.
    shares_cells, stage_ends[0] = stage_ends[0] != input_ends, input_ends

    stages, numbers, firsts = [], started[:, 1:] - 1, None
    for level, (ends, sizes) in enumerate(zip(stage_ends, plan.patch_sizes, strict=True)):
        bounds = clusters = None
        if level == 0:
            points = at_scales[0].index_select(0, order)
        else:
            count = ends[-1] if ends else 0
            clusters = numbers[level] if firsts is None else numbers[level].index_select(0, firsts)
            bounds = _starts(clusters, count)
            firsts = bounds[:-1] if firsts is None else firsts.index_select(0, bounds[:-1])
            points = at_scales[level].index_select(0, order.index_select(0, firsts))
        table = _neighbour_table(points, 3, shares_cells and level == 0)
        patches = _patches(points, ends, depths[level], sizes, plan)
        stages.append(Stage(points, table, patches, bounds, clusters))

    stem_table = None
    if plan.version == "v3m1":
        stem_table = _neighbour_table(stages[0].cells, STEM_KERNEL_SIZE, shares_cells)
    rows = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=device))
    return Layout(plan, order, rows, stem_table, tuple(stages))
