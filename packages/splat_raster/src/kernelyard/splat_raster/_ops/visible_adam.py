"""The GPU's kernel for Adam on the rows that a mask marks. It is not a torch operator."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import _C
from .updates import AdamGroup

_ALIGNMENT = 16  # kAlignment in tensor.h


def suits(group: AdamGroup) -> bool:
    """Whether these are float32 tensors of a GPU, which the kernel can change where they lie."""
    for tensor in group[:4]:
        if not (isinstance(tensor, Tensor) and tensor.is_cuda and tensor.dtype is torch.float32):
            return False
        if tensor.is_sparse or not tensor.is_contiguous() or tensor.data_ptr() % _ALIGNMENT:
            return False
    return True


def step(group: AdamGroup, visible: Tensor, betas: Sequence[float], eps: float) -> None:
    """One step without bias correction, where the booleans `visible` [N] are true."""
    values, first_moment, second_moment, grad, rate, _lazy = group
    first_beta, second_beta = betas
    _C.visible_adam(
        values, first_moment, second_moment, grad, visible, rate, first_beta, second_beta, eps
    )
    # Autograd then notices if a graph that saved the old values is still differentiated.
    torch.autograd.graph.increment_version(values)
