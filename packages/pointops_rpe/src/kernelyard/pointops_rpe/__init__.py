"""Point-cloud attention with relative position tables, on CUDA and the CPU."""

from . import compat, reference
from ._functional import attention_step2_with_rel_pos_value, dot_prod_with_idx
from ._ops import backend, check_indices

__all__ = [
    "attention_step2_with_rel_pos_value",
    "backend",
    "check_indices",
    "compat",
    "dot_prod_with_idx",
    "reference",
]
