"""The whole renderer, and its 2D stage on gsplat's lists."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from kernelyard.splat_raster import (
    Cameras,
    Gaussians,
    bin_tiles,
    compat,
    project,
    rasterize,
    render,
)

from ..harness import Case, Run, Unavailable, Work, find_record, graphed, size_of
from .peers import import_gsplat
from .renderers import faster_gs
from .workloads import BLENDED_PAIRS, scene_and_camera

METHOD = "The usual peer is gsplat 1.5.3, unpacked. Each call is timed alone, from an idle GPU."
BATCH = 1

GPU_WORKLOADS = [*BLENDED_PAIRS, "tiny", "G2.5M", "G10M", "G20M"]
CPU_WORKLOADS = ["S100k", "S1M", "Guitar"]

# The limit allows each pair 12 warp instructions forward and 32 backward.
FORWARD = 12 * 32
BACKWARD = 32 * 32
# The quaternions' gradients of thin Gaussians are ill-conditioned in float32, on either side.
GRADIENT_TOLERANCE = 5e-2
# The peer recovers each transmittance from an alpha, which costs it up to 6e-4 where that is small.
STAGE_TOLERANCE = 5e-3
# Faster-GS culls and clamps in its own way, and computes with fast maths.
IMAGE_TOLERANCE = 5e-3

_TRAINERS_FIELDS = "means", "quats", "scales", "opacities", "sh", "sh_rest"

Draw = Callable[..., Sequence[Any]]  # from tensors of Gaussians to the image and other results


def _forward(draw: Draw, tensors: Sequence[Tensor]) -> Run:
    return torch.no_grad()(lambda: draw(*tensors)[:2])


def _both(draw: Draw, leaves: Sequence[Tensor], grad: Tensor) -> Run:
    def run() -> Sequence[Tensor]:
        results = draw(*leaves)  # all are kept, as a trainer keeps them for densification
        return torch.autograd.grad(results[0], leaves, grad)

    return run


@contextlib.contextmanager
def _deterministic() -> Iterator[None]:
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def _within(context: Callable[[], contextlib.AbstractContextManager[Any]], run: Run) -> Any:
    with context():
        return run()


def _inline(case: Case) -> Case:
    """Both sides again, without autograd's hand-over to its thread for the GPU and back."""
    inline = partial(torch.autograd.set_multithreading_enabled, False)
    return dataclasses.replace(
        case,
        operation="the same, one host thread",
        ours=partial(_within, inline, case.ours),
        make_peer=lambda: partial(_within, inline, case.make_peer()),
    )


def _no_graph() -> Run:
    raise Unavailable("gsplat waits for the length of its lists, so no CUDA graph can hold it")


def _faster_gs_cases(
    scene: Gaussians, camera: Cameras, grad: Tensor, forward_work: Work, work: Work
) -> Iterator[Case]:
    """Both sides take the tensors that a trainer keeps, and apply the activations themselves."""
    means, quats, scales, opacities, sh = (x for x in scene if isinstance(x, Tensor))
    raw = [means, quats, scales.log(), opacities.logit(eps=1e-6), sh[:, :1], sh[:, 1:]]
    tensors = [x.detach().contiguous().requires_grad_() for x in raw]
    leaves = [x for x in tensors if x.numel()]  # a scene of degree 0 has no further harmonics
    their_tensors = [*tensors[:3], tensors[3].detach()[:, None].requires_grad_(), *tensors[4:]]
    their_grad = grad[0].movedim(2, 0).contiguous()

    def ours(*given: Tensor) -> Sequence[Any]:
        fields: dict[str, Any] = dict(zip(_TRAINERS_FIELDS, given, strict=False))
        return render(Gaussians(**fields, log_scales=True, logit_opacity=True), camera)

    def peer_forward() -> Run:
        return _forward(faster_gs(camera, bases=sh.shape[1], training=False), their_tensors)

    def peer_both() -> Run:
        run = _both(faster_gs(camera, bases=sh.shape[1], training=True), their_tensors, their_grad)
        return lambda: run()[: len(leaves)]

    yield Case(
        "beside Faster-GS, forward",
        _forward(lambda *given: ours(*given)[:1], leaves),
        peer_forward,
        forward_work,
        tolerance=IMAGE_TOLERANCE,
    )
    yield Case(
        "beside Faster-GS, forward + backward",
        _both(ours, leaves, grad),
        peer_both,
        work,
        tolerance=GRADIENT_TOLERANCE,
    )


