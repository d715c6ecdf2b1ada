"""Point Transformer V3 (Wu et al., 2024), in the two forms of which Pointcept has checkpoints."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .._convolution import SubmanifoldConv
from .._ops.patches import MAX_PATCH_SIZE
from .._runtime import (
    as_int,
    as_number,
    eager,
    require_choice,
    require_iterable,
    require_same_device,
    require_shape,
    require_tensors,
)
from .._serialization import curve_numbers
from .v3_layers import Block, BlockSettings, MakeNorm, Pooling, Unpooling
from .v3_layout import STEM_KERNEL_SIZE, Layout, Plan, Stage, lay_out

_MAX_STRIDE = 2**16  # of all the stages together


def _integers(
    name: str, values: Any, count: int | None, least: int = 1, most: int = 2**20
) -> list[int]:
    require_iterable(name, values, "a sequence of integers")
    numbers = [as_int(name, value, least, most) for value in values]
    if count is not None and len(numbers) != count:
        raise ValueError(f"{name}: expected {count} values to go with stride, got {len(numbers)}")
    return numbers


def _share(name: str, value: float) -> float:
    if not 0 <= (share := as_number(name, value)) < 1:
        raise ValueError(f"{name}: expected a number from 0 up to 1, got {share}")
    return share


@eager
def _shuffles(count: int, times: int) -> list[list[int]]:
    return [torch.randperm(count, device="cpu").tolist() for _ in range(times)]


class _Side:
    """The checked sizes of the encoder's stages or the decoder's, finest first."""

    def __init__(
        self, side: str, stages: int, depths: Any, channels: Any, heads: Any, patch_sizes: Any
    ) -> None:
        self.depths = _integers(f"{side}_depths", depths, stages, least=0)
        self.channels = _integers(f"{side}_channels", channels, stages)
        self.heads = _integers(f"{side}_num_head", heads, stages)
        self.patch_sizes = _integers(f"{side}_patch_size", patch_sizes, stages, most=MAX_PATCH_SIZE)
        if any(width % count for width, count in zip(self.channels, self.heads, strict=True)):
            raise ValueError(
                f"{side}_num_head: expected divisors of {self.channels}, got {self.heads}"
            )

    def blocks(
        self, stage: int, drop_path: float, settings: BlockSettings, falling: bool = False
    ) -> dict[str, nn.Module]:
        """The chance of dropping a path rises evenly to `drop_path` at the coarsest stage."""
        before, last = sum(self.depths[:stage]), max(sum(self.depths) - 1, 1)
        rates = [drop_path * (before + i) / last for i in range(self.depths[stage])]
        sizes = self.channels[stage], self.heads[stage], self.patch_sizes[stage]
        return {
            f"block{i}": Block(*sizes, rate, settings)
            for i, rate in enumerate(rates[::-1] if falling else rates)
        }


class _Embedding(nn.Module):
    def __init__(
        self,
        in_channels: int,
        channels: int,
        convolves: bool,
        make_norm: MakeNorm,
        mask_token: bool,
    ) -> None:
        super().__init__()
        layers: OrderedDict[str, nn.Module] = OrderedDict()
        if convolves:
            layers["conv"] = SubmanifoldConv(in_channels, channels, STEM_KERNEL_SIZE, bias=False)
        else:
            layers["linear"] = nn.Linear(in_channels, channels)
        self.stem = nn.Sequential(layers | {"norm": make_norm(channels), "act": nn.GELU()})
        self.mask_token = nn.Parameter(torch.zeros(1, channels)) if mask_token else None

    def forward(self, features: Tensor, layout: Layout, mask: Tensor | None) -> Tensor:
        """Also puts the points in the layout's order."""
        first, norm, activation = self.stem
        features = features.index_select(0, layout.order)
        tables = [] if layout.stem_table is None else [layout.stem_table]
        embedded: Tensor = activation(norm(first(features, *tables)))
        if mask is None or self.mask_token is None:
            return embedded
        return torch.where(mask[layout.order, None], self.mask_token.to(embedded.dtype), embedded)


