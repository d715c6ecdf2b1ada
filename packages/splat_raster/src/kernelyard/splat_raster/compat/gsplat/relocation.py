"""The shape of the copies that MCMC makes of a Gaussian."""

import torch
from torch import Tensor

from ..._runtime import require_rank, require_same_device, require_shape, require_tensors
from ..._training.strategies import shape_of_copies

__all__ = ["compute_relocation"]


@torch.no_grad()
def compute_relocation(
    opacities: Tensor, scales: Tensor, ratios: Tensor, binoms: Tensor
) -> tuple[Tensor, Tensor]:
    """The opacities [N] or [N, 1] and scales [N, 3] at which `ratios` [N] copies look like one.

    Only the length of `binoms` is read. It is the most copies that are counted.
    """
    require_tensors(opacities=opacities, scales=scales, ratios=ratios, binoms=binoms)
    require_rank("ratios", ratios, "N")
    require_rank("binoms", binoms, "n_max", "n_max")
    count = len(ratios)
    require_shape("opacities", opacities, *((count, 1) if opacities.dim() == 2 else (count,)))
    require_shape("scales", scales, count, 3)
    require_same_device(opacities=opacities, scales=scales, ratios=ratios)
    if not count:
        return opacities.clone(), scales.clone()
    # A transparent Gaussian's factor would be 0 / 0. Its limit is 1, as at this opacity.
    sources = opacities.flatten().double().clamp(min=1e-9)
    each, factors = shape_of_copies(sources, ratios.long().clamp(1, len(binoms)))
    return each.to(opacities).view(opacities.shape), scales * factors[:, None].to(scales)
