"""Point-cloud attention with relative position tables, and a Stratified Transformer built on it."""

from . import compat, reference
from ._attention import rpe_attention
from ._functional import attention_step2_with_rel_pos_value, dot_prod_with_idx
from ._geometry import Neighbours, ball_query, farthest_point_sample, knn, voxel_grid
from ._grouping import group, interpolate, scatter_softmax
from ._layers import WindowAttention
from ._models.stratified import StratifiedTransformer
from ._plan import PairPlan
from ._plugin import backend, check_indices
from ._runtime import allow_loading as _allow_loading

__all__ = [
    "Neighbours",
    "PairPlan",
    "StratifiedTransformer",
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
    "reference",
    "rpe_attention",
    "scatter_softmax",
    "voxel_grid",
]

_allow_loading(Neighbours, PairPlan)
