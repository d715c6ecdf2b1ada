"""Point-cloud attention with relative position tables, and a Stratified Transformer built on it."""

from . import compat, reference
from ._attention import rpe_attention
from ._convolution import NeighbourTable, SubmanifoldConv, submanifold_conv
from ._functional import attention_step2_with_rel_pos_value, dot_prod_with_idx
from ._geometry import Neighbours, ball_query, farthest_point_sample, knn, voxel_grid
from ._grouping import group, interpolate, scatter_softmax
from ._layers import WindowAttention
from ._models import v3_layout as _v3
from ._models.stratified import StratifiedTransformer
from ._models.v3 import PointTransformerV3
from ._patches import Patches, patch_attention
from ._plan import PairPlan
from ._plugin import backend, check_indices
from ._runtime import allow_loading as _allow_loading
from ._segments import segment_reduce
from ._serialization import CURVES, Serialization, serialize

__all__ = [
    "CURVES",
    "NeighbourTable",
    "Neighbours",
    "PairPlan",
    "Patches",
    "PointTransformerV3",
    "Serialization",
    "StratifiedTransformer",
    "SubmanifoldConv",
    "WindowAttention",
    "attention_step2_with_rel_pos_value",
    "backend",
    "ball_query",
    "check_indices",
    "compat",
    "dot_prod_with_idx",
    "farthest_point_sample",
    "group",
    "interpolate",
    "knn",
    "patch_attention",
    "reference",
    "rpe_attention",
    "scatter_softmax",
    "segment_reduce",
    "serialize",
    "submanifold_conv",
    "voxel_grid",
]

_allow_loading(Neighbours, PairPlan)
_allow_loading(NeighbourTable, Patches, Serialization, _v3.Layout, _v3.Plan, _v3.Stage)
