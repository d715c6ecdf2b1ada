"""Adam on the visible Gaussians alone (Mallick et al., 2024), which Inria and gsplat both offer."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam as torch_adam

from .._ops import updates, visible_adam
from .._runtime import require_iterable, require_same_device, require_tensors

_KERNEL_SETTINGS = (0.9, 0.999, 1e-15)  # the betas and the epsilon of `updates.adam`
_LATE_STEP = 10**9  # the originals have no bias correction, and by this step it is exactly 1


def as_mask(name: str, visibility: Tensor) -> Tensor:
    """Booleans [N], from a mask [N] or [N, 1] of any dtype."""
    if isinstance(visibility, Tensor) and visibility.dtype is torch.bool and visibility.dim() == 1:
        return visibility
    require_tensors(**{name: visibility})
    if not visibility.dim() or visibility.numel() != visibility.shape[0]:
        raise ValueError(f"{name}: expected shape [N], got {list(visibility.shape)}")
    return visibility.flatten().bool()


def update_rows(group: updates.AdamGroup, mask: Tensor, betas: Sequence[float], eps: float) -> None:
    """One step of Adam without bias correction. The other rows keep their values and moments."""
    if visible_adam.suits(group):
        visible_adam.step(group, mask, betas, eps)
    else:
        _update_copies(group, mask.nonzero()[:, 0], betas, eps)


@torch.no_grad()
def _update_copies(
    group: updates.AdamGroup, rows: Tensor, betas: Sequence[float], eps: float
) -> None:
    """Gathers the rows, updates them and puts them back, which works for any dtype and layout."""
    wholes, rate = group[:4], float(group.learning_rate)
    values, first, second, grad = (whole.index_select(0, rows).contiguous() for whole in wholes)
    if (*betas, eps) == _KERNEL_SETTINGS and values.dtype == torch.float32:
        updates.adam([updates.AdamGroup(values, first, second, grad, rate)], step=_LATE_STEP)
    else:
        step = torch.tensor(_LATE_STEP, dtype=torch.float32, device="cpu")
        torch_adam(
            [values], [grad], [first], [second], [], [step], amsgrad=False, beta1=betas[0],
            beta2=betas[1], lr=rate, weight_decay=0, eps=eps, maximize=False,
        )  # fmt: skip
    for whole, part in zip(wholes[:3], (values, first, second), strict=True):
        whole.index_copy_(0, rows, part)


def as_parameters(params: Iterable[Any]) -> list[Any]:
    """Tensors, or torch's groups of them."""
    expected = "tensors, or dictionaries of parameter groups"
    require_iterable("params", params, expected)
    listed = list(params)
    if isinstance(params, Tensor) or not all(isinstance(x, (Tensor, dict)) for x in listed):
        raise TypeError(f"params: expected {expected}")
    return listed


def step_visible(optimizer: torch.optim.Adam, visibility: Tensor) -> None:
    """Updates every parameter that has a gradient, and keeps its state as torch's Adam does."""
    mask = as_mask("visibility", visibility)
    trained = [
        (parameter, group)
        for group in optimizer.param_groups
        for parameter in group["params"]
        if parameter.grad is not None
    ]
    for parameter, _ in trained:  # before any of them changes
        require_same_device(parameter=parameter, visibility=visibility)
        if parameter.shape[:1] != visibility.shape[:1]:
            raise ValueError(
                f"visibility: it has {len(visibility)} entries, and a parameter has shape"
                f" {list(parameter.shape)}"
            )
    for parameter, group in trained:
        state = optimizer.state[parameter]
        if not state:
            state["step"] = torch.zeros((), dtype=torch.float32, device="cpu")
            state["exp_avg"] = torch.zeros_like(parameter)
            state["exp_avg_sq"] = torch.zeros_like(parameter)
        moments = state["exp_avg"], state["exp_avg_sq"]
        grad = parameter.grad.to_dense() if parameter.grad.is_sparse else parameter.grad
        tensors = updates.AdamGroup(parameter, *moments, grad, group["lr"])
        update_rows(tensors, mask, group["betas"], group["eps"])
