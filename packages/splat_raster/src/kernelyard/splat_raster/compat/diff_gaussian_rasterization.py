"""The interface of Inria's `diff_gaussian_rasterization`, for CUDA and CPU tensors."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arguments import as_float32, image_size
from .._ops.options import as_dialect
from .._rendering.packed import InriaCamera, draw_packed, project_packed
from .._runtime import as_int, as_number, require_rank, require_shape, require_tensors
from .._scene import Cameras, Gaussians
from .._types import INRIA
from ._errors import their_names
from ._visible_adam import as_parameters, step_visible

__all__ = ["GaussianRasterizationSettings", "GaussianRasterizer", "SparseGaussianAdam"]

_NEAR = 0.20000002  # Inria culls depths up to and including 0.2; this is the next float32
# Our arguments' names, and Inria's.
_NAMES = {
    "means": "means3D",
    "quats": "rotations",
    "covars": "cov3D_precomp",
    "colors": "colors_precomp",
    "sh": "shs",
    "sh_rest": "shs",
    "viewmats": "viewmatrix",
    "background": "bg",
    "scale_factor": "scale_modifier",
    "width": "image_width",
    "height": "image_height",
}


class GaussianRasterizationSettings(NamedTuple):
    """The camera and the options of a rendering. Both matrices act on row vectors.

    Attributes:
        image_height: in pixels.
        image_width: in pixels.
        tanfovx: the tangent of half the horizontal field of view.
        tanfovy: the tangent of half the vertical one.
        bg: [3], the background's colour.
        scale_modifier: multiplies every scale.
        viewmatrix: [4, 4] from the world to the camera.
        projmatrix: [4, 4] from the world to clip space.
        sh_degree: the degree up to which harmonics are summed.
        campos: [3], the camera's position in the world.
        prefiltered: changes nothing.
        debug: changes nothing.
        antialiasing: giving it, even as False, selects the 2024 revision, which also returns
            inverse depths.
    """

    image_height: int
    image_width: int
    tanfovx: float
    tanfovy: float
    bg: Tensor
    scale_modifier: float
    viewmatrix: Tensor
    projmatrix: Tensor
    sh_degree: int
    campos: Tensor
    prefiltered: bool
    debug: bool
    antialiasing: bool | None = None


class _ReportGradient(torch.autograd.Function):
    """Passes the centres on the screen through, and copies their gradient to a dummy [N, 3].

    Inria's trainers read it there, in units of half the image's width and height.
    """

    @staticmethod
    def forward(ctx: Any, centres: Tensor, dummy: Tensor, size: tuple[int, int]) -> Tensor:
        ctx.size = size
        return centres.view_as(centres)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        width, height = ctx.size
        report = torch.nn.functional.pad(grad, (0, 1))
        report[:, 0] *= width / 2
        report[:, 1] *= height / 2
        return grad, report, None


def _constant(name: str, tensor: Tensor, *shape: int) -> Tensor:
    """Checks and detaches a tensor of the settings. It may have a leading batch axis of 1."""
    require_tensors(**{name: tensor})
    tensor = tensor[0] if tensor.shape == (1, *shape) else tensor
    require_shape(name, tensor, *shape)
    return as_float32(name, tensor).detach()


def _given(tensor: Tensor | None) -> Tensor | None:
    """Upstream's own wrapper passes `torch.Tensor([])` for what is absent."""
    return None if isinstance(tensor, Tensor) and tensor.shape == (0,) else tensor


def _cameras(settings: GaussianRasterizationSettings) -> Cameras:
    width, height, _ = image_size(settings.image_width, settings.image_height)
    tangents = [as_number(name, getattr(settings, name)) for name in ("tanfovx", "tanfovy")]
    if not all(0 < tangent < float("inf") for tangent in tangents):
        raise ValueError(f"tanfovx, tanfovy: expected positive numbers, got {tangents}")
    cx, cy = width / 2, height / 2
    fx, fy = cx / tangents[0], cy / tangents[1]
    viewmat = _constant("viewmatrix", settings.viewmatrix, 4, 4).T
    intrinsics = torch.tensor(
        [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], dtype=torch.float32, device="cpu"
    )
    intrinsics = intrinsics.to(viewmat.device, non_blocking=True)
    return Cameras(viewmat, intrinsics, width, height, near=_NEAR, far=float("inf"))


