"""The steps of projection that gsplat also offers one by one. They are plain PyTorch."""

from typing import Any

import torch
from torch import Tensor

from ..._arguments import as_choice, image_size
from ..._ops.options import LENSES
from ..._rendering.pictures import product
from ..._runtime import dtype_name, require_same_device, require_shape, require_tensors
from ..._scene import Cameras
from ..._training.strategies import rotated
from ...reference import _lens

__all__ = ["normalized_quat_to_rotmat", "proj", "quat_scale_to_covar_preci", "world_to_cam"]

_FISHEYE_GUARD = 1e-7


def _require_floats(**tensors: Tensor) -> None:
    require_tensors(**tensors)
    require_same_device(**tensors)
    for name, tensor in tensors.items():
        if not tensor.is_floating_point():
            raise TypeError(f"{name}: expected floating point, got {dtype_name(tensor)}")


def normalized_quat_to_rotmat(quat: Tensor) -> Tensor:
    """The rotations [..., 3, 3] of quaternions [..., 4], whose real part comes first."""
    _require_floats(quat=quat)
    require_shape("quat", quat, *quat.shape[:-1], 4)
    axes = torch.eye(3, dtype=quat.dtype, device=quat.device)
    return rotated(quat.reshape(-1, 4, 1), axes[None]).view(*quat.shape[:-1], 3, 3)


def quat_scale_to_covar_preci(
    quats: Tensor,
    scales: Tensor,
    compute_covar: bool = True,
    compute_preci: bool = True,
    triu: bool = False,
) -> tuple[Tensor | None, Tensor | None]:
    """The covariances and their inverses, as [..., 3, 3], or with `triu` as [..., 6]."""
    _require_floats(quats=quats, scales=scales)
    require_shape("quats", quats, *quats.shape[:-1], 4)
    require_shape("scales", scales, *quats.shape[:-1], 3)
    rotations = normalized_quat_to_rotmat(quats)

    def matrices(lengths: Tensor) -> Tensor:
        axes = rotations * lengths[..., None, :]
        whole = product(axes, axes.mT)
        return torch.cat([whole[..., row, row:] for row in range(3)], -1) if triu else whole

    return (
        matrices(scales) if compute_covar else None,
        matrices(1 / scales) if compute_preci else None,
    )


def world_to_cam(means: Tensor, covars: Tensor, viewmats: Tensor) -> tuple[Tensor, Tensor]:
    """Means [..., N, 3] and covariances [..., N, 3, 3] in the axes of cameras [..., C, 4, 4]."""
    _require_floats(means=means, covars=covars, viewmats=viewmats)
    require_shape("means", means, *(means.shape[:-1] or [1]), 3)
    require_shape("covars", covars, *means.shape, 3)
    require_shape("viewmats", viewmats, *means.shape[:-2], *(viewmats.shape[-3:-2] or [1]), 4, 4)
    rotations, shifts = viewmats[..., None, :3, :3], viewmats[..., None, :3, 3]
    local_means = product(rotations, means[..., None, :, :, None])[..., 0] + shifts
    return local_means, product(product(rotations, covars[..., None, :, :, :]), rotations.mT)


def _guarded_fisheye(local: Tensor) -> tuple[Tensor, Tensor]:
    """The fisheye with gsplat's guards against 0 / 0. They show straight behind the camera."""
    sideways, depth = local[:, :2], local[:, 2:]
    from_axis = torch.linalg.vector_norm(sideways, dim=1, keepdim=True) + _FISHEYE_GUARD
    squares = sideways[:, :, None] * sideways[:, None]
    identity = local.new_ones(2).diag()  # `new_tensor` fails under torch 2.4's vmap
    only_x_squared = identity[0].diag()  # [[1, 0], [0, 0]]
    squares = squares + _FISHEYE_GUARD * only_x_squared
    spread = squares.diagonal(dim1=1, dim2=2).sum(1, keepdim=True)
    # A step away from the axis and a step around it are each scaled by a factor of their own.
    outwards = squares / spread[..., None]
    radial = depth / (spread + depth**2)
    tangential = from_axis.atan2(depth) / from_axis
    across = radial[..., None] * outwards + tangential[..., None] * (identity - outwards)
    along = -sideways / (spread + depth**2)
    return tangential * sideways, torch.cat([across, along[..., None]], 2)


def proj(
    means: Tensor,
    covars: Tensor,
    Ks: Tensor,
    width: int,
    height: int,
    camera_model: Any = "pinhole",
) -> tuple[Tensor, Tensor]:
    """Projects means [..., C, N, 3] and covariances that are in the cameras' axes.

    Returns the centres [..., C, N, 2] and covariances [..., C, N, 2, 2]. Nothing is culled.
    """
    _require_floats(means=means, covars=covars, Ks=Ks)
    require_shape("means", means, *(means.shape[:-1] or [1]), 3)
    require_shape("covars", covars, *means.shape, 3)
    require_shape("Ks", Ks, *means.shape[:-2], 3, 3)
    if isinstance(camera_model, str) and camera_model == "ftheta":
        raise NotImplementedError("camera_model: gsplat's 'ftheta' is not supported")
    as_choice("camera_model", camera_model, *LENSES)
    width, height, _ = image_size(width, height)

    def through_one_camera(local: Tensor, intrinsics: Tensor) -> tuple[Tensor, Tensor]:
        unread_pose = intrinsics
        camera = Cameras(unread_pose, intrinsics, width, height, camera_model)
        is_fisheye = camera_model == "fisheye"
        points, jacobians = _guarded_fisheye(local) if is_fisheye else _lens(local, camera)
        focal = intrinsics.diagonal()[:2]
        return points * focal + intrinsics[:2, 2], focal[:, None] * jacobians

    cameras = Ks.reshape(-1, 3, 3)
    local = means.reshape(len(cameras), *means.shape[-2:])
    # In float32 a fisheye's centres would be several roundings off, and its Jacobians cancel.
    exact = torch.vmap(through_one_camera)(local.double(), cameras.double())
    centres, jacobians = (x.to(means.dtype) for x in exact)
    jacobians = jacobians.view(*means.shape[:-1], 2, 3)
    return centres.view(*means.shape[:-1], 2), product(product(jacobians, covars), jacobians.mT)
