"""The layers of `torch_points3d` that Pointcept's Stratified Transformer is built with."""

import math

import torch
from torch import Tensor, nn

from .._arguments import as_positive, require_points
from .._grouping import gather
from .._runtime import as_int, as_number, require_same_device, require_shape, require_tensors
from ._neighbours import require_neighbours
from ._unsupported import require_defaults

__all__ = ["FastBatchNorm1d", "KPConvLayer"]

_RADIUS = 1.5  # of the kernel, in units of a point's influence
_NOISE = 0.01  # on each kernel point, in radii
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


def _kernel_points(count: int, radius: float) -> Tensor:
    """The centre, and the rest spread evenly over a sphere that is turned at random."""
    steps = torch.arange(count - 1, dtype=torch.float64, device="cpu")
    heights, angles = 1 - (2 * steps + 1) / max(count - 1, 1), _GOLDEN_ANGLE * steps
    widths = (1 - heights**2).sqrt()
    sphere = torch.stack([widths * angles.cos(), widths * angles.sin(), heights], 1)
    turn, _ = torch.linalg.qr(torch.randn_like(steps.new_empty(3, 3)))
    points = nn.functional.pad(sphere @ turn, (0, 0, 1, 0))
    return radius * (points + _NOISE * torch.randn_like(points))


class KPConvLayer(nn.Module):
    """A kernel point convolution (Thomas et al., 2019). It loads upstream's `state_dict`."""

    def __init__(
        self, num_inputs: int, num_outputs: int, point_influence: float, n_kernel_points: int = 15,
        fixed: str = "center", KP_influence: str = "linear", aggregation_mode: str = "sum",
        dimension: int = 3, add_one: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        require_defaults(
            fixed=(fixed, "center"),
            KP_influence=(KP_influence, "linear"),
            aggregation_mode=(aggregation_mode, "sum"),
            dimension=(dimension, 3),
            add_one=(bool(add_one), False),
        )
        self.num_inputs = as_int("num_inputs", num_inputs, 1)
        self.num_outputs = as_int("num_outputs", num_outputs, 1)
        self.point_influence = as_positive("point_influence", point_influence)
        self.n_kernel_points = as_int("n_kernel_points", n_kernel_points, 1)
        weight = torch.empty(self.n_kernel_points, self.num_inputs, self.num_outputs)
        points = _kernel_points(self.n_kernel_points, _RADIUS * self.point_influence)
        self.K_points = nn.Parameter(points.to(weight), requires_grad=False)
        self.weight = nn.Parameter(nn.init.xavier_normal_(weight))

    def forward(
        self, query_points: Tensor, support_points: Tensor, neighbors: Tensor, x: Tensor
    ) -> Tensor:
        """Maps `x` [N, in] to [M, out]. In `neighbors` [M, k], both -1 and N stand for none."""
        require_points("query_points", query_points)
        require_points("support_points", support_points)
        count = len(support_points)
        require_shape("x", x, count, self.num_inputs)
        require_same_device(
            weight=self.weight, query_points=query_points, support_points=support_points, x=x
        )
        require_neighbours("neighbors", neighbors, x, count + 1)
        require_shape("neighbors", neighbors, len(query_points), neighbors.shape[1])

        # The row after the last has no features, so it adds nothing wherever it lies.
        rows = neighbors.where(neighbors >= 0, count)
        points, features = (
            gather(nn.functional.pad(values, (0, 0, 0, 1)), rows) for values in (support_points, x)
        )
        offsets = (points - query_points[:, None])[:, None]
        distances = torch.linalg.vector_norm(offsets - self.K_points[:, None], dim=3)
        shares = (1 - distances / self.point_influence).clamp(min=0)  # [M, kernel points, k]
        return (shares.to(x.dtype) @ features).flatten(1) @ self.weight.flatten(0, 1)


class FastBatchNorm1d(nn.Module):
    """A batch norm over the last axis of [N, C] or [B, N, C]."""

    def __init__(self, num_features: int, momentum: float = 0.1) -> None:
        super().__init__()
        channels = as_int("num_features", num_features, 1)
        self.batch_norm = nn.BatchNorm1d(channels, momentum=as_number("momentum", momentum))

    def forward(self, x: Tensor) -> Tensor:
        require_tensors(x=x)
        channels = self.batch_norm.num_features
        if x.dim() not in (2, 3) or x.shape[-1] != channels:
            raise ValueError(
                f"x: expected shape [N, {channels}] or [B, N, {channels}], got {list(x.shape)}"
            )
        normalised: Tensor = self.batch_norm(x.flatten(0, -2))
        return normalised.reshape(x.shape)