class GaussianRasterizer(torch.nn.Module):
    """Draws Gaussians through the one camera that its settings describe."""

    def __init__(self, raster_settings: GaussianRasterizationSettings) -> None:
        super().__init__()
        self.raster_settings = raster_settings

    def markVisible(self, positions: Tensor) -> Tensor:
        """Which of the points [N, 3] lie beyond the near plane."""
        require_tensors(positions=positions)
        require_shape("positions", positions, *positions.shape[:1], 3)
        to_depth = _constant("viewmatrix", self.raster_settings.viewmatrix, 4, 4)[:, 2]
        depths = (positions.detach() * to_depth[:3]).sum(1) + to_depth[3]
        return depths > 0.2

    def forward(
        self,
        means3D: Tensor,
        means2D: Tensor | None,
        opacities: Tensor,
        shs: Tensor | None = None,
        colors_precomp: Tensor | None = None,
        scales: Tensor | None = None,
        rotations: Tensor | None = None,
        cov3D_precomp: Tensor | None = None,
        *,
        dc: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        """Returns the image [3, H, W] and radii [N]; the 2024 revision adds invdepth [1, H, W].

        With `dc` [N, 1, 3], `shs` holds the other coefficients. `means2D` [N, 3] is there only to
        receive the gradient of the centres on the screen.
        """
        settings = self.raster_settings
        if _given(dc) is None:
            sh, sh_rest = _given(shs), None
        else:
            require_tensors(dc=dc)
            sh, sh_rest = dc, _given(shs)
        colors = _given(colors_precomp)
        if (sh is None) == (colors is None):
            raise ValueError("shs, colors_precomp: expected exactly one of them")
        require_tensors(means3D=means3D, opacities=opacities)
        require_rank("means3D", means3D, "N", "3")
        if colors is not None:
            require_shape("colors_precomp", colors, len(means3D), 3)
        gaussians = Gaussians(
            means=means3D,
            quats=_given(rotations),
            scales=_given(scales),
            opacities=opacities[:, 0] if opacities.shape[1:] == (1,) else opacities,
            colors=colors,
            sh=sh,
            sh_rest=sh_rest,
            covars=_given(cov3D_precomp),
        )
        with_depth = settings.antialiasing is not None
        with their_names(_NAMES):
            cameras = _cameras(settings)
            size = cameras.width, cameras.height
            splats = project_packed(
                gaussians,
                cameras,
                sh_degree=None if sh is None else settings.sh_degree,
                antialiased=bool(settings.antialiasing),
                scale_factor=as_number("scale_modifier", settings.scale_modifier),
                inria=InriaCamera(
                    projmatrix=_constant("projmatrix", settings.projmatrix, 4, 4),
                    campos=_constant("campos", settings.campos, 3),
                ),
            )
            if isinstance(means2D, Tensor) and means2D.requires_grad:
                require_shape("means2D", means2D, len(means3D), 3)
                report: Any = _ReportGradient.apply
                splats = splats._replace(means2d=report(splats.means2d, means2D, size))
            background = _constant("bg", settings.bg, 3)
            drawing = draw_packed(
                splats, as_dialect(INRIA), with_depth=with_depth, background=background
            )
        planes, radii = drawing.image.permute(2, 0, 1), splats.radii[:, 0].contiguous()
        if not with_depth:
            return planes.contiguous(), radii
        color, depth = planes.split([3, 1])  # under Inria's rules the depth channel blends -1/z
        return color.contiguous(), radii, -depth.contiguous()


class SparseGaussianAdam(torch.optim.Adam):
    """Adam, without bias correction, on the Gaussians that a view sees."""

    def __init__(self, params: Iterable[Any], lr: float, eps: float) -> None:
        super().__init__(as_parameters(params), lr=as_number("lr", lr), eps=as_number("eps", eps))

    def step(self, visibility: Tensor, N: int) -> None:  # type: ignore[override]
        """`visibility` marks those of the `N` Gaussians that are updated."""
        require_tensors(visibility=visibility)
        if as_int("N", N) != visibility.numel():
            raise ValueError(f"N: expected {visibility.numel()}, as in visibility, got {N}")
        step_visible(self, visibility)
