"""The attention layer of Pointcept's ST-v1m2."""

from torch import Tensor

from .. import _layers
from .._arguments import as_indices, require_finite
from .._coordinates import as_coordinates
from .._pairing.windows import relative_binning
from .._plan import PairPlan
from .._runtime import names_wrong_types, require_same_device, require_shape


class WindowAttention(_layers.WindowAttention):
    """The layer with upstream's arguments. It builds a plan on each call.

    Like upstream's layer, it never applies `attn_drop`. Unlike it, it works without any table.
    """

    @names_wrong_types
    def __init__(
        self,
        embed_channels: int,
        num_heads: int,
        window_size: float,
        quant_size: float,
        attn_drop: float = 0.0,
        proj_drop: float = 0.0,
        scale: float | None = None,
        rel_query: bool = True,
        rel_key: bool = True,
        rel_value: bool = True,
        qkv_bias: bool = True,
    ) -> None:
        super().__init__(
            embed_channels,
            window_size,
            num_heads,
            quant_size,
            rel_query=rel_query,
            rel_key=rel_key,
            rel_value=rel_value,
            qkv_bias=qkv_bias,
            qk_scale=scale,
            proj_drop=proj_drop,
        )

    def forward(  # type: ignore[override]
        self,
        feats: Tensor,
        coords: Tensor,
        index_0: Tensor,
        index_1: Tensor,
        index_0_offsets: Tensor | None = None,
        n_max: object = None,
    ) -> Tensor:
        """Ignores `index_0_offsets` and `n_max`: `index_0` gives the queries, in any order."""
        points = as_coordinates("coords", coords)
        require_finite("coords", points)
        require_shape("feats", feats, len(points), self.dim)
        require_same_device(feats=feats, coords=coords, index_0=index_0, index_1=index_1)
        queries = as_indices("index_0", index_0, len(points))
        keys = as_indices("index_1", index_1, len(points))
        require_shape("index_0", queries, queries.numel())
        require_shape("index_1", keys, len(queries))
        rel_idx = relative_binning(points, self.window_size, self.quant_size).bins(queries, keys)
        plan = PairPlan.from_pairs(queries, keys, rel_idx.int(), len(points), len(points))
        return super().forward(feats, plan)
