"""Which points attend to which, and through which rows of the tables."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ._arguments import as_indices, as_points, as_positive, require_finite, sizes_from_ends
from ._ops.plan import arrange
from ._pairing.build import _bin_type, _build, _offsets_of, _windows_on_gpu
from ._pairing.windows import Binning, Windows, plain_binning, relative_binning
from ._runtime import (
    MAX_ROWS,
    as_int,
    eager,
    require_rank,
    require_same_device,
    require_tensors,
)

MAX_AXES = 9


@dataclass(frozen=True, repr=False, eq=False)
class PairPlan:
    """Checked pairs of a query and a key, sorted and packed for `rpe_attention`.

    Build one with `from_windows` or `from_pairs`, and share it between layers and steps. After
    `torch.load` onto a GPU, keep the result of `to(device)`; or else each call sorts it again.
    """

    _offsets: Tensor
    _columns: Tensor
    _bins: Tensor
    _order: Tensor
    num_keys: int
    table_lengths: tuple[int, ...]
    """For each axis, the fewest rows that a table must have."""
    # What a GPU reads: the pairs' records by query and by key, and each side's offsets and order.
    # The tensors above are then views of these.
    _arranged: tuple[Tensor, Tensor] | None = None

    @property
    def num_queries(self) -> int:
        return self._offsets.shape[0] - 1

    @property
    def num_pairs(self) -> int:
        return self._columns.shape[0]

    def __getstate__(self) -> dict[str, object]:
        """Without the views, whose types differ: `torch.save` refuses those."""
        plain = {"_columns": self._columns.contiguous(), "_bins": self._bins.clone()}
        return self.__dict__ | plain | {"_arranged": None} if self._arranged else self.__dict__

    def __deepcopy__(self, _: object) -> "PairPlan":
        return self  # it never changes, and a copy would lose what a GPU reads

    def __repr__(self) -> str:
        return f"PairPlan({self.num_queries} queries, {self.num_keys} keys, {self.num_pairs} pairs)"

    def to(self, device: torch.device | str) -> "PairPlan":
        offsets = self._offsets.to(device)
        if offsets is self._offsets and offsets.is_cuda == (self._arranged is not None):
            return self
        columns, bins = (x.to(device).contiguous() for x in (self._columns, self._bins))
        if offsets.is_cuda:
            return _for_gpu(offsets, columns, bins, self.num_keys, self.table_lengths)
        order = self._order.to(device)
        return PairPlan(offsets, columns, bins, order, self.num_keys, self.table_lengths)

    def _tensors(self) -> list[Tensor]:
        return list(self._arranged or (self._offsets, self._columns, self._bins, self._order))

    def pairs(self) -> tuple[Tensor, Tensor, Tensor]:
        """New int32 tensors: the sorted queries [M], the keys [M], and rel_idx [M, A]."""
        queries = torch.repeat_interleave(self._offsets.diff(), output_size=self.num_pairs)
        keys, bins = (
            x.to(torch.int32, memory_format=torch.contiguous_format, copy=True)
            for x in (self._columns, self._bins)
        )
        return queries, keys, bins

    @staticmethod
    def from_pairs(
        index0: Tensor, index1: Tensor, rel_idx: Tensor | None, num_queries: int, num_keys: int
    ) -> "PairPlan":
        """From queries [M] and keys [M] in any order, and each pair's table rows [M, A <= 9].

        A repeated pair counts each time. Without `rel_idx`, the plan can be used with no tables.
        """
        num_queries, num_keys = as_int("num_queries", num_queries), as_int("num_keys", num_keys)
        require_same_device(index0=index0, index1=index1, rel_idx=rel_idx)
        rows, columns = (
            as_indices("index0", index0, num_queries),
            as_indices("index1", index1, num_keys),
        )
        require_rank("index0", rows, "M")
        bins = (
            rows.new_empty(len(rows), 0)
            if rel_idx is None
            else as_indices("rel_idx", rel_idx, MAX_ROWS)
        )
        if columns.shape != rows.shape:
            raise ValueError(f"index1: expected shape [{len(rows)}], got {list(columns.shape)}")
        if bins.dim() != 2 or len(bins) != len(rows) or bins.shape[1] > MAX_AXES:
            raise ValueError(
                f"rel_idx: expected shape [{len(rows)}, at most {MAX_AXES}], got {list(bins.shape)}"
            )
        lengths = (bins.amax(0) + 1).tolist() if bins.numel() else [0] * bins.shape[1]
        offsets = _offsets_of("index0", rows.bincount(minlength=num_queries))
        order = rows.argsort(stable=True)
        bins = bins.to(_bin_type(lengths))[order]
        return _finished(offsets, columns[order], bins, num_keys, tuple(lengths))

    @staticmethod
    @eager
    def from_windows(
        xyz: Tensor,
        offset: Tensor,
        window_size: float,
        quant_size: float,
        *,
        shifted: bool = False,
        sparse_idx: Tensor | None = None,
        plain: bool = False,
    ) -> "PairPlan":
        """Pairs every two points that share a cubic window, as a Stratified Transformer does.

        Args:
            xyz: [N, 3]. The windows start at the least coordinates of the whole batch.
            offset: [B] where each cloud ends.
            window_size: the windows' side, w.
            quant_size: the step s in which offsets between points are binned. The tables need
                2 * int((2w + 1e-4) // s) rows.
            shifted: whether the windows are moved by half their side.
            sparse_idx: points that are also keys to the others in their window of side 2w.
            plain: bin each point's place in its window, and take differences of those, as Swin
                does. The tables then need 2 * int(w / s) - 1 rows. It excludes `sparse_idx`.
        """
        (points,) = as_points(xyz=xyz)
        require_same_device(xyz=xyz, sparse_idx=sparse_idx)
        window, step = (
            as_positive("window_size", window_size),
            as_positive("quant_size", quant_size),
        )
        if plain and sparse_idx is not None:
            raise ValueError("sparse_idx: plain windows have no sparse keys")
        require_tensors(offset=offset)
        ends = offset.cpu()
        sizes = sizes_from_ends("offset", ends, len(points))
        if points.is_cuda:
            plan = _windows_on_gpu(
                points, ends, sparse_idx, window, step, bool(shifted), bool(plain)
            )
            if plan is not None:
                return _finished(*plan)
        require_finite("xyz", points)
        sparse = None if sparse_idx is None else as_indices("sparse_idx", sparse_idx, len(points))
        binning = (
            plain_binning(points, window, step, shifted)
            if plain
            else relative_binning(points, window, step)
        )
        clouds = torch.repeat_interleave(sizes).to(points.device)
        windows = Windows(points, clouds, window, shifted, sparse)
        return _finished(
            *_build(
                _offsets_of("window_size", windows.counts), len(points), windows.keys_of, binning
            )
        )

    def with_signals(self, signals: Tensor, table_lengths: Sequence[int]) -> "PairPlan":
        """The same pairs, binned by the differences of up to nine signals [N, A], as in Swin3D.

        The signals come scaled: a pair's row is int(clamp(s_i - s_j + L / 2, 0, L - 1)), where L
        is that axis's entry of `table_lengths`.
        """
        require_tensors(signals=signals)
        require_same_device(plan=self._offsets, signals=signals)
        lengths = tuple(as_int("table_lengths", length, 1, 2**24) for length in table_lengths)
        points = self.num_queries
        if (
            len(lengths) > MAX_AXES
            or signals.shape != (points, len(lengths))
            or self.num_keys != points
        ):
            raise ValueError(
                f"signals: expected shape [{points}, {len(lengths)}], for at most {MAX_AXES} axes"
                f" and as many keys as queries, got {list(signals.shape)}"
            )
        values = signals.detach().resolve_neg().float()
        require_finite("signals", values)
        sizes, offsets = values.new_tensor(lengths), self._offsets.long()

        def bins(queries: Tensor, keys: Tensor) -> Tensor:
            return (values[queries] - values[keys] + sizes / 2).clamp(0 * sizes, sizes - 1)

        def keys_of(begin: int, end: int) -> Tensor:
            return self._columns[int(offsets[begin]) : int(offsets[end])]

        return _finished(*_build(offsets, points, keys_of, Binning(lengths, bins)))


def _for_gpu(
    offsets: Tensor, columns: Tensor, bins: Tensor, num_keys: int, lengths: tuple[int, ...]
) -> PairPlan:
    queries, axes = offsets.shape[0] - 1, bins.shape[1]
    records, rows = arrange(offsets, columns, bins, num_keys)
    own, first_bin = records[0], 4 // bins.element_size()
    bins = own.view(bins.dtype)[:, first_bin : first_bin + axes]
    offsets, order = rows[: queries + 1], rows[queries + 1 : 2 * queries + 1]
    return PairPlan(offsets, own[:, 0], bins, order, num_keys, lengths, (records, rows))


def _finished(
    offsets: Tensor, columns: Tensor, bins: Tensor, num_keys: int, lengths: tuple[int, ...]
) -> PairPlan:
    """Queries that start with the same key, as those of a window do, are taken together."""
    if offsets.is_cuda:
        return _for_gpu(offsets.int(), columns, bins, num_keys, lengths)
    firsts = columns[offsets[:-1].clamp(max=len(columns) - 1)] if len(columns) else offsets[:-1]
    return PairPlan(
        offsets.int(), columns, bins, firsts.argsort(stable=True).int(), num_keys, lengths
    )
