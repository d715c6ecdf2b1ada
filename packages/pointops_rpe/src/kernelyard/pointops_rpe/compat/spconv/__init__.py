"""The parts of `spconv.pytorch` that Pointcept calls, for CUDA and CPU tensors."""

from ._containers import Identity, SparseModule, SparseSequential, is_spconv_module
from ._convolutions import SparseConv3d, SparseInverseConv3d, SubMConv3d
from ._tensor import SparseConvTensor

__all__ = [
    "Identity",
    "SparseConv3d",
    "SparseConvTensor",
    "SparseInverseConv3d",
    "SparseModule",
    "SparseSequential",
    "SubMConv3d",
    "is_spconv_module",
]
