"""Every stage for one image, in plain PyTorch: what the kernels are tested against."""

import itertools
import math

import torch
from torch import Tensor

from ._runtime import names_wrong_types
from ._scene import Cameras, Gaussians
from ._types import GSPLAT, TILE, Dialect, Projection, Raster, TileLists, tile_grid

__all__ = ["bin_tiles", "image_loss", "project", "rasterize", "render", "spherical_harmonics"]


@names_wrong_types
def spherical_harmonics(directions: Tensor, sh: Tensor, *, degree: int | None = None) -> Tensor:
    """Sums the real harmonics, built by the recurrence of the associated Legendre polynomials."""
    degree = min(math.isqrt(sh.shape[-2]) - 1, 4) if degree is None else degree
    x, y, z = torch.nn.functional.normalize(directions, dim=-1).unbind(-1)
    basis = {}  # the harmonic of degree n and order m has the number n * n + n + m
    cos, sin = torch.ones_like(x), torch.zeros_like(x)  # the parts of (x + iy)^m
    for m in range(degree + 1):
        # The polynomial of degree m, without the factor that `cos` and `sin` hold, is a constant.
        previous, legendre = 0 * z, 0 * z + math.prod(range(-1, -2 * m, -2))
        for n in range(m, degree + 1):
            squared_norm = (2 * n + 1) / (4 * math.pi) / math.perm(n + m, 2 * m) * (2 if m else 1)
            basis[n * n + n - m] = math.sqrt(squared_norm) * legendre * sin
            basis[n * n + n + m] = math.sqrt(squared_norm) * legendre * cos
            following = ((2 * n + 1) * z * legendre - (n + m) * previous) / (n + 1 - m)
            previous, legendre = legendre, following
        cos, sin = x * cos - y * sin, x * sin + y * cos
    return torch.stack([basis[k][..., None] * sh[..., k, :] for k in basis]).sum(0)


def _covariances(gaussians: Gaussians) -> Tensor:
    """The Gaussians' covariances in the world, as [N, 3, 3]."""
    if gaussians.covars is not None:
        triangle = gaussians.covars
        if triangle.dim() == 3:
            rows, columns = torch.triu_indices(3, 3, device=triangle.device)
            triangle = triangle[:, rows, columns]
        xx, xy, xz, yy, yz, zz = triangle.unbind(1)
        return torch.stack([xx, xy, xz, xy, yy, yz, xz, yz, zz], 1).view(-1, 3, 3)
    assert gaussians.quats is not None
    assert gaussians.scales is not None
    w, v = (gaussians.quats / gaussians.quats.norm(dim=1, keepdim=True)).split([1, 3], 1)
    identity = v.new_ones(3).diag()
    turn = torch.linalg.cross(identity[None], v[:, None])  # turn @ u is v x u
    rotations = identity + 2 * w[:, None] * turn + 2 * turn @ turn
    scales = gaussians.scales.exp() if gaussians.log_scales else gaussians.scales
    return rotations * scales[:, None].square() @ rotations.mT


def _lens(local: Tensor, camera: Cameras) -> tuple[Tensor, Tensor]:
    """Projects points in the camera's axes at a focal length of 1, with Jacobians [N, 2, 3]."""
    xy, z = local.split([2, 1], 1)
    flat = local.new_ones(3).diag()[:2].expand(len(local), 2, 3)
    if camera.model == "ortho":
        return xy, flat
    if camera.model == "pinhole":
        focal, centre = camera.Ks.diagonal()[:2], camera.Ks[:2, 2]
        # `new_tensor` fails under torch 2.4's vmap.
        size = torch.tensor([camera.width, camera.height], dtype=local.dtype, device=local.device)
        # The Jacobian is taken no further than 15% of the image beyond its edges.
        slopes = (xy / z).clamp((-0.15 * size - centre) / focal, (1.15 * size - centre) / focal)
        return xy / z, torch.cat([flat[..., :2], -slopes[..., None]], 2) / z[..., None]
    # The fisheye puts a point as far from the centre as its angle from the axis.
    r = (xy.square().sum(1, keepdim=True) + 1e-14).sqrt()
    scale, inverse = torch.atan2(r, z) / r, 1 / (r * r + z * z)
    grad_scale = torch.cat([xy * (z * inverse - scale) / (r * r), -inverse], 1)
    return xy * scale, flat * scale[..., None] + xy[..., None] * grad_scale[:, None]