def _renderer_cases(workload: str, scene: Gaussians, camera: Cameras) -> Iterator[Case]:
    assert scene.sh is not None
    device, degree = scene.means.device, math.isqrt(scene.sh.shape[1]) - 1
    leaves = [x.detach().requires_grad_() for x in scene if isinstance(x, Tensor)]
    grad = torch.randn(1, camera.height, camera.width, 3, device=device)

    def ours(*tensors: Tensor, capacity: int | None = None) -> Sequence[Any]:
        means, quats, scales, opacities, sh = tensors
        return render(Gaussians(means, quats, scales, opacities, sh=sh), camera, capacity=capacity)

    def through(module: Any) -> Draw:
        view = camera.viewmats, camera.Ks, camera.width, camera.height, camera.near
        return lambda *tensors: module.rasterization(
            *tensors, *view, sh_degree=degree, packed=False
        )

    record = partial(find_record, "splat_raster", workload)
    pairs, first = BLENDED_PAIRS.get(workload, 0), render(scene, camera)
    seen, pixels = float(first.radii.any(-1).float().mean()), 16 * camera.width * camera.height
    read = size_of(*leaves[:4]) + seen * size_of(scene.sh) + pixels
    work = Work(read + (1 + seen) * size_of(*leaves) + pixels, pairs * (FORWARD + BACKWARD))

    def both(operation: str, run: Run) -> Case:
        def make_peer() -> Run:
            return _both(through(import_gsplat(device)), leaves, grad)

        return Case(
            operation, run, make_peer, work, record("forward + backward"), GRADIENT_TOLERANCE
        )

    forward_work = Work(read, pairs * FORWARD)
    yield Case(
        "forward",
        _forward(ours, leaves),
        lambda: _forward(through(import_gsplat(device)), leaves),
        forward_work,
        record("forward"),
    )
    usual = both("forward + backward", _both(ours, leaves, grad))
    yield usual
    if device.type == "cuda" and workload in BLENDED_PAIRS:
        roomy = partial(ours, capacity=int(first.entries) * 5 // 4)
        yield both("the same, deterministic", partial(_within, _deterministic, usual.ours))
        yield _inline(usual)
        yield both("the same, compat.gsplat", _both(through(compat.gsplat), leaves, grad))
        yield Case("the same, a CUDA graph", graphed(_both(roomy, leaves, grad)), _no_graph, work)
        yield from _faster_gs_cases(scene, camera, grad, forward_work, work)


def _stage_cases(workload: str, scene: Gaussians, camera: Cameras) -> Iterator[Case]:
    record, pairs = partial(find_record, "splat_raster", workload), BLENDED_PAIRS[workload]
    device, size = scene.means.device, (camera.width, camera.height)
    *splats, radii, depths = (x.contiguous() for x in project(scene, camera))
    leaves = [x.requires_grad_() for x in splats]
    boxes = splats[0].detach(), radii, depths
    tiles = bin_tiles(*boxes, *size)
    rows, columns = tiles.ranges.shape[1:3]
    offsets = tiles.ranges[..., 0].contiguous()
    grad = torch.randn(1, camera.height, camera.width, 3, device=device)
    moved = size_of(tiles.indices, grad) + 36 * int(radii.any(-1).sum())

    def our_binning() -> tuple[Tensor, Tensor]:
        ranges, indices = bin_tiles(*boxes, *size)
        return ranges[..., 0], indices

    def peer_binning() -> Run:
        gsplat = import_gsplat(device)

        def run() -> tuple[Tensor, Tensor]:
            _, keys, indices = gsplat.isect_tiles(*boxes, 16, columns, rows)
            return gsplat.isect_offset_encode(keys, 1, columns, rows), indices

        return run

    def ours(means2d: Tensor, conics: Tensor, colors: Tensor, opacities: Tensor) -> Any:
        return rasterize(means2d, conics, colors, opacities, tiles, *size)

    def peer() -> Draw:
        gsplat = import_gsplat(device)
        return lambda *given: gsplat.rasterize_to_pixels(*given, *size, 16, offsets, tiles.indices)

    def backward(draw: Draw) -> Run:
        return partial(torch.autograd.grad, draw(*leaves)[0], leaves, grad, retain_graph=True)

    work = Work(size_of(*boxes, *tiles))
    yield Case("2D binning", our_binning, peer_binning, work, record("2D binning"), tolerance=0)
    work = Work(moved, pairs * FORWARD)
    yield Case(
        "2D forward",
        _forward(ours, leaves),
        lambda: _forward(peer(), leaves),
        work,
        record("2D forward"),
    )
    work = Work(moved + size_of(*leaves), pairs * BACKWARD)
    backward_case = Case(
        "2D backward",
        backward(ours),
        lambda: backward(peer()),
        work,
        record("2D backward"),
        STAGE_TOLERANCE,
    )
    yield backward_case
    if device.type == "cuda":
        yield _inline(backward_case)


def cases(workload: str, device: torch.device) -> Iterator[Case]:
    scene, camera = scene_and_camera(workload, device)
    yield from _renderer_cases(workload, scene, camera)
    if workload in BLENDED_PAIRS:
        yield from _stage_cases(workload, scene, camera)
