"""A Stratified Transformer for semantic segmentation."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from .._arguments import as_positive, cloud_sizes, require_points
from .._coordinates import as_coordinates, centred
from .._geometry import Neighbours, ball_query, farthest_point_sample, knn
from .._grouping import by_inverse_distance, gather
from .._layers import Block, KPConv, WindowAttention
from .._plan import PairPlan
from .._runtime import allow_loading, as_int, names_wrong_types, require_shape

_STEM_RADIUS = 2.5  # in units of `grid_size`
_STEM_NEIGHBOURS = 34
_STAGE_SHRINK = 4  # a stage has one in this many of the points of the stage before
_POOLING_NEIGHBOURS = 16
_INTERPOLATION_NEIGHBOURS = 3


class _Stage(NamedTuple):
    """The geometry of one stage. The first stage has neither `pooled` nor `sources`."""

    plans: list[PairPlan]
    """The plan of the even blocks and, if there are odd blocks, their shifted plan."""
    pooled: Tensor | None
    """For each point of this stage, its neighbours in the stage before, whose maximum it takes."""
    sources: Neighbours | None
    """For each point of the stage before, the neighbours here from which it is interpolated."""


class _Layout(NamedTuple):
    """All that the network needs to know of a batch's coordinates."""

    xyz: Tensor
    stem_neighbours: Tensor | None
    stages: list[_Stage]


# Users store what `prepare` returns, and earlier releases' files name the module `_model`.
allow_loading(_Layout, _Stage)
allow_loading(_Layout, _Stage, module="kernelyard.pointops_rpe._model")


class _Samples(NamedTuple):
    """Farthest-point samples of each cloud, in the order in which they were chosen."""

    indices: Tensor
    counts: Tensor
    """[B] the number of samples that each cloud has."""

    def first(self, counts: Tensor) -> Tensor:
        """Each cloud's first `counts` samples, which are what sampling that many would give."""
        if not len(counts):
            return self.indices
        clouds = zip(self.indices.split(self.counts.tolist()), counts.tolist(), strict=True)
        return torch.cat([samples[:count] for samples, count in clouds])


def _one_in(divisor: int, sizes: Tensor) -> Tensor:
    """How many points to sample from clouds of these sizes. An empty cloud gives none."""
    return (sizes // divisor + 1).minimum(sizes)


def _normed_linear(in_channels: int, out_channels: int, bias: bool = True) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(in_channels), nn.Linear(in_channels, out_channels, bias=bias))