@names_wrong_types
def project(
    gaussians: Gaussians,
    camera: Cameras,
    *,
    sh_degree: int | None = None,
    antialiased: bool = False,
    blur: float = 0.3,
    min_radius: float = 0.0,
) -> Projection:
    """The first-order image of each Gaussian. Neither argument has leading axes."""
    rotation, focal = camera.viewmats[:3, :3], camera.Ks.diagonal()[:2]
    local = gaussians.means @ rotation.T + camera.viewmats[:3, 3]
    points, jacobians = _lens(local, camera)
    means2d, jacobians = points * focal + camera.Ks[:2, 2], focal[:, None] * jacobians @ rotation
    sharp = jacobians @ _covariances(gaussians) @ jacobians.mT
    blurred = sharp + blur * sharp.new_ones(2).diag()

    opacities = torch.ones_like(local[:, 2]) if gaussians.opacities is None else gaussians.opacities
    if gaussians.logit_opacity and gaussians.opacities is not None:
        opacities = opacities.sigmoid()
    if antialiased:
        opacities = opacities * (sharp.det() / blurred.det()).clamp(min=1e-30).sqrt()
    # A box reaches to where alpha falls to 1/255, and at most 3.33 standard deviations.
    if gaussians.opacities is None:
        sigmas = torch.full_like(opacities, 3.33)
    else:
        sigmas = (2 * (255 * opacities).log()).sqrt().clamp(max=3.33)
    radii = (sigmas[:, None] * blurred.diagonal(dim1=1, dim2=2).sqrt()).ceil()
    size = local.new_tensor([camera.width, camera.height])
    kept = ((means2d + radii > 0) & (means2d - radii < size)).all(1) & (radii > min_radius).any(1)
    kept &= (local[:, 2] >= camera.near) & (local[:, 2] <= camera.far)

    colors = local[:, :0] if gaussians.colors is None else gaussians.colors
    if gaussians.sh is not None:
        sh = torch.cat([x for x in (gaussians.sh, gaussians.sh_rest) if x is not None], 1)
        directions = gaussians.means - camera.viewmats.inverse()[:3, 3]
        colors = (spherical_harmonics(directions, sh, degree=sh_degree) + 0.5).clamp(min=0)
    xx, xy, _, yy = blurred.inverse().flatten(1).unbind(1)
    return Projection(
        means2d=torch.where(kept[:, None], means2d, 0),
        conics=torch.where(kept[:, None], torch.stack([xx, xy, yy], 1), 0),
        colors=torch.where(kept[:, None], colors, 0),
        opacities=torch.where(kept, opacities, 0),
        radii=torch.where(kept[:, None], radii, 0).int(),
        depths=torch.where(kept, local[:, 2], 0),
    )


@names_wrong_types
def bin_tiles(means2d: Tensor, radii: Tensor, depths: Tensor, width: int, height: int) -> TileLists:
    """Each tile lists the Gaussians whose boxes overlap it, in order of depth."""
    rows, columns = tile_grid(width, height)
    order = depths.argsort(stable=True)
    low, high = ((means2d - radii) / TILE).floor()[order], ((means2d + radii) / TILE).ceil()[order]
    drawn = ((radii > 0) & means2d.isfinite()).all(1) & ~depths.isnan()
    y, x = (torch.arange(count, device=means2d.device) for count in (rows, columns))
    tiles = torch.cartesian_prod(y, x).flip(1)[:, None]
    enters = ((low <= tiles) & (tiles < high)).all(2) & drawn[order]  # [tiles, N]
    ends = enters.sum(1).cumsum(0)
    ranges = torch.stack([ends - enters.sum(1), ends], 1).view(rows, columns, 2)
    return TileLists(ranges.int(), order[enters.nonzero()[:, 1]].int())


