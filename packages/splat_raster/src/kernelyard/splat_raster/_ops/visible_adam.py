"""The GPU's kernel for Adam on the rows that a mask marks. It is not a torch operator."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import _C
from .updates import AdamGroup

_ALIGNMENT = 16  # kAlignment in tensor.h


def suits(group: AdamGroup) -> bool:
    """Whether the kernel can change these tensors where they lie."""
    return group.values.is_cuda and all(
        tensor.dtype == torch.float32
        and tensor.is_contiguous()
        and not tensor.data_ptr() % _ALIGNMENT
        for tensor in group[:3]
    )


def step(group: AdamGroup, visible: Tensor, betas: Sequence[float], eps: float) -> None:
    """One step without bias correction, where the booleans `visible` [N] are true."""
    values, first_moment, second_moment, grad, rate = group
    first_beta, second_beta = betas
    _C.visible_adam(
        values, first_moment, second_moment, grad, visible.view(torch.uint8), rate,
        first_beta, second_beta, eps,
    )  # fmt: skip
    # Autograd then notices if a graph that saved the old values is still differentiated.
    torch.autograd.graph.increment_version(values)