class PointTransformerV3(nn.Module):
    """A backbone that gives features for each point. It loads Pointcept's `state_dict`s.

    The arguments have the names and defaults of Pointcept's PT-v3m1 and PT-v3m2. Each `enc_` one
    has a value for each stage, finest first, and each `dec_` one for all but the last stage.

    Args:
        in_channels: the width of the input's features.
        version: "v3m1" starts with a convolution and uses batch norm around its blocks. "v3m2",
            Sonata's, starts with a linear layer and uses layer norm throughout.
        order: the curves, which a stage's blocks take in turn.
        stride: how many cells of a stage make one of the next, on each axis.
        layer_scale: the start of a learned scale on the attention and the MLP, or None for none.
        shuffle_orders: whether each stage shuffles its curves in training. It never does in
            evaluation, which therefore repeats.
        enable_rpe: whether attention has a bias by relative position.
        enable_flash: Pointcept's rule for the patch size. If False, no patch is larger than the
            batch's smallest cloud. Either way attention is fused, and may have the bias.
        mask_token: whether to learn an embedding for masked points.
        enc_mode: whether to leave out the decoder. A point's result is then the features of all
            the stages at that point, side by side and finest first.
    """

    def __init__(
        self,
        in_channels: int = 6,
        *,
        version: str = "v3m1",
        order: str | Sequence[str] = ("z", "z-trans"),
        stride: Sequence[int] = (2, 2, 2, 2),
        enc_depths: Sequence[int] = (2, 2, 2, 6, 2),
        enc_channels: Sequence[int] = (32, 64, 128, 256, 512),
        enc_num_head: Sequence[int] = (2, 4, 8, 16, 32),
        enc_patch_size: Sequence[int] = (48, 48, 48, 48, 48),
        dec_depths: Sequence[int] = (2, 2, 2, 2),
        dec_channels: Sequence[int] = (64, 64, 128, 256),
        dec_num_head: Sequence[int] = (4, 4, 8, 16),
        dec_patch_size: Sequence[int] = (48, 48, 48, 48),
        mlp_ratio: float = 4,
        qkv_bias: bool = True,
        qk_scale: float | None = None,
        attn_drop: float = 0.0,
        proj_drop: float = 0.0,
        drop_path: float = 0.3,
        layer_scale: float | None = None,
        shuffle_orders: bool = True,
        enable_rpe: bool = False,
        enable_flash: bool = True,
        mask_token: bool = False,
        enc_mode: bool = False,
    ) -> None:
        super().__init__()
        require_choice("version", version, "v3m1", "v3m2")
        self.in_channels, self.shuffle_orders = (
            as_int("in_channels", in_channels, 1),
            shuffle_orders,
        )
        strides = _integers("stride", stride, None, most=_MAX_STRIDE)
        if version == "v3m1" and any(step.bit_count() != 1 for step in strides):
            raise ValueError(f"stride: expected powers of two in v3m1, got {strides}")
        if math.prod(strides) > _MAX_STRIDE:
            raise ValueError(f"stride: expected a product of at most {_MAX_STRIDE}, got {strides}")
        stages = len(strides) + 1
        encoder = _Side("enc", stages, enc_depths, enc_channels, enc_num_head, enc_patch_size)
        decoder = _Side("dec", 0, (), (), (), ())
        if not enc_mode:
            decoder = _Side(
                "dec", stages - 1, dec_depths, dec_channels, dec_num_head, dec_patch_size
            )
        if (
            not 1
            <= as_number("mlp_ratio", mlp_ratio) * min(encoder.channels + decoder.channels)
            < math.inf
        ):
            raise ValueError(f"mlp_ratio: expected one that leaves some channels, got {mlp_ratio}")
        settings = BlockSettings(
            mlp_ratio=float(mlp_ratio),
            qkv_bias=bool(qkv_bias),
            qk_scale=None if qk_scale is None else as_number("qk_scale", qk_scale),
            attn_drop=_share("attn_drop", attn_drop),
            proj_drop=_share("proj_drop", proj_drop),
            layer_scale=None if layer_scale is None else as_number("layer_scale", layer_scale),
            enable_rpe=bool(enable_rpe),
        )
        self._plan = Plan(
            version=version,
            curves=tuple(curve_numbers("order", order)),
            strides=tuple(strides),
            patch_sizes=tuple(
                (size, *decoder.patch_sizes[stage : stage + 1])
                for stage, size in enumerate(encoder.patch_sizes)
            ),
            shrinks_patches=not enable_flash,
        )
        self._build(encoder, decoder, _share("drop_path", drop_path), settings, mask_token)
        self.out_channels = decoder.channels[0] if decoder.channels else sum(encoder.channels)

    def _build(
        self,
        encoder: _Side,
        decoder: _Side,
        drop_path: float,
        settings: BlockSettings,
        mask_token: bool,
    ) -> None:
        is_first_form = self._plan.version == "v3m1"
        batch_norm = partial(nn.BatchNorm1d, eps=1e-3, momentum=0.01)
        make_norm: MakeNorm = batch_norm if is_first_form else nn.LayerNorm
        widths = encoder.channels
        self.embedding = _Embedding(
            self.in_channels, widths[0], is_first_form, make_norm, mask_token
        )
        self.enc, self.dec = nn.ModuleDict(), nn.ModuleDict()
        for stage, width in enumerate(widths):
            down = {"down": Pooling(widths[stage - 1], width, make_norm)} if stage else {}
            self.enc[f"enc{stage}"] = nn.ModuleDict(
                down | encoder.blocks(stage, drop_path, settings)
            )
        coarser = [*decoder.channels[1:], widths[-1]]
        for stage, width in reversed(list(enumerate(decoder.channels))):
            up = Unpooling(coarser[stage], widths[stage], width, make_norm)
            blocks = decoder.blocks(stage, drop_path, settings, falling=True)
            self.dec[f"dec{stage}"] = nn.ModuleDict({"up": up} | blocks)
        if not is_first_form:
            for layer in self.modules():
                if isinstance(layer, (nn.Linear, SubmanifoldConv)):
                    nn.init.trunc_normal_(layer.weight, std=0.02)
                    if layer.bias is not None:
                        nn.init.zeros_(layer.bias)

    @eager
    def prepare(self, cells: Tensor, offset: Tensor) -> Layout:
        """Works out a batch's geometry, which any number of calls can then share.

        This waits for the GPU, and a call that is given the result does not.

        Args:
            cells: [N, 3] integers, none of them negative: Pointcept's `grid_coord`.
            offset: [B], where each cloud ends.
        """
        return lay_out(cells, offset, self._plan)

    def _checked_layout(
        self, features: Tensor, cells: Any, offset: Any, layout: Layout | None
    ) -> Layout:
        require_tensors(features=features)
        if layout is None:
            require_tensors(cells=cells)
            require_same_device(features=features, cells=cells)
            layout = self.prepare(cells, offset)
        elif not isinstance(layout, Layout):
            raise TypeError(f"layout: expected a result of prepare, got {type(layout).__name__}")
        elif cells is not None or offset is not None:
            raise ValueError("layout: it takes the place of cells and offset, so give one of them")
        elif layout.plan != self._plan:
            raise ValueError("layout: it was prepared by a network of other settings")
        require_shape("features", features, layout.order.shape[0], self.in_channels)
        require_same_device(features=features, layout=layout.order)
        return layout

    def _check_mask(self, mask: Tensor, features: Tensor) -> None:
        require_shape("mask", mask, features.shape[0])
        require_same_device(features=features, mask=mask)
        if mask.dtype is not torch.bool:
            raise TypeError(f"mask: expected dtype bool, got {mask.dtype}")
        if self.embedding.mask_token is None:
            raise ValueError("mask: the network must have been made with mask_token=True")

    def _curve_turns(self, stages: int) -> list[list[int]]:
        """For each stage, the order in which its blocks take the curves."""
        count = len(self._plan.curves)
        if self.training and self.shuffle_orders:
            return _shuffles(count, stages)
        return [list(range(count))] * stages

    @staticmethod
    def _run_blocks(
        layers: Any, features: Tensor, convolved: Tensor, stage: Stage, side: int, turns: list[int]
    ) -> Tensor:
        blocks = [layer for name, layer in layers.items() if name.startswith("block")]
        for number, block in enumerate(blocks):
            patches = stage.patches[side][turns[number % len(turns)]]
            features, convolved = block(features, convolved, stage.table, patches)
        return features

    def forward(
        self,
        features: Tensor,
        cells: Tensor | None = None,
        offset: Tensor | None = None,
        *,
        layout: Layout | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        """Returns [N, out_channels].

        Args:
            features: [N, in_channels].
            cells, offset: as `prepare` takes them.
            layout: what `prepare` returned, in their place.
            mask: [N] booleans; these points start from the mask token.
        """
        layout = self._checked_layout(features, cells, offset, layout)
        if mask is not None:
            self._check_mask(mask, features)
        stages, turns = layout.stages, self._curve_turns(len(layout.stages))
        features, encoded = self.embedding(features, layout, mask), []
        layers: Any
        for level, layers in enumerate(self.enc.values()):
            if level:
                features = layers["down"](features, stages[level].bounds)
            features = self._run_blocks(layers, features, features, stages[level], 0, turns[level])
            encoded.append(features)
        for level in reversed(range(len(stages) - 1)):
            clusters: Any = stages[level + 1].clusters
            if not self.dec:
                features = torch.cat([encoded[level], features.index_select(0, clusters)], 1)
                continue
            layers = self.dec[f"dec{level}"]
            features, skipped = layers["up"](features, encoded[level], clusters)
            # v3m1's checkpoints were trained with a convolution that misses the coarser stage here.
            convolved = skipped if self._plan.version == "v3m1" else features
            features = self._run_blocks(layers, features, convolved, stages[level], 1, turns[level])
        return features.index_select(0, layout.rows)
