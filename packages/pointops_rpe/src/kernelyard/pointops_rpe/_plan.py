"""Which points attend to which, and through which rows of the tables."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ._arguments import as_indices, as_positive, require_finite
from ._coordinates import as_coordinates
from ._ops.plan import WORD_BYTES, arrange
from ._pairing.build import SortedPairs, WindowOptions, rebin_by_signals, sort_pairs, window_pairs
from ._pairing.windows import MAX_TABLE_LENGTH
from ._runtime import (
    MAX_ROWS,
    as_int,
    eager,
    names_wrong_types,
    require_rank,
    require_same_device,
    require_tensors,
)

MAX_AXES = 9  # kMaxAxes in csrc/plan.h


@dataclass(frozen=True, repr=False, eq=False)
class PairPlan:
    """Checked pairs of a query and a key, sorted and packed for `rpe_attention`.

    Build one with `from_windows` or `from_pairs`, and share it between layers and steps. After
    `torch.load` onto a GPU, keep the result of `to(device)`; or else each call sorts it again.

    Attributes:
        num_keys: how many rows `k` and `v` must have.
        table_lengths: for each axis, the fewest rows that a table must have.
    """

    # These names are in users' pickles. The first three are as in `SortedPairs`.
    _offsets: Tensor
    _columns: Tensor
    _bins: Tensor
    _order: Tensor  # [Nq] the order in which kernels take the queries
    num_keys: int
    table_lengths: tuple[int, ...]
    # On a GPU, the two results of the `arrange` operator, which are what the kernels read. The four
    # tensors above are then views of these.
    _arranged: tuple[Tensor, Tensor] | None = None

    @property
    def num_queries(self) -> int:
        return self._offsets.shape[0] - 1

    @property
    def num_pairs(self) -> int:
        return self._columns.shape[0]

    def __getstate__(self) -> dict[str, object]:
        """Leaves out `_arranged`: `torch.save` refuses views of one buffer in different dtypes."""
        if self._arranged is None:
            return self.__dict__
        copies = {"_columns": self._columns.contiguous(), "_bins": self._bins.clone()}
        return self.__dict__ | copies | {"_arranged": None}

    def __deepcopy__(self, _: object) -> "PairPlan":
        return self  # a plan never changes, and a copy would lose `_arranged`

    def __repr__(self) -> str:
        return f"PairPlan({self.num_queries} queries, {self.num_keys} keys, {self.num_pairs} pairs)"

    @names_wrong_types
    def to(self, device: torch.device | str) -> "PairPlan":
        """The plan in the form that `device` reads. That is this plan, if it has the form."""
        offsets = self._offsets.to(device)
        if offsets is self._offsets and offsets.is_cuda == (self._arranged is not None):
            return self
        columns, bins = (x.to(device).contiguous() for x in (self._columns, self._bins))
        if offsets.is_cuda:
            return _gpu_plan(offsets, columns, bins, self.num_keys, self.table_lengths)
        order = self._order.to(device)
        return PairPlan(offsets, columns, bins, order, self.num_keys, self.table_lengths)

    def _tensors(self) -> list[Tensor]:
        """The tensors that the attention operator takes as its `plan`."""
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
        """Takes queries [M] and keys [M] in any order, and each pair's table rows [M, A <= 9].

        A repeated pair counts each time. Without `rel_idx`, the plan can be used with no tables.
        """
        num_queries, num_keys = as_int("num_queries", num_queries), as_int("num_keys", num_keys)
        require_same_device(index0=index0, index1=index1, rel_idx=rel_idx)
        queries = as_indices("index0", index0, num_queries)
        keys = as_indices("index1", index1, num_keys)
        require_rank("index0", queries, "M")
        count = len(queries)
        if rel_idx is None:
            bins = queries.new_empty(count, 0)
        else:
            bins = as_indices("rel_idx", rel_idx, MAX_ROWS)
        if keys.shape != queries.shape:
            raise ValueError(f"index1: expected shape [{count}], got {list(keys.shape)}")
        if bins.dim() != 2 or len(bins) != count or bins.shape[1] > MAX_AXES:
            raise ValueError(
                f"rel_idx: expected shape [{count}, at most {MAX_AXES}], got {list(bins.shape)}"
            )
        return _plan_of(sort_pairs(queries, keys, bins, num_queries, num_keys))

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
        points = as_coordinates("xyz", xyz)
        require_same_device(xyz=xyz, sparse_idx=sparse_idx)
        options = WindowOptions(
            window_size=as_positive("window_size", window_size),
            quant_size=as_positive("quant_size", quant_size),
            shifted=bool(shifted),
            plain=bool(plain),
        )
        if plain and sparse_idx is not None:
            raise ValueError("sparse_idx: plain windows have no sparse keys")
        require_tensors(offset=offset)
        return _plan_of(window_pairs(points, offset.cpu(), sparse_idx, options))

    @names_wrong_types
    def with_signals(self, signals: Tensor, table_lengths: Sequence[int]) -> "PairPlan":
        """The same pairs, binned by the differences of up to nine signals [N, A], as in Swin3D.

        The signals come scaled: a pair's row is int(clamp(s_i - s_j + L / 2, 0, L - 1)), where L
        is that axis's entry of `table_lengths`.
        """
        require_tensors(signals=signals)
        require_same_device(plan=self._offsets, signals=signals)
        lengths = tuple(
            as_int("table_lengths", length, 1, MAX_TABLE_LENGTH) for length in table_lengths
        )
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
        return _plan_of(rebin_by_signals(self._offsets, self._columns, values, lengths))


def _gpu_plan(
    offsets: Tensor, columns: Tensor, bins: Tensor, num_keys: int, table_lengths: tuple[int, ...]
) -> PairPlan:
    """Arranges pairs for the GPU's kernels. The plan's other tensors are views, to save memory."""
    num_queries, axes = offsets.shape[0] - 1, bins.shape[1]
    records, rows = arrange(offsets, columns, bins, num_keys)
    by_query = records[0]
    first_bin = WORD_BYTES // bins.element_size()  # a record's bins follow the word of its key
    return PairPlan(
        _offsets=rows[: num_queries + 1],
        _columns=by_query[:, 0],
        _bins=by_query.view(bins.dtype)[:, first_bin : first_bin + axes],
        _order=rows[num_queries + 1 : 2 * num_queries + 1],
        num_keys=num_keys,
        table_lengths=table_lengths,
        _arranged=(records, rows),
    )


def _plan_of(pairs: SortedPairs) -> PairPlan:
    """Packs sorted pairs for the kernels of the device that they are on."""
    offsets, columns, bins, num_keys, table_lengths = pairs
    if offsets.is_cuda:
        return _gpu_plan(offsets.int(), columns, bins, num_keys, table_lengths)
    # Queries that start with the same key, as those of one window do, read the same rows of k and
    # v. The CPU takes them one after another, while those rows are in its cache.
    begins = offsets[:-1]
    first_keys = columns[begins.clamp(max=len(columns) - 1)] if len(columns) else begins
    order = first_keys.argsort(stable=True).int()
    return PairPlan(offsets.int(), columns, bins, order, num_keys, table_lengths)
