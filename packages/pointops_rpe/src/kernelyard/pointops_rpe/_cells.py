"""Checks on the arguments of the functions that work on a grid's cells."""

import torch
from torch import Tensor

from ._runtime import as_float, dtype_name, require_tensors

FARTHEST_CELL = 2**27  # either side of 0; the kernels' differences, in bytes, then fit in 32 bits


def as_cells(
    cells: Tensor, least: int = -FARTHEST_CELL, limit: int = FARTHEST_CELL
) -> tuple[Tensor, int]:
    """Returns `cells` in int32, and its largest coordinate or 0. Waits for the GPU."""
    require_tensors(cells=cells)
    if cells.dim() != 2 or cells.shape[1] != 3:
        raise ValueError(f"cells: expected shape [N, 3], got {list(cells.shape)}")
    if cells.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"cells: expected dtype int32 or int64, got {dtype_name(cells)}")
    low, high = torch.stack(cells.aminmax()).tolist() if len(cells) else (0, 0)
    if low < least or high >= limit:
        found = low if low < least else high
        raise ValueError(f"cells: expected coordinates from {least} to {limit - 1}, got {found}")
    return cells.int(), high


def upload(values: object, device: torch.device, dtype: torch.dtype = torch.int32) -> Tensor:
    """Numbers of the host as a tensor. Unlike `torch.tensor`, this does not wait for the GPU."""
    return torch.as_tensor(values, dtype=dtype, device="cpu").to(device, non_blocking=True)


def with_clouds(cells: Tensor, ends: list[int]) -> Tensor:
    """[N, 4] in int32: each point's cloud, and then its cell."""
    points = torch.arange(len(cells), dtype=torch.int32, device=cells.device)
    clouds = torch.bucketize(points, upload(ends, cells.device), right=True, out_int32=True)
    return torch.cat([clouds[:, None], cells], 1)


def as_operand(name: str, tensor: Tensor) -> Tensor:
    """The tensor in the type that products are made in. A GPU follows autocast, as torch's do."""
    if not isinstance(tensor, Tensor):
        require_tensors(**{name: tensor})
    if not tensor.is_floating_point():
        raise TypeError(f"{name}: expected a floating-point dtype, got {dtype_name(tensor)}")
    if not tensor.is_cuda:
        return as_float(name, tensor)
    if torch.is_autocast_enabled("cuda") and tensor.dtype is not torch.float64:
        return tensor.to(torch.get_autocast_dtype("cuda"))
    return tensor


def as_parameter(name: str, tensor: Tensor, operand: Tensor) -> Tensor:
    """A weight in float32, or in float64 if the operand is."""
    tensor = as_float(name, tensor)
    wanted = torch.float64 if operand.dtype is torch.float64 else torch.float32
    if tensor.dtype is not wanted:
        expected = str(wanted).removeprefix("torch.")
        raise TypeError(f"{name}: expected dtype {expected}, got {dtype_name(tensor)}")
    return tensor
