"""What the functions of the extension have in common."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..._runtime import require_tensors, write_into


def require_sizes(**claims: tuple[int, Tensor, int]) -> None:
    """Each is (the size that was passed, a tensor, the axis that must have it)."""
    for name, (given, tensor, axis) in claims.items():
        require_tensors(**{f"the tensor whose size is {name}": tensor})
        size = tensor.shape[axis] if axis < tensor.dim() else "a size"
        if given != size:
            where = f"axis {axis} of {list(tensor.shape)}"
            raise ValueError(f"{name}: expected {size}, as in {where}, got {given}")


def write_gradients(
    function: Callable[..., Tensor],
    grad_out: Tensor,
    *inputs: tuple[str, Tensor, Tensor],
    overwrite: str = "",
) -> None:
    """Each input is (its buffer's name, the buffer, its value). All but one buffer are added to."""
    require_tensors(grad_out=grad_out, **{name: buffer for name, buffer, _ in inputs})
    with torch.enable_grad():
        leaves = [value.detach().requires_grad_() for _, _, value in inputs]
        output = function(*leaves)
    if grad_out.shape != output.shape:
        raise ValueError(
            f"grad_out: expected shape {list(output.shape)}, got {list(grad_out.shape)}"
        )
    targets = []
    for (name, buffer, _), grad in zip(
        inputs, torch.autograd.grad(output, leaves, grad_out), strict=True
    ):
        fits = (buffer.shape, buffer.dtype, buffer.device) == (grad.shape, grad.dtype, grad.device)
        targets.append((name, buffer, grad + buffer if fits and name != overwrite else grad))
    with torch.no_grad():
        write_into(*targets)
