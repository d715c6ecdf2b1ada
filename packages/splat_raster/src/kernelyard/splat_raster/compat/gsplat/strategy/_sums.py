"""The running sums that `DefaultStrategy` refines by. Adding to them never waits for the GPU."""

from typing import Any

import torch
from torch import Tensor

from ...._ops import updates
from ._rows import Params, State, require_entries


def _screen_gradients(strategy: Any, info: dict[str, Any]) -> Tensor:
    key, absgrad = strategy.key_for_gradient, strategy.absgrad
    grads = getattr(info[key], "absgrad" if absgrad else "grad", None)
    if grads is None:
        needs = "rasterization(absgrad=True)" if absgrad else "step_pre_backward"
        raise ValueError(f"info: {key} has no gradient; it needs {needs}, then backward")
    return (grads.detach() if grads.requires_grad else grads).float()


def _side_by_side(state: State, count: int) -> Tensor:
    """The tensor [N, 2] whose columns are the two sums. It is made anew if they were replaced."""
    lengths, views = state["grad2d"], state["count"]
    if lengths.shape != (count,) or views.shape != (count,):
        raise ValueError(f"state: expected {count} rows in grad2d and count")
    if (
        lengths.stride() == views.stride() == (2,)
        and not lengths.storage_offset()
        and views.data_ptr() == lengths.data_ptr() + lengths.element_size()
    ):
        both: Tensor = lengths.as_strided((count, 2), (2, 1))
    else:
        both = torch.stack([lengths, views], 1).float()
        state["grad2d"], state["count"] = both[:, 0], both[:, 1]
    return both


def update_state(
    self: Any, params: Params, state: State, info: dict[str, Any], packed: bool = False
) -> None:
    """Adds a step's views to `state`. It is a method of our strategy, and of an installed one."""
    require_entries("params", params, "means")
    require_entries("state", state, "grad2d", "count")
    require_entries("info", info, self.key_for_gradient, "radii", "width", "height", "n_cameras")
    grads, radii, count = _screen_gradients(self, info), info["radii"], params["means"].shape[0]
    if bool(packed) != (info.get("gaussian_ids") is not None):
        raise ValueError(f"packed: expected {not packed}, as it was given to rasterization")
    if not packed and grads.shape[-2] != count:
        raise ValueError(f"info: it is of {grads.shape[-2]} Gaussians, and params has {count}")
    if radii.dim() < grads.dim():  # gsplat 1.4 has one radius
        radii = torch.stack([radii, radii], -1)

    width, height, cameras = info["width"], info["height"], info["n_cameras"]
    keeps_radii = self.refine_scale2d_stop_iter > 0
    for key in ["grad2d", "count"] + (["radii"] if keeps_radii else []):
        if state.get(key) is None:
            state[key] = grads.new_zeros(count)

    # There is a row for each pair of a camera and a Gaussian. With one camera, the pairs are the
    # Gaussians, and the kernel adds straight to the sums.
    grads, radii = grads.reshape(-1, 2), radii.reshape(-1, 2).int()
    pairs = grads.shape[0]
    is_direct = not packed and cameras == 1 and pairs == count and not keeps_radii
    seen = _side_by_side(state, count) if is_direct else grads.new_zeros(pairs, 2)
    updates.tally(seen, grad_means2d=grads, radii=radii, width=width, height=height)
    if is_direct:
        return

    lengths, views = seen.unbind(1)
    rows = (
        info["gaussian_ids"] if packed else torch.arange(pairs, device=seen.device) % max(count, 1)
    )
    # The loss is a mean over the cameras, and the threshold is for one.
    state["grad2d"].index_add_(0, rows, lengths, alpha=cameras)
    state["count"].index_add_(0, rows, views)
    if keeps_radii:
        widest = radii.amax(-1).float() / max(width, height)
        state["radii"].scatter_reduce_(0, rows, widest, "amax")
