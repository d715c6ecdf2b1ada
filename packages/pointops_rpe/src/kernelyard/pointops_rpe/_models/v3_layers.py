"""The layers of Point Transformer V3. Their parameters have the names that Pointcept gives them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.nn.functional import dropout, gelu

from .._cells import as_operand
from .._convolution import NeighbourTable, SubmanifoldConv
from .._ops.block import MAX_CHANNELS, OPTIONAL_PARAMETERS, run_block
from .._ops.convolution import channel_step
from .._ops.patches import HEAD_SIZES, MAX_TABLE_ROWS
from .._patches import Patches, patch_attention
from .._runtime import unhooked_layers
from .._segments import segment_reduce

MakeNorm = Callable[[int], nn.Module]
_WEIGHTED = SubmanifoldConv, nn.Linear, nn.LayerNorm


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
        self._kinds = [type(layer) for layer in unhooked_layers(self)]

    def _kept(self, features: Tensor) -> Tensor | None:
        """[2, N]: the factors on each point's two branches, each 0 with the chance `drop_path`."""
        if not (self.training and self.drop_path):
            return None
        return dropout(features.new_ones(2, features.shape[0]), self.drop_path)

    def _fusable_parameters(self, features: Tensor) -> list[Any] | None:
        """The parameters in `run_block`'s order, or None if the layers must be called one by one.

        They must if any has been hooked or replaced, as pruning and low-rank adapters do.
        """
        layers = unhooked_layers(self)
        if not layers or [*map(type, layers)] != self._kinds:
            return None
        # `layers` has these in the order in which they run, and is far quicker than their names.
        weighted = [layer for layer in layers if type(layer) in _WEIGHTED]
        scales: list[Any] = [layer.gamma for layer in layers if type(layer) is LayerScale]
        parameters = [tensor for layer in weighted for tensor in (layer.weight, layer.bias)]
        attention, channels = self.attn, features.shape[1]
        table = attention.rpe.rpe_table if attention.rpe is not None else None
        parameters += [*(scales or [None, None]), table]
        are_usual = all(
            number in OPTIONAL_PARAMETERS if x is None else x.dtype is torch.float32
            for number, x in enumerate(parameters)
        )
        if (
            (self.training and (attention.settings.attn_drop or attention.settings.proj_drop))
            or not are_usual
            or channels > MAX_CHANNELS
            or channels // attention.heads not in HEAD_SIZES
            or weighted[-1].in_features % channel_step(features)
            or (table is not None and len(table) > MAX_TABLE_ROWS)
        ):
            return None
        return parameters

    def _run_fused(
        self, features: Tensor, convolved: Tensor, table: NeighbourTable, patches: Patches
    ) -> tuple[Tensor, Tensor] | None:
        if (parameters := self._fusable_parameters(features)) is None:
            return None
        geometry = [table._neighbours, table._order, patches._curve, patches._bounds]
        if table._owners is not None:
            geometry.append(table._owners)
        heads, scale = self.attn.heads, self.attn.settings.qk_scale
        scale = (features.shape[1] // heads) ** -0.5 if scale is None else scale
        epsilons = [[*norms][-1].eps for norms in (self.cpe, self.norm1, self.norm2)]
        features, convolved = features.float(), as_operand("features", convolved)
        arguments: list[Any] = [*parameters, geometry, heads, patches._longest, scale, epsilons]
        return run_block(features, convolved, self._kept(features), *arguments)[:2]

    def forward(
        self, features: Tensor, convolved: Tensor, table: NeighbourTable, patches: Patches
    ) -> tuple[Tensor, Tensor]:
        """Returns the new features, and what the next block's convolution is to read.

        That is the same values, but perhaps rounded already. `convolved` is this block's own.
        """
        may_fuse = not is_compiling() and features.is_cuda and features.shape[0] > 0
        if may_fuse and (results := self._run_fused(features, convolved, table, patches)):
            return results
        convolution, linear, norm = self.cpe
        features = features + norm(linear(convolution(convolved, table)))
        kept = self._kept(features)
        features = _add(features, self.ls1(self.attn(self.norm1(features), patches)), kept, 0)
        features = _add(features, self.ls2(self.mlp(self.norm2(features))), kept, 1)
        return features, features


def _add(features: Tensor, branch: Tensor, kept: Tensor | None, number: int) -> Tensor:
    return features + branch if kept is None else features.addcmul(branch, kept[number, :, None])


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
