"""Pointcept's package `pointops`, for CUDA and CPU tensors.

It is not `pointops2`, which is `compat.pointops`: names, argument order and padding all differ.
"""

from ..._geometry import farthest_point_sample as farthest_point_sampling
from ..pointops import aggregation, subtraction
from ._batches import batch2offset, offset2batch
from ._gathering import (
    ball_query_and_group,
    grouping,
    grouping2,
    interpolation,
    interpolation2,
    knn_query_and_group,
    query_and_group,
)
from ._pairs import attention_fusion_step, attention_relation_step
from ._searching import ball_query, knn_query, random_ball_query

__all__ = [
    "aggregation",
    "attention_fusion_step",
    "attention_relation_step",
    "ball_query",
    "ball_query_and_group",
    "batch2offset",
    "farthest_point_sampling",
    "grouping",
    "grouping2",
    "interpolation",
    "interpolation2",
    "knn_query",
    "knn_query_and_group",
    "offset2batch",
    "query_and_group",
    "random_ball_query",
    "subtraction",
]
