"""The layers of Point Transformer V3. Their parameters have the names that Pointcept gives them."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, gelu

from .._convolution import NeighbourTable, SubmanifoldConv
from .._patches import Patches, patch_attention
from .._segments import segment_reduce

MakeNorm = Callable[[int], nn.Module]


class BlockSettings(NamedTuple):
    """What all the blocks of a network have in common."""

    mlp_ratio: float
    qkv_bias: bool
    qk_scale: float | None
    attn_drop: float
    proj_drop: float
    layer_scale: float | None
    enable_rpe: bool


class RelativePositions(nn.Module):
    def __init__(self, patch_size: int, heads: int) -> None:
        super().__init__()
        reach = int((4 * patch_size) ** (1 / 3) * 2)  # as Pointcept rounds it: 1024 gives 31
        self.rpe_table = nn.Parameter(torch.empty(3 * (2 * reach + 1), heads))
        nn.init.trunc_normal_(self.rpe_table, std=0.02)


class PatchAttention(nn.Module):
    def __init__(self, channels: int, heads: int, patch_size: int, settings: BlockSettings) -> None:
        super().__init__()
        self.heads, self.settings = heads, settings
        self.qkv = nn.Linear(channels, 3 * channels, bias=settings.qkv_bias)
        self.proj = nn.Linear(channels, channels)
        self.rpe = RelativePositions(patch_size, heads) if settings.enable_rpe else None

    def forward(self, features: Tensor, patches: Patches) -> Tensor:
        points, channels = features.shape
        mixed = patch_attention(
            self.qkv(features).view(points, 3, self.heads, channels // self.heads),
            patches,
            None if self.rpe is None else self.rpe.rpe_table,
            scale=self.settings.qk_scale,
            dropout=self.settings.attn_drop if self.training else 0.0,
        )
        out = self.proj(mixed.view(points, channels))
        return dropout(out, self.settings.proj_drop, self.training)


class Mlp(nn.Module):
    def __init__(self, channels: int, settings: BlockSettings) -> None:
        super().__init__()
        hidden, self.drop = int(channels * settings.mlp_ratio), settings.proj_drop
        self.fc1, self.fc2 = nn.Linear(channels, hidden), nn.Linear(hidden, channels)

    def forward(self, features: Tensor) -> Tensor:
        hidden = dropout(gelu(self.fc1(features)), self.drop, self.training)
        return dropout(self.fc2(hidden), self.drop, self.training)


class LayerScale(nn.Module):
    def __init__(self, channels: int, start: float) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.full([channels], start))

    def forward(self, features: Tensor) -> Tensor:
        return features * self.gamma


class Block(nn.Module):
    """A convolution that encodes positions, attention and an MLP, each added to the features."""

    def __init__(
        self, channels: int, heads: int, patch_size: int, drop_path: float, settings: BlockSettings
    ) -> None:
        super().__init__()
        self.drop_path = drop_path

        def scale() -> nn.Sequential:
            start = settings.layer_scale
            return nn.Sequential(*([] if start is None else [LayerScale(channels, start)]))

        self.cpe = nn.Sequential(
            SubmanifoldConv(channels, channels),
            nn.Linear(channels, channels),
            nn.LayerNorm(channels),
        )
        self.norm1, self.ls1 = nn.Sequential(nn.LayerNorm(channels)), scale()
        self.attn = PatchAttention(channels, heads, patch_size, settings)
        self.norm2, self.ls2 = nn.Sequential(nn.LayerNorm(channels)), scale()
        self.mlp = nn.Sequential(Mlp(channels, settings))

    def _add(self, features: Tensor, branch: Tensor) -> Tensor:
        """In training, each point loses the branch with the chance `drop_path`."""
        if not (self.training and self.drop_path):
            return features + branch
        kept = dropout(features.new_ones(features.shape[0], 1), self.drop_path)
        return torch.addcmul(features, branch, kept)

    def forward(
        self, features: Tensor, convolved: Tensor, table: NeighbourTable, patches: Patches
    ) -> Tensor:
        """`convolved` is what the convolution reads, which is nearly always `features`."""
        convolution, linear, norm = self.cpe
        features = features + norm(linear(convolution(convolved, table)))
        features = self._add(features, self.ls1(self.attn(self.norm1(features), patches)))
        return self._add(features, self.ls2(self.mlp(self.norm2(features))))


class Pooling(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, make_norm: MakeNorm) -> None:
        super().__init__()
        self.proj = nn.Linear(in_channels, out_channels)
        self.norm = nn.Sequential(make_norm(out_channels))

    def forward(self, features: Tensor, bounds: Tensor) -> Tensor:
        return gelu(self.norm(segment_reduce(self.proj(features), bounds, "max", check=False)))


class Unpooling(nn.Module):
    def __init__(
        self, in_channels: int, skip_channels: int, out_channels: int, make_norm: MakeNorm
    ) -> None:
        super().__init__()
        self.proj, self.proj_skip = (
            nn.Sequential(nn.Linear(channels, out_channels), make_norm(out_channels), nn.GELU())
            for channels in (in_channels, skip_channels)
        )

    def forward(self, coarse: Tensor, fine: Tensor, clusters: Tensor) -> tuple[Tensor, Tensor]:
        """The sum of both stages' features, and the finer one's part of it."""
        skipped = self.proj_skip(fine)
        return skipped + self.proj(coarse).index_select(0, clusters), skipped
