"""gsplat 1.5.3, and a trainer made of its rasterizer and its default strategy."""

import importlib
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from kernelyard.splat_raster import Capture, Gaussians, Trainer, View

from ..harness import NotInstalled, Unavailable


def trains_on(device: torch.device) -> bool:
    return device.type == "cuda" and all(map(importlib.util.find_spec, ("gsplat", "fused_ssim")))


def import_gsplat(device: torch.device) -> Any:
    if device.type != "cuda":
        raise Unavailable("gsplat needs a GPU")
    if not importlib.util.find_spec("gsplat"):
        raise NotInstalled("gsplat 1.5.3 is not installed")
    return importlib.import_module("gsplat")


def _loss(image: Tensor, target: Tensor, fused_ssim: Callable[..., Tensor]) -> Tensor:
    """L1 and the fused SSIM, as gsplat's own trainer has them."""
    ssim = fused_ssim(image.movedim(2, 0)[None], target.movedim(2, 0)[None], padding="valid")
    return 0.8 * (image - target).abs().mean() + 0.2 * (1 - ssim)


def _extent(capture: Capture) -> float:
    """gsplat's scene scale: a tenth more than the cameras' greatest distance from their middle."""
    eyes = torch.stack([view.camera.viewmats.inverse()[:3, 3] for view in capture.train])
    return 1.1 * float((eyes - eyes.mean(0)).norm(dim=1).max())


def _shuffled_views(capture: Capture, device: torch.device) -> Iterator[View]:
    """Every view once, then all again in another order, without end."""
    views = [View(x.name, x.image.to(device), x.camera.to(device)) for x in capture.train]
    generator = torch.Generator().manual_seed(0)
    while True:
        for number in torch.randperm(len(views), generator=generator).tolist():
            yield views[number]


def train_with_gsplat(capture: Capture, steps: int, device: torch.device) -> Gaussians:
    """Its reference recipe, from the same first Gaussians as ours, with torch's fused Adam."""
    gsplat, extent = import_gsplat(device), _extent(capture)
    fused_ssim = importlib.import_module("fused_ssim").fused_ssim
    start = Trainer(capture, device=device).gaussians
    values_and_rates = {
        "means": (start.means, 1.6e-4 * extent),
        "quats": (start.quats, 1e-3),
        "scales": (start.scales, 5e-3),
        "opacities": (start.opacities, 5e-2),
        "sh0": (start.sh, 2.5e-3),
        "shN": (start.means.new_zeros(len(start.means), 15, 3), 1.25e-4),
    }
    tensors, optimizers = {}, {}
    for name, (values, rate) in values_and_rates.items():
        assert values is not None
        tensors[name] = torch.nn.Parameter(values)
        optimizers[name] = torch.optim.Adam([tensors[name]], rate, eps=1e-15, fused=True)
    means_rate = optimizers["means"].defaults["lr"]
    strategy = gsplat.DefaultStrategy()
    state = strategy.initialize_state(extent)
    views = _shuffled_views(capture, device)
    for step in range(steps):
        _, image, camera = next(views)
        means, quats, scales, opacities, *sh = tensors.values()
        drawn, _, meta = gsplat.rasterization(
            means, quats, scales.exp(), opacities.sigmoid(), torch.cat(list(sh), 1),
            camera.viewmats[None], camera.Ks[None], camera.width, camera.height,
            sh_degree=min(step // 1000, 3), packed=False,
        )  # fmt: skip
        strategy.step_pre_backward(tensors, optimizers, state, step, meta)
        torch.autograd.backward(_loss(drawn[0], image / 255, fused_ssim))
        optimizers["means"].param_groups[0]["lr"] = means_rate * 0.01 ** (step / steps)
        for optimizer in optimizers.values():
            optimizer.step()
            optimizer.zero_grad()
        strategy.step_post_backward(tensors, optimizers, state, step, meta, packed=False)
    trained: dict[str, Any] = {name: x.detach() for name, x in tensors.items()}
    return start._replace(sh=trained.pop("sh0"), sh_rest=trained.pop("shN"), **trained)
