"""The extension module `pointops2_cuda`, for CUDA and CPU tensors.

Each function writes into the caller's buffers, adding or overwriting as upstream's does. N, C,
`n_max` and the arguments that only steer upstream's work are ignored.
"""

from ._geometry import (
    aggregation_backward_cuda,
    aggregation_forward_cuda,
    furthestsampling_cuda,
    grouping_backward_cuda,
    grouping_forward_cuda,
    interpolation_backward_cuda,
    interpolation_forward_cuda,
    knnquery_cuda,
    subtraction_backward_cuda,
    subtraction_forward_cuda,
)
from ._steps import (
    attention_step1_backward_cuda,
    attention_step1_backward_cuda_v2,
    attention_step1_forward_cuda,
    attention_step1_forward_cuda_v2,
    attention_step2_backward_cuda,
    attention_step2_backward_cuda_v2,
    attention_step2_forward_cuda,
    attention_step2_forward_cuda_v2,
    attention_step2_with_rel_pos_value_backward_cuda_v2,
    attention_step2_with_rel_pos_value_forward_cuda_v2,
    dot_prod_with_idx_backward_cuda_v2,
    dot_prod_with_idx_backward_cuda_v3,
    dot_prod_with_idx_forward_cuda_v2,
    dot_prod_with_idx_forward_cuda_v3,
)
from ._tables import (
    attention_step2_with_rel_pos_value_backward_cuda,
    attention_step2_with_rel_pos_value_forward_cuda,
    dot_prod_with_idx_backward_cuda,
    dot_prod_with_idx_forward_cuda,
)

__all__ = [
    "aggregation_backward_cuda",
    "aggregation_forward_cuda",
    "attention_step1_backward_cuda",
    "attention_step1_backward_cuda_v2",
    "attention_step1_forward_cuda",
    "attention_step1_forward_cuda_v2",
    "attention_step2_backward_cuda",
    "attention_step2_backward_cuda_v2",
    "attention_step2_forward_cuda",
    "attention_step2_forward_cuda_v2",
    "attention_step2_with_rel_pos_value_backward_cuda",
    "attention_step2_with_rel_pos_value_backward_cuda_v2",
    "attention_step2_with_rel_pos_value_forward_cuda",
    "attention_step2_with_rel_pos_value_forward_cuda_v2",
    "dot_prod_with_idx_backward_cuda",
    "dot_prod_with_idx_backward_cuda_v2",
    "dot_prod_with_idx_backward_cuda_v3",
    "dot_prod_with_idx_forward_cuda",
    "dot_prod_with_idx_forward_cuda_v2",
    "dot_prod_with_idx_forward_cuda_v3",
    "furthestsampling_cuda",
    "grouping_backward_cuda",
    "grouping_forward_cuda",
    "interpolation_backward_cuda",
    "interpolation_forward_cuda",
    "knnquery_cuda",
    "subtraction_backward_cuda",
    "subtraction_forward_cuda",
]
