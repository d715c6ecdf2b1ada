"""Attention within patches of a serialised cloud, with Point Transformer V3's bias."""

import dataclasses

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from . import reference
from ._arguments import as_indices, cloud_ends
from ._cells import as_cells, as_operand, as_parameter
from ._ops.patches import HEAD_SIZES, MAX_PATCH_SIZE, MAX_TABLE_ROWS, attend_patches, cut_patches
from ._runtime import (
    as_int,
    as_number,
    names_wrong_types,
    require_rank,
    require_same_device,
    require_shape,
    require_tensors,
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Patches:
    """A batch in the order of one curve, cut into patches."""

    # Arrays of CurvePoint and Patch in csrc/patches.h.
    _curve: Tensor  # [N, 4]: each place's cell, and its point
    _bounds: Tensor  # [patches, 3]: the places of the first key and the first query, and the end
    _longest: int  # the most keys in a patch
    _has_cells: bool

    @property
    def num_points(self) -> int:
        return self._curve.shape[0]

    def __repr__(self) -> str:
        return f"Patches({self.num_points} points in {len(self._bounds)} of up to {self._longest})"

    @staticmethod
    def from_order(
        order: Tensor | None, offset: Tensor, patch_size: int, *, cells: Tensor | None = None
    ) -> "Patches":
        """Cuts each cloud into runs. This waits for the GPU, so that using them never does.

        If fewer than `patch_size` points are left at a cloud's end, they attend to its last
        `patch_size` points. A smaller cloud is one patch.

        Args:
            order: [N], the point at each place, such as a row of `serialize`'s orders. None leaves
                the points as they lie, on the device of `cells` or else of `offset`.
            offset: [B], the place at which each cloud ends.
            patch_size: the points in a patch.
            cells: [N, 3] integers, by point. Attention with a table needs them.
        """
        patch_size = as_int("patch_size", patch_size, 1, MAX_PATCH_SIZE)
        if cells is not None:
            cells, _largest = as_cells(cells)
        if order is None:
            ends = cloud_ends("offset", offset, None if cells is None else len(cells))
            device = (offset if cells is None else cells).device
            order = torch.arange(ends[-1] if ends else 0, dtype=torch.int32, device=device)
        else:
            order = _as_permutation(order)
            ends = cloud_ends("offset", offset, len(order))
        if cells is None:
            curve = pad(order[:, None], (3, 0))
        else:
            require_shape("cells", cells, len(order), 3)
            require_same_device(order=order, cells=cells)
            curve = torch.cat([cells[order], order[:, None]], 1)
        return Patches(curve, *cut_patches(ends, patch_size, order.device), cells is not None)

    @names_wrong_types
    def to(self, device: torch.device | str) -> "Patches":
        device = torch.device(device)
        curve, bounds = self._curve.to(device), self._bounds.to(device)
        return Patches(curve, bounds, self._longest, self._has_cells)


def _as_permutation(order: Tensor) -> Tensor:
    require_tensors(order=order)
    require_rank("order", order, "N")
    order = as_indices("order", order, len(order))
    if not torch.zeros_like(order, dtype=torch.bool).index_fill_(0, order.long(), True).all():
        raise ValueError("order: expected each point once, but one is repeated")
    return order


def _attend_in_torch(
    qkv: Tensor, patches: Patches, table: Tensor | None, scale: float, dropout: float
) -> Tensor:
    """Gathers the patches for torch's own attention. A bias is then stored for every pair."""
    require_same_device(qkv=qkv, patches=patches._curve, table=table)
    if patches.num_points == 0:
        return qkv[:, 0] if table is None else qkv[:, 0] + table.sum().to(qkv.dtype)
    first_key, first_query, end = patches._bounds.long().unbind(1)
    places = first_key[:, None] + torch.arange(patches._longest, device=qkv.device)
    members = patches._curve[places.minimum(end[:, None] - 1)]  # a short patch repeats its last
    mask = (places < end[:, None])[:, None, None]
    if table is not None:
        bias = reference.patch_bias(members[..., :3], table)
        mask = bias.to(qkv.dtype).masked_fill(~mask, -torch.inf)
    q, k, v = qkv[members[..., 3]].permute(2, 0, 3, 1, 4)
    with torch.autocast(qkv.device.type, enabled=False):
        out = scaled_dot_product_attention(q, k, v, mask, dropout_p=dropout, scale=scale)
    place = patches._curve[:, 3].argsort()  # of each point
    patch = torch.bucketize(place, first_query.contiguous(), right=True) - 1
    return out[patch, :, place - first_key[patch]]


def _as_table(table: Tensor, qkv: Tensor, patches: Patches) -> Tensor:
    table = as_parameter("table", table, qkv)
    if table.dim() != 2 or table.shape[0] % 6 != 3 or table.shape[1] != qkv.shape[2]:
        raise ValueError(
            f"table: expected shape [3 (2P + 1), {qkv.shape[2]}], got {list(table.shape)}"
        )
    if not patches._has_cells:
        raise ValueError("patches: a table needs them made with cells")
    return table


def patch_attention(
    qkv: Tensor,
    patches: Patches,
    table: Tensor | None = None,
    *,
    scale: float | None = None,
    dropout: float = 0.0,
) -> Tensor:
    """Each point's softmax-weighted sum of v over its patch.

    A pair's score is `scale * <q, k>` in each head. With a table, each axis a adds its row
    `a (2P + 1) + P + clamp(the query's cell - the key's, -P, P)`.

    Args:
        qkv: [N, 3, H, d], in the points' own order.
        patches: their order, and where it is cut.
        table: [3 (2P + 1), H].
        scale: by default d ** -0.5.
        dropout: the share of the softmax's weights to drop.

    Returns:
        [N, H, d], differentiable in `qkv` and `table`. On a GPU it has qkv's dtype, or autocast's.
        Nothing is stored for a pair, unless there is dropout, d is above 32, P is above 48, or the
        dtype is float64. Those calls go to torch's own attention.
    """
    if not isinstance(patches, Patches):
        raise TypeError(f"patches: expected a Patches, got {type(patches).__name__}")
    qkv = as_operand("qkv", qkv)
    if qkv.dim() != 4 or qkv.shape[:2] != (patches.num_points, 3) or 0 in qkv.shape[2:]:
        raise ValueError(
            f"qkv: expected shape [{patches.num_points}, 3, H, d], got {list(qkv.shape)}"
        )
    size = qkv.shape[3]
    table = None if table is None else _as_table(table, qkv, patches)
    scale = float(size) ** -0.5 if scale is None else as_number("scale", scale)
    if not 0 <= (dropout := as_number("dropout", dropout)) <= 1:
        raise ValueError(f"dropout: expected a number from 0 to 1, got {dropout}")

    table_fits = table is None or table.shape[0] <= MAX_TABLE_ROWS
    if dropout or size > HEAD_SIZES[-1] or not table_fits or qkv.dtype is torch.float64:
        return _attend_in_torch(qkv, patches, table, scale, dropout)
    missing = -size % HEAD_SIZES[0]
    out, _normalizer = attend_patches(
        pad(qkv, (0, missing)) if missing else qkv,
        table, patches._curve, patches._bounds, patches._longest, scale,
    )  # fmt: skip
    return out[:, :, :size].contiguous() if missing else out
