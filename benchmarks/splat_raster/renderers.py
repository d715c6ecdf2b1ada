"""The two fastest renderers that we know of: Faster-GS, and gsplat 1.6's HiGS."""

import importlib
import importlib.util
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product

import torch
from torch import Tensor

from kernelyard.splat_raster import Cameras, Gaussians

from ..harness import NotInstalled, Run, Unavailable

_FAR_PLANE = 1e10
_HIGS_TILES = 8, 16
_HIGS_COMPRESSIONS = "none", "32b", "16b"  # of the harmonics, which must be of degree 3


def faster_gs(camera: Cameras, *, bases: int, training: bool) -> Callable[..., Sequence[Tensor]]:
    """From means, quats, log scales, logits of opacity and two tensors of harmonics to the image.

    That is [3, H, W] for `training`, and otherwise [H, W, 3], from its kernels for inference.
    """
    device = camera.viewmats.device
    if device.type != "cuda":
        raise Unavailable("Faster-GS needs a GPU")
    if not importlib.util.find_spec("FasterGSCudaBackend"):
        raise NotInstalled("Faster-GS's FasterGSCudaBackend is not installed")
    backend = importlib.import_module("FasterGSCudaBackend.torch_bindings")
    (viewmat,), (intrinsics,) = camera.viewmats, camera.Ks.tolist()
    settings = backend.RasterizerSettings(
        w2c=viewmat.contiguous(),
        cam_position=viewmat.inverse()[:3, 3].contiguous(),
        bg_color=torch.zeros(3, device=device),
        active_sh_bases=bases,
        width=camera.width,
        height=camera.height,
        focal_x=intrinsics[0][0],
        focal_y=intrinsics[1][1],
        center_x=intrinsics[0][2],
        center_y=intrinsics[1][2],
        near_plane=camera.near,
        far_plane=_FAR_PLANE,
        proper_antialiasing=False,
    )
    if training:
        draw = partial(backend.diff_rasterize, densification_info=torch.empty(0))
    else:
        draw = partial(backend.rasterize, to_chw=False, clamp_output=False)
    return lambda means, quats, scales, *others: [
        draw(means, scales, quats, *others, rasterizer_settings=settings)
    ]


def has_higs(device: torch.device) -> bool:
    modules = "gsplat", "gsplat.experimental"
    return device.type == "cuda" and all(map(importlib.util.find_spec, modules))


def higs_renderers(scene: Gaussians, camera: Cameras) -> Iterator[tuple[str, Run]]:
    """At each of its settings, with the scene packed and the buffers kept, as in a viewer.

    A run needs `torch.no_grad()`. Its result's `frame` is [1, H, W, 4], with the colours first.
    """
    assert scene.sh is not None
    assert scene.quats is not None
    higs = importlib.import_module("gsplat.experimental")
    degree = math.isqrt(scene.sh.shape[1]) - 1
    tensors = scene.means, torch.nn.functional.normalize(scene.quats), scene.scales, scene.opacities
    view = {
        "viewmat": camera.viewmats[0].contiguous(),
        "K": camera.Ks[0].contiguous(),
        "width": camera.width,
        "height": camera.height,
        "near_plane": camera.near,
    }
    for compression, tile in product(_HIGS_COMPRESSIONS if degree == 3 else ["none"], _HIGS_TILES):
        packed = higs.GaussianInferenceScene.from_gaussian_tensors(
            *tensors, scene.sh, degree, compression, id="scene"
        )
        renderer = higs.GaussianInferenceRenderer(packed, tile_size=tile)
        yield f"tile {tile}, compression {compression}", partial(renderer.render, **view)
