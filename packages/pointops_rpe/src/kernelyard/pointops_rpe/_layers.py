"""The layers of a Stratified Transformer."""

import torch
from torch import Tensor, nn

from ._arguments import as_positive
from ._attention import rpe_attention
from ._fused_block import Constants, FusedBlock
from ._ops import norm
from ._pairing.windows import table_length
from ._plan import PairPlan
from ._runtime import as_int, names_wrong_types, require_shape, unhooked_layers


class WindowAttention(nn.Module):
    """Multi-head attention within a plan's windows. It loads Stratified Transformer's state_dict.

    Give it plans from `PairPlan.from_windows` with the same `window_size` and `quant_size`.
    """

    @names_wrong_types
    def __init__(
        self,
        dim: int,
        window_size: float,
        num_heads: int,
        quant_size: float,
        *,
        rel_query: bool = True,
        rel_key: bool = True,
        rel_value: bool = True,
        qkv_bias: bool = True,
        qk_scale: float | None = None,
        proj_drop: float = 0.0,
    ) -> None:
        super().__init__()
        self.dim, self.num_heads = as_int("dim", dim, 1), as_int("num_heads", num_heads, 1)
        if dim % num_heads:
            raise ValueError(
                f"num_heads: expected a divisor of the {dim} channels, got {num_heads}"
            )
        self.window_size = as_positive("window_size", window_size)
        self.quant_size = as_positive("quant_size", quant_size)
        head_size = dim // num_heads
        self.scale = qk_scale or head_size**-0.5
        shape = table_length(self.window_size, self.quant_size), num_heads, head_size, 3

        def table(wanted: bool) -> nn.Parameter | None:
            if not wanted:
                return None
            return nn.Parameter(nn.init.trunc_normal_(torch.empty(shape), std=0.02))

        self.relative_pos_query_table = table(rel_query)
        self.relative_pos_key_table = table(rel_key)
        self.relative_pos_value_table = table(rel_value)
        self.qkv = nn.Linear(dim, 3 * dim, bias=qkv_bias)
        self.proj = nn.Linear(dim, dim)
        self.proj_drop = nn.Dropout(proj_drop)

    def _tables(self) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        return (
            self.relative_pos_query_table,
            self.relative_pos_key_table,
            self.relative_pos_value_table,
        )

    def forward(self, feats: Tensor, plan: PairPlan) -> Tensor:
        """From [N, dim] to [N, dim]."""
        if isinstance(plan, PairPlan):
            require_shape("feats", feats, plan.num_queries, self.dim)
        q, k, v = self.qkv(feats).unflatten(-1, (3, self.num_heads, -1)).unbind(-3)
        mixed = rpe_attention(q * self.scale, k, v, plan, *self._tables())
        return self.proj_drop(self.proj(mixed.flatten(1).to(q.dtype)))