class StratifiedTransformer(nn.Module):
    """Gives each point a score for each class. The defaults are the paper's for S3DIS.

    Args:
        in_channels, num_classes: the widths of the features and of the scores.
        depths: the blocks in each stage. Each stage has a quarter of the points of the one before,
            and twice its channels, heads, window and step.
        channels, num_heads, window_size, quant_size: those of the first stage.
        downsample_scale: one point in this many is also a key in windows of twice the size.
        stem: "linear", or "kpconv", whose kernel points lie `grid_size` from their centre.
        grid_size: the spacing of the points.
        drop_path: the chance that a point skips a branch of the last block; less in earlier ones.
    """

    @names_wrong_types
    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        *,
        depths: Sequence[int] = (2, 2, 6, 2),
        channels: int = 48,
        num_heads: int = 3,
        window_size: float = 0.16,
        quant_size: float = 0.01,
        downsample_scale: int = 8,
        stem: Literal["linear", "kpconv"] = "kpconv",
        grid_size: float = 0.04,
        drop_path: float = 0.3,
    ) -> None:
        super().__init__()
        if stem not in ("linear", "kpconv"):
            raise ValueError(f"stem: expected 'linear' or 'kpconv', got {stem!r}")
        if not depths or min(depths) < 1:
            raise ValueError(f"depths: expected at least one block in each stage, got {depths}")
        self.in_channels = as_int("in_channels", in_channels, 1)
        self.depths = tuple(depths)
        self.window_size, self.quant_size = window_size, quant_size
        self.downsample_scale = as_int("downsample_scale", downsample_scale, 1)
        self.grid_size = as_positive("grid_size", grid_size)
        self.stem: nn.Module
        if stem == "linear":
            self.stem = nn.Linear(in_channels, channels)
        else:
            self.stem = KPConv(in_channels, channels, influence=grid_size)

        drop_paths = iter(torch.linspace(0, drop_path, sum(depths), device="cpu").tolist())
        self.stages = nn.ModuleList()
        for stage, depth in enumerate(depths):
            scale = 2**stage
            blocks = nn.ModuleList()
            for _ in range(depth):
                attention = WindowAttention(
                    channels * scale, window_size * scale, num_heads * scale, quant_size * scale
                )
                blocks.append(Block(attention, next(drop_paths)))
            self.stages.append(blocks)

        # Entry n of each of these lists joins stage n and stage n + 1.
        widths = [channels * 2**stage for stage in range(len(depths) - 1)]
        self.down = nn.ModuleList(_normed_linear(width, 2 * width, bias=False) for width in widths)
        self.up = nn.ModuleList(_normed_linear(2 * width, width) for width in widths)
        self.skip = nn.ModuleList(_normed_linear(width, width) for width in widths)
        self.head = _normed_linear(channels, num_classes)

    def _plans(
        self, stage: int, points: Tensor, ends: Tensor, sparse_idx: Tensor
    ) -> list[PairPlan]:
        """The plans that a stage's blocks take in turn: unshifted, then shifted."""
        window_size, quant_size = self.window_size * 2**stage, self.quant_size * 2**stage
        shifts = [False, True] if self.depths[stage] > 1 else [False]
        return [
            PairPlan.from_windows(
                points, ends, window_size, quant_size, shifted=shifted, sparse_idx=sparse_idx
            )
            for shifted in shifts
        ]

    def _prepare_stages(self, points: Tensor, sizes: Tensor) -> list[_Stage]:
        """Works out each stage's geometry from the first stage's points and clouds' sizes."""
        stages = []
        pooled, sources = None, None
        for stage in range(len(self.depths)):
            is_last = stage == len(self.depths) - 1
            ends = sizes.cumsum(0)
            sparse_sizes = _one_in(self.downsample_scale, sizes)
            coarse_sizes = _one_in(_STAGE_SHRINK, sizes)
            if stage == 0:
                # Sampling more only appends, so one run gives the sparse keys and the next stage.
                counts = sparse_sizes if is_last else sparse_sizes.maximum(coarse_sizes)
                samples = _Samples(farthest_point_sample(points, ends, counts.cumsum(0)), counts)
            else:
                # These points are samples in their order, which sampling would only find again.
                in_order = torch.arange(len(points), dtype=torch.int32, device=points.device)
                samples = _Samples(in_order, sizes)
            plans = self._plans(stage, points, ends, samples.first(sparse_sizes))
            stages.append(_Stage(plans, pooled, sources))
            if is_last:
                break

            coarse, coarse_ends = points[samples.first(coarse_sizes)], coarse_sizes.cumsum(0)
            pooled = knn(
                points, ends, _POOLING_NEIGHBOURS, new_xyz=coarse, new_offset=coarse_ends
            ).indices
            sources = knn(
                coarse, coarse_ends, _INTERPOLATION_NEIGHBOURS, new_xyz=points, new_offset=ends
            )
            points, sizes = coarse, coarse_sizes
        return stages

    def prepare(self, xyz: Tensor, offset: Tensor) -> _Layout:
        """Samples, searches and pairs a batch, once for any number of calls."""
        points = as_coordinates("xyz", xyz)
        sizes = cloud_sizes("offset", offset, len(points))
        stem_neighbours = None
        if isinstance(self.stem, KPConv):
            radius = _STEM_RADIUS * self.grid_size
            stem_neighbours = ball_query(points, offset, radius, _STEM_NEIGHBOURS).indices
        return _Layout(centred(points, sizes), stem_neighbours, self._prepare_stages(points, sizes))

    def forward(self, feats: Tensor, xyz: Tensor | _Layout, offset: Tensor | None = None) -> Tensor:
        """Maps features [N, in_channels] to scores [N, num_classes].

        `xyz` is [N, 3], with `offset` [B] if it holds several clouds. It may also be the result of
        `prepare`, which has done all the work on the coordinates.
        """
        if isinstance(xyz, _Layout):
            layout = xyz
        else:
            require_points("xyz", xyz)
            ends = torch.tensor([len(xyz)], device="cpu") if offset is None else offset
            layout = self.prepare(xyz, ends)
        require_shape("feats", feats, len(layout.xyz), self.in_channels)
        if layout.stem_neighbours is None:
            feats = self.stem(feats)
        else:
            feats = self.stem(feats, layout.xyz, layout.stem_neighbours)

        # The encoder goes from the finest stage to the coarsest.
        skipped = []
        for number, (blocks, stage) in enumerate(zip(self.stages, layout.stages, strict=True)):
            if stage.pooled is not None:
                skipped.append(feats)
                feats = gather(self.down[number - 1](feats), stage.pooled).max(1).values
            for position, block in enumerate(blocks.children()):
                feats = block(feats, stage.plans[position % 2])

        # The decoder comes back, adding what the encoder had at each stage.
        for number in reversed(range(len(skipped))):
            sources = layout.stages[number + 1].sources
            assert sources is not None
            coarse = gather(self.up[number](feats), sources.indices)
            interpolated = by_inverse_distance(coarse, sources.distances)
            skip: Any = self.skip[number]
            # The distances are in float32, whatever the dtype of the network's weights.
            feats = skip(skipped[number]) + interpolated.to(skip[0].weight.dtype)
        return self.head(feats)