def _blend(
    pixels: Tensor, means2d: Tensor, conics: Tensor, opacities: Tensor, dialect: Dialect
) -> tuple[Tensor, Tensor]:
    """For pixels [..., 2] and one list: each entry's weight, and the transmittance that is left."""
    dx, dy = (means2d - pixels[..., None, :]).unbind(-1)
    a, b, c = conics.unbind(1)
    sigma = (a * dx * dx + c * dy * dy) / 2 + b * dx * dy
    uncapped = opacities * torch.exp(-sigma.clamp(min=0))
    # The cap is rounded as the kernels round it.
    cap = float(torch.tensor(dialect.max_alpha, dtype=torch.float32, device="cpu"))
    alpha = uncapped.clamp(max=cap)
    if dialect.gradient_through_cap:
        alpha = uncapped + (alpha - uncapped).detach()
    alpha = torch.where((sigma >= 0) & (uncapped >= 1 / 255), alpha, 0)
    alpha = torch.where((1 - alpha).cumprod(-1) > dialect.min_transmittance, alpha, 0)
    transmittance = torch.nn.functional.pad(1 - alpha, (1, 0), value=1).cumprod(-1)
    return alpha * transmittance[..., :-1], transmittance[..., -1:]


@names_wrong_types
def rasterize(
    means2d: Tensor,
    conics: Tensor,
    colors: Tensor,
    opacities: Tensor,
    tiles: TileLists,
    width: int,
    height: int,
    *,
    background: Tensor | None = None,
    dialect: Dialect = GSPLAT,
) -> Raster:
    """Front-to-back blending. Autograd through it gives the gradients."""
    if dialect.logit_opacity:
        opacities = opacities.sigmoid()
    y, x = (means2d.new_tensor(range(size)) + dialect.pixel_center for size in (height, width))
    pixels = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)
    image = colors.new_zeros((height, width, colors.shape[1]))
    transmittance = colors.new_ones((height, width, 1))
    for row, column in itertools.product(*map(range, tile_grid(width, height))):
        start, end = tiles.ranges[row, column].tolist()
        listed = tiles.indices[start:end].long()
        tile = slice(row * TILE, (row + 1) * TILE), slice(column * TILE, (column + 1) * TILE)
        weights, transmittance[tile] = _blend(
            pixels[tile], means2d[listed], conics[listed], opacities[listed], dialect
        )
        image[tile] = weights @ colors[listed]
    return Raster(
        image if background is None else image + transmittance * background, 1 - transmittance
    )


@names_wrong_types
def render(
    gaussians: Gaussians,
    camera: Cameras,
    *,
    background: Tensor | None = None,
    sh_degree: int | None = None,
    antialiased: bool = False,
    blur: float = 0.3,
    min_radius: float = 0.0,
    max_alpha: float = GSPLAT.max_alpha,
) -> Raster:
    """The stages in turn. The image's last channel is the accumulated depth."""
    means2d, conics, colors, opacities, radii, depths = project(
        gaussians,
        camera,
        sh_degree=sh_degree,
        antialiased=antialiased,
        blur=blur,
        min_radius=min_radius,
    )
    channels = torch.cat([colors, depths[:, None]], 1)
    if background is not None:
        background = torch.nn.functional.pad(background, (0, 1))
    size = camera.width, camera.height
    tiles = bin_tiles(means2d, radii, depths, *size)
    dialect = Dialect(max_alpha=max_alpha)
    return rasterize(
        means2d, conics, channels, opacities, tiles, *size, background=background, dialect=dialect
    )


@names_wrong_types
def image_loss(image: Tensor, target: Tensor, *, ssim_weight: float = 0.2) -> Tensor:
    """The weighted sum of L1 and 1 - SSIM, for images [..., H, W, D]."""
    bell = (-(image.new_tensor(range(-5, 6)) ** 2) / (2 * 1.5**2)).softmax(0)

    def mean(values: Tensor) -> Tensor:
        """The weighted mean over each whole 11x11 window."""
        return (values.unfold(-3, 11, 1) @ bell).unfold(-2, 11, 1) @ bell

    a, b = mean(image), mean(target)
    variances = mean(image * image) - a * a + mean(target * target) - b * b
    covariance = mean(image * target) - a * b
    luminance = (2 * a * b + 0.01**2) / (a * a + b * b + 0.01**2)
    ssim = luminance * (2 * covariance + 0.03**2) / (variances + 0.03**2)
    return (1 - ssim_weight) * (image - target).abs().mean() + ssim_weight * (1 - ssim.mean())