class _Mlp(nn.Module):
    """A block's perceptron, with one hidden layer of four times the width."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(dim, 4 * dim)
        self.fc2 = nn.Linear(4 * dim, dim)

    def forward(self, feats: Tensor) -> Tensor:
        return self.fc2(nn.functional.gelu(self.fc1(feats)))


# A block's layers, as `unhooked_layers` lists them.
_BLOCK_LAYERS = [
    nn.LayerNorm, WindowAttention, nn.LayerNorm, _Mlp, nn.Linear, nn.Linear, nn.Dropout, nn.Linear,
    nn.Linear,
]  # fmt: skip


def _add_branch(feats: Tensor, branch: Tensor, gains: Tensor | None) -> Tensor:
    return feats + branch if gains is None else feats.addcmul(branch, gains)


class Block(nn.Module):
    """Attention and then a perceptron, each added to its input."""

    def __init__(self, attention: WindowAttention, drop_path: float) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(attention.dim)
        self.attn = attention
        self.norm2 = nn.LayerNorm(attention.dim)
        self.mlp = _Mlp(attention.dim)
        self.drop_path = drop_path

    def _gains(self, feats: Tensor, dtype: torch.dtype) -> tuple[Tensor | None, Tensor | None]:
        """In training, each branch's factors: 0 for a share `drop_path` of the points."""
        if not self.training or not self.drop_path:
            return None, None
        ones = feats.new_ones(2, feats.shape[0], 1, dtype=dtype)
        first, second = nn.functional.dropout(ones, self.drop_path).unbind()
        return first, second

    def _run_fused(self, feats: Tensor, plan: PairPlan) -> Tensor | None:
        """The block's result, or None unless `FusedBlock` does just what the layers would.

        It does not where a user has replaced or hooked a layer. The compiler fuses by itself.
        """
        if not feats.is_cuda or torch.compiler.is_compiling() or plan._arranged is None:
            return None
        autocast = torch.is_autocast_enabled("cuda")
        if feats.dtype != (torch.get_autocast_dtype("cuda") if autocast else torch.float32):
            return None
        layers = unhooked_layers(self)
        if list(map(type, layers)) != _BLOCK_LAYERS:
            return None
        norm1, attn, norm2, _mlp, qkv, proj, proj_drop, fc1, fc2 = layers
        parameters = [
            norm1.weight, norm1.bias, qkv.weight, qkv.bias, *attn._tables(), proj.weight, proj.bias,
            norm2.weight, norm2.bias, fc1.weight, fc1.bias, fc2.weight, fc2.bias,
        ]  # fmt: skip
        usual = all(x is not None and x.dtype is torch.float32 for x in parameters)
        if not usual or proj_drop.p or attn.dim not in norm.WIDTHS or not feats.numel():
            return None
        gains = self._gains(feats, torch.float32)
        constants = Constants(plan, attn.num_heads, attn.scale, (norm1.eps, norm2.eps), gains)
        return FusedBlock.apply(feats, constants, *parameters)  # type: ignore[no-untyped-call]

    def forward(self, feats: Tensor, plan: PairPlan) -> Tensor:
        if (fused := self._run_fused(feats, plan)) is not None:
            return fused
        gains = self._gains(feats, feats.dtype)
        feats = _add_branch(feats, self.attn(self.norm1(feats), plan), gains[0])
        return _add_branch(feats, self.mlp(self.norm2(feats)), gains[1])


class KPConv(nn.Module):
    """A kernel point convolution with linear influence, then a batch norm and a leaky ReLU.

    Each kernel point has a matrix of weights. A neighbour's share in a kernel point falls from 1,
    where the two coincide, to 0 at the distance `influence`.
    """

    K_points: Tensor

    def __init__(self, in_channels: int, out_channels: int, influence: float) -> None:
        super().__init__()
        self.influence = influence
        # The kernel points are the centre, and the directions of a cube's faces and corners.
        faces = torch.cat([torch.eye(3), -torch.eye(3)])
        signs = torch.tensor([-1.0, 1.0])
        corners = torch.cartesian_prod(signs, signs, signs) / 3**0.5
        self.register_buffer("K_points", influence * torch.cat([torch.zeros(1, 3), faces, corners]))
        count = len(self.K_points)
        self.weight = nn.Parameter(
            torch.randn(count, in_channels, out_channels) / (count * in_channels) ** 0.5
        )
        self.bn = nn.BatchNorm1d(out_channels, momentum=0.02)

    def forward(self, feats: Tensor, xyz: Tensor, neighbours: Tensor) -> Tensor:
        """Maps `feats` [N, in] to [N, out]. `neighbours` [N, k] is -1 where there is none."""
        rows = neighbours.clamp(min=0)
        distances = torch.cdist(  # [N, k, kernel points]
            xyz[rows] - xyz[:, None],
            self.K_points.to(xyz),
            compute_mode="donot_use_mm_for_euclid_dist",
        )
        shares = (1 - distances / self.influence).clamp(min=0) * (neighbours >= 0)[..., None]
        per_kernel_point = shares.mT.to(feats.dtype) @ feats[rows]  # [N, kernel points, in]
        convolved = per_kernel_point.flatten(1) @ self.weight.flatten(0, 1)
        return nn.functional.leaky_relu(self.bn(convolved), negative_slope=0.2)
