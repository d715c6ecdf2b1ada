"""What the drop-ins' searches share: clouds given by number, and rows that are padded with -1."""

import torch
from torch import Tensor

from .._arguments import INDEX_LIMIT, as_indices, cloud_sizes, require_points
from .._geometry import search
from .._ops.search import PADDING_DISTANCE
from .._runtime import dtype_name, require_rank, require_same_device, require_shape, require_tensors


def _sizes_from_batch(name: str, batch: Tensor, count: int) -> Tensor:
    """The sizes of the clouds, on the CPU, from the sorted cloud numbers of `count` points."""
    require_shape(name, batch, count)
    clouds = as_indices(name, batch, INDEX_LIMIT)
    if (clouds.diff() < 0).any():
        raise ValueError(f"{name}: expected cloud numbers that never fall")
    return clouds.bincount().cpu()


def ends_of_both(
    x: Tensor, y: Tensor, batch_x: Tensor | None, batch_y: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Where each cloud ends among the points `x` and the queries `y`. None means one cloud."""
    require_points("x", x)
    require_points("y", y)
    require_same_device(x=x, y=y)
    sizes = [
        torch.tensor([len(points)], device="cpu")
        if batch is None
        else _sizes_from_batch(name, batch, len(points))
        for name, batch, points in [("batch_x", batch_x, x), ("batch_y", batch_y, y)]
    ]
    ends_x, ends_y = torch.nn.utils.rnn.pad_sequence(sizes, batch_first=True).cumsum(1)
    return ends_x, ends_y


def sizes_of_both(
    xyz: Tensor, offset: Tensor, new_xyz: Tensor, new_offset: Tensor
) -> tuple[Tensor, Tensor]:
    """The sizes of the clouds of points and of queries, on the CPU."""
    require_points("xyz", xyz)
    require_points("new_xyz", new_xyz)
    require_tensors(offset=offset, new_offset=new_offset)
    sizes = cloud_sizes("offset", offset, len(xyz))
    require_shape("new_offset", new_offset, len(sizes))
    return sizes, cloud_sizes("new_offset", new_offset, len(new_xyz))


def nearest(
    k: int, xyz: Tensor, offset: Tensor, new_xyz: Tensor, new_offset: Tensor
) -> tuple[Tensor, Tensor]:
    """Indices and distances as `knn` gives them, but a small or empty cloud is padded with -1."""
    sizes, new_sizes = sizes_of_both(xyz, offset, new_xyz, new_offset)
    answered = new_sizes * (sizes > 0)
    if torch.equal(answered, new_sizes):
        indices, squares = search(k, xyz, sizes.cumsum(0), new_xyz, new_sizes.cumsum(0))
    else:
        rows = (sizes > 0).repeat_interleave(new_sizes).to(new_xyz.device)
        found = search(k, xyz, sizes.cumsum(0), new_xyz[rows], answered.cumsum(0))
        indices, squares = (part.new_full((len(rows), k), -1) for part in found)
        squares.fill_(PADDING_DISTANCE**2)
        indices[rows], squares[rows] = found
    is_padding = squares >= PADDING_DISTANCE**2
    return indices.masked_fill(is_padding, -1), squares.sqrt().clamp(max=PADDING_DISTANCE)


def radius_that_includes(radius: float) -> float:
    """The kernels take points nearer than a radius. This one lets in those at `radius` too."""
    rounded = torch.tensor(radius, dtype=torch.float32, device="cpu")
    least_with_a_square = 2e-19
    return max(float(rounded.nextafter(2 * rounded)), least_with_a_square)


def require_neighbours(name: str, indices: Tensor, features: Tensor, limit: int) -> None:
    """Checks that `indices` [M, k] are below `limit`, or are -1. It waits for the GPU."""
    require_tensors(**{name: indices})
    require_rank(name, indices, "M", "k")
    require_same_device(**{"features": features, name: indices})
    if indices.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name}: expected dtype int32 or int64, got {dtype_name(indices)}")
    if indices.numel():
        least, most = torch.stack(indices.aminmax()).tolist()
        if least < -1 or most >= limit:
            wrong = least if least < -1 else most
            raise IndexError(f"{name}: expected values from -1 to {limit - 1}, got {wrong}")
