"""The public functions.

Images are float32 and channels last: [B, H + 2 * pad_size, W + 2 * pad_size, C]. A
nearest-neighbour field is [B, H, W, 2]: for each target pixel, the (row, column) of its source
patch's centre, in unpadded coordinates. Nothing here is differentiable.
"""

import torch
from torch import Tensor

from ._ops import patches
from ._runtime import as_float, as_int, require_tensors


def _image(name: str, image: Tensor) -> Tensor:
    image = as_float(name, image).detach()
    return image.float() if image.dtype == torch.uint8 else image


def _sizes(patch_size: int, pad_size: int) -> tuple[int, int]:
    return as_int("patch_size", patch_size, 1), as_int("pad_size", pad_size)


def remap(
    source: Tensor, nnf: Tensor, *, patch_size: int, pad_size: int = 0, check: bool = True
) -> Tensor:
    """Pulls `source` through a field: each pixel is the mean of the matched patches that cover it.

    Args:
        source: the image to sample. Its padding is never read.
        nnf: the field.
        patch_size: an odd width, at most 255. An even one warns and acts as the odd one below.
        pad_size: the border that the images already have. None is needed.
        check: raise IndexError now for a field entry outside the image, which waits for the GPU.
            If False, such an entry casts no vote and `check_indices` reports it.

    Returns:
        An image of the shape of `source`, zero in its padding.
    """
    require_tensors(nnf=nnf)
    return patches.remap(_image("source", source), nnf, *_sizes(patch_size, pad_size), check)


def patch_error(
    source: Tensor,
    nnf: Tensor,
    target: Tensor,
    *,
    patch_size: int,
    pad_size: int = 0,
    check: bool = True,
) -> Tensor:
    """The sum of squared differences between each patch of `target` and its match in `source`.

    A patch reads the padding as it is, and zero beyond it. The options are those of `remap`; with
    `check=False`, a field entry outside the image gives infinity.

    Returns:
        [B, H, W], not normalised.
    """
    require_tensors(nnf=nnf)
    return patches.patch_error(
        _image("source", source),
        nnf,
        _image("target", target),
        *_sizes(patch_size, pad_size),
        check,
    )


def pairwise_patch_error(
    source_a: Tensor,
    nnf_a: Tensor,
    source_b: Tensor,
    nnf_b: Tensor,
    *,
    patch_size: int,
    pad_size: int = 0,
    check: bool = True,
) -> Tensor:
    """`patch_error` between the two patches that two fields match to each pixel.

    Returns:
        [B, H, W], not normalised.
    """
    require_tensors(nnf_a=nnf_a, nnf_b=nnf_b)
    a, b = _image("source_a", source_a), _image("source_b", source_b)
    return patches.pairwise_patch_error(a, nnf_a, b, nnf_b, *_sizes(patch_size, pad_size), check)
