"""The 2D stage: binning, and blending on gsplat's lists."""

import importlib
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kernelyard.splat_raster import TileLists, bin_tiles, rasterize

from . import splat_scenes
from .harness import Case, Run, Unavailable, Work, size_of

METHOD = "The peer is gsplat 1.5.3, on equal lists. Ours checks its indices in the forward."

# The peer's recorded binning, forward and backward; then the (8x4 pixels, Gaussian) pairs that
# blend anything. The limit allows each of them 12 warp instructions forward and 32 backward.
RECORDED = {
    "S100k": (0.44, 0.61, 1.92, 4.06e6),
    "S1M": (0.60, 0.92, 2.73, 5.32e6),
    "S3M": (0.68, 1.39, 3.75, 7.02e6),
    "Guitar": (0.34, 0.44, 1.38, 1.86e6),
}
GPU_WORKLOADS = [*RECORDED, "tiny"]
CPU_WORKLOADS = ["S100k", "S1M", "Guitar"]

Draw = Callable[..., Sequence[Tensor]]  # from the four tensors of Gaussians to the images


def _gsplat(device: torch.device) -> Any:
    if device.type != "cuda":
        raise Unavailable("gsplat needs a GPU")
    if not importlib.util.find_spec("gsplat"):
        raise Unavailable("gsplat 1.5.3 is not installed")
    return importlib.import_module("gsplat")


def _our_lists(scene: splat_scenes.Projected) -> tuple[Tensor, Tensor]:
    ranges, indices = bin_tiles(scene.means2d, scene.radii, scene.depths, scene.width, scene.height)
    return ranges[..., 0], indices


def _peer_binning(scene: splat_scenes.Projected, tiles: TileLists) -> Run:
    gsplat = _gsplat(scene.depths.device)
    rows, columns, _ = tiles.ranges.shape
    boxes = (scene.means2d[None], scene.radii[None], scene.depths[None])

    def run() -> tuple[Tensor, Tensor]:
        _, keys, indices = gsplat.isect_tiles(*boxes, 16, columns, rows)
        return gsplat.isect_offset_encode(keys, 1, columns, rows), indices

    if not torch.equal(run()[1], tiles.indices):
        raise SystemExit("gsplat's lists differ from ours")
    return run


def _peer_draw(scene: splat_scenes.Projected, tiles: TileLists) -> Draw:
    gsplat = _gsplat(scene.depths.device)
    lists = (tiles.ranges[None, ..., 0].contiguous(), tiles.indices)
    return lambda *gaussians: gsplat.rasterize_to_pixels(
        *gaussians, scene.width, scene.height, 16, *lists
    )


def cases(workload: str, device: torch.device) -> Iterator[Case]:
    scene = splat_scenes.workload(workload, device)
    tiles = bin_tiles(scene.means2d, scene.radii, scene.depths, scene.width, scene.height)
    one_image = TileLists(tiles.ranges[None], tiles.indices)
    gaussians = [x[None] for x in (scene.means2d, scene.conics, scene.colors, scene.opacities)]
    leaves = [x.detach().requires_grad_() for x in gaussians]
    grad = torch.randn(1, scene.height, scene.width, 3, device=device)
    moved = size_of(tiles.indices, grad) + 36 * int(scene.radii.any(1).sum())

    def ours(*tensors: Tensor) -> Sequence[Tensor]:
        means2d, conics, colors, opacities = tensors
        return rasterize(means2d, conics, colors, opacities, one_image, scene.width, scene.height)

    def both(operation: str, wrap: Callable[[Draw], Run], work: Work, ms: float | None) -> Case:
        return Case(operation, wrap(ours), lambda: wrap(_peer_draw(scene, tiles)), work, ms)

    def backward(draw: Draw) -> Run:
        return partial(torch.autograd.grad, draw(*leaves)[0], leaves, grad, retain_graph=True)

    if workload == "tiny":
        yield both(
            "forward + backward", lambda draw: lambda: backward(draw)(), Work(3 * moved), None
        )
        return
    binning_ms, forward_ms, backward_ms, pairs = RECORDED[workload]
    boxes = Work(size_of(scene.means2d, scene.radii, scene.depths, *tiles))
    yield Case(
        "binning",
        partial(_our_lists, scene),
        partial(_peer_binning, scene, tiles),
        boxes,
        binning_ms,
    )
    yield both(
        "forward", lambda draw: partial(draw, *gaussians), Work(moved, pairs * 12 * 32), forward_ms
    )
    yield both(
        "backward", backward, Work(moved + size_of(*gaussians), pairs * 32 * 32), backward_ms
    )
