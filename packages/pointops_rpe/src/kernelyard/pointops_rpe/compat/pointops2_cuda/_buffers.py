"""Checks on the sizes that callers pass, and the writing of gradients into their buffers."""

import torch
from torch import Tensor

from ..._runtime import require_tensors, write_into

# The operators' `check`. A backward function needs it too, as no forward call need come before it.
CHECK_INDICES = True


def require_sizes(**claims: tuple[int, Tensor, int]) -> None:
    """Checks each size argument, given as (its value, a tensor, the axis that must equal it)."""
    for name, (given, tensor, axis) in claims.items():
        require_tensors(**{f"the tensor whose size is {name}": tensor})
        size = tensor.shape[axis] if axis < tensor.dim() else "a size"
        if given != size:
            where = f"axis {axis} of {list(tensor.shape)}"
            raise ValueError(f"{name}: expected {size}, as in {where}, got {given}")


@torch.no_grad()
def write_gradients(*, overwrite: str | None = None, **targets: tuple[Tensor, Tensor]) -> None:
    """Adds gradients to buffers, each given by the buffer's name as (buffer, gradient).

    The buffer that `overwrite` names is replaced instead. A bad buffer leaves them all unchanged.
    """
    write_into(*((name, buffer, grad) for name, (buffer, grad) in targets.items()), add=True)
    if overwrite is not None:
        buffer, grad = targets[overwrite]
        buffer.copy_(grad)
