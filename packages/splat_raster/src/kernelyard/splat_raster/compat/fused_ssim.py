"""The interface of `fused_ssim`, for CUDA and CPU tensors."""

import torch
from torch import Tensor

from .._arguments import SSIM_WINDOW, as_float32
from .._rendering.loss import ssim
from .._runtime import require_choice, require_rank, require_shape, require_tensors
from ._errors import their_names

__all__ = ["fused_ssim"]


def fused_ssim(img1: Tensor, img2: Tensor, padding: str = "same", train: bool = True) -> Tensor:
    """The mean SSIM of two batches [B, C, H, W]. As upstream, only `img1` gets a gradient.

    With "same" the images are padded with zeros, and with "valid" only whole windows count.
    `train` changes nothing: the gradient is worked out if `img1` needs one.
    """
    require_tensors(img1=img1, img2=img2)
    require_rank("img1", img1, "B", "C", "H", "W")
    require_shape("img2", img2, *img1.shape)
    require_choice("padding", padding, "same", "valid")
    image = as_float32("img1", img1).permute(0, 2, 3, 1)
    target = as_float32("img2", img2).detach().permute(0, 2, 3, 1)
    if padding == "same":
        margins = [0, 0] + [SSIM_WINDOW // 2] * 4
        image, target = (torch.nn.functional.pad(x, margins) for x in (image, target))
    elif min(img1.shape[2:]) < SSIM_WINDOW:
        raise ValueError(
            f"img1: padding='valid' needs {SSIM_WINDOW} pixels a side, got {list(img1.shape)}"
        )
    with their_names({"image": "img1", "target": "img2"}):
        return ssim(image, target)
