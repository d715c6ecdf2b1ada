"""A Stratified Transformer for semantic segmentation."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from .._arguments import as_points, as_positive, sizes_from_ends
from .._geometry import Neighbours, ball_query, farthest_point_sample, knn
from .._grouping import by_inverse_distance, gather
from .._layers import Block, KPConv, WindowAttention
from .._plan import PairPlan
from .._runtime import as_int, require_shape, require_tensors

_POOLED, _INTERPOLATED, _STEM_NEIGHBOURS, _SHRINK = 16, 3, 34, 4


class _Stage(NamedTuple):
    plans: list[PairPlan]
    """Plain, then shifted."""
    pooled: Tensor | None
    """Each point's neighbours in the stage before."""
    sources: Neighbours | None
    """For each point of the stage before, its neighbours here."""


class _Layout(NamedTuple):
    """All that the network needs to know of a batch's coordinates."""

    xyz: Tensor
    stem_neighbours: Tensor | None
    stages: list[_Stage]


def _fraction(sizes: Tensor, divisor: int) -> Tensor:
    return (sizes // divisor + 1).minimum(sizes)


def _heads_of(samples: Tensor, sizes: Tensor, wanted: Tensor) -> Tensor:
    """The first `wanted` of each cloud's samples."""
    parts = samples.split(sizes.tolist())
    return torch.cat(
        [part[:n] for part, n in zip(parts, wanted.tolist(), strict=True)] or [samples]
    )


def _normed_linear(source: int, target: int, bias: bool = True) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(source), nn.Linear(source, target, bias=bias))


class StratifiedTransformer(nn.Module):
    """Gives each point a score for each class. The defaults are the paper's for S3DIS.

    Args:
        in_channels, num_classes: of the features and of the scores.
        depths: the blocks in each stage. Each stage has a quarter of the points of the one before,
            and twice its channels, heads, window and step.
        channels, num_heads, window_size, quant_size: those of the first stage.
        downsample_scale: one point in this many is also a key in windows of twice the size.
        stem: "linear", or "kpconv", whose kernel points lie `grid_size` from their centre.
        grid_size: the spacing of the points.
        drop_path: the chance that a point skips a branch of the last block; less in earlier ones.
    """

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
        self.in_channels, self.depths = as_int("in_channels", in_channels, 1), tuple(depths)
        self.window_size, self.quant_size = window_size, quant_size
        self.downsample_scale = as_int("downsample_scale", downsample_scale, 1)
        self.grid_size = as_positive("grid_size", grid_size)
        self.stem = (
            nn.Linear(in_channels, channels)
            if stem == "linear"
            else KPConv(in_channels, channels, grid_size)
        )

        rates = iter(torch.linspace(0, drop_path, sum(depths), device="cpu").tolist())
        self.stages = nn.ModuleList()
        for stage, depth in enumerate(depths):
            scale = 2**stage
            sizes = channels * scale, window_size * scale, num_heads * scale, quant_size * scale
            blocks = (Block(WindowAttention(*sizes), next(rates)) for _ in range(depth))
            self.stages.append(nn.ModuleList(blocks))
        widths = [channels * 2**stage for stage in range(len(depths) - 1)]
        self.down = nn.ModuleList(_normed_linear(n, 2 * n, bias=False) for n in widths)
        self.up = nn.ModuleList(_normed_linear(2 * n, n) for n in widths)
        self.skip = nn.ModuleList(_normed_linear(n, n) for n in widths)
        self.head = _normed_linear(channels, num_classes)

    def prepare(self, xyz: Tensor, offset: Tensor) -> _Layout:
        """Samples, searches and pairs a batch, once for any number of calls."""
        (first,) = as_points(xyz=xyz)
        require_tensors(offset=offset)
        points, sizes = first, sizes_from_ends("offset", offset.cpu(), len(first))
        stem = None
        if isinstance(self.stem, KPConv):
            stem = ball_query(points, offset, 2.5 * self.grid_size, _STEM_NEIGHBOURS).indices
        stages: list[_Stage] = []
        pooled, sources = None, None
        for stage, depth in enumerate(self.depths):
            # Sampling more only appends, so one run gives the sparse keys and the next stage.
            last, ends = stage + 1 == len(self.depths), sizes.cumsum(0)
            sparse_sizes, next_sizes = (
                _fraction(sizes, self.downsample_scale),
                _fraction(sizes, _SHRINK),
            )
            if stage:  # its points are samples, in order, which sampling would only find again
                counts, samples = (
                    sizes,
                    torch.arange(len(points), dtype=torch.int32, device=points.device),
                )
            else:
                counts = sparse_sizes if last else sparse_sizes.maximum(next_sizes)
                samples = farthest_point_sample(points, ends, counts.cumsum(0))
            sparse = _heads_of(samples, counts, sparse_sizes)
            steps = self.window_size * 2**stage, self.quant_size * 2**stage
            plans = [
                PairPlan.from_windows(points, ends, *steps, shifted=shifted, sparse_idx=sparse)
                for shifted in (False, True)[:depth]
            ]
            stages.append(_Stage(plans, pooled, sources))
            if not last:
                coarse, coarse_ends = (
                    points[_heads_of(samples, counts, next_sizes)],
                    next_sizes.cumsum(0),
                )
                pooled = knn(points, ends, _POOLED, new_xyz=coarse, new_offset=coarse_ends).indices
                sources = knn(coarse, coarse_ends, _INTERPOLATED, new_xyz=points, new_offset=ends)
                points, sizes = coarse, next_sizes
        return _Layout(first, stem, stages)

    def forward(self, feats: Tensor, xyz: Tensor | _Layout, offset: Tensor | None = None) -> Tensor:
        """From features [N, in_channels] to scores [N, num_classes].

        `xyz` is [N, 3], with `offset` [B] if it holds several clouds; or what `prepare` gave.
        """
        if not isinstance(xyz, _Layout):
            xyz = self.prepare(xyz, torch.tensor([len(xyz)]) if offset is None else offset)
        points, neighbours, stages = xyz
        require_shape("feats", feats, len(points), self.in_channels)
        feats = self.stem(feats) if neighbours is None else self.stem(feats, points, neighbours)
        skipped = []
        for number, (blocks, stage) in enumerate(zip(self.stages, stages, strict=True)):
            if stage.pooled is not None:
                skipped.append(feats)
                feats = gather(self.down[number - 1](feats), stage.pooled).max(1).values
            for position, block in enumerate(blocks.children()):
                feats = block(feats, stage.plans[position % 2])
        for number in reversed(range(len(skipped))):
            sources = stages[number + 1].sources
            assert sources is not None
            coarse = gather(self.up[number](feats), sources.indices)
            feats = self.skip[number](skipped[number]) + by_inverse_distance(
                coarse, sources.distances
            )
        return self.head(feats)
