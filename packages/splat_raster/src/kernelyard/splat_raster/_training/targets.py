"""A view as the loss sees it: floats on the device, at a step's size and over its background."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._captures.capture import View
from .._scene import Cameras

# Bytes over a tensor have its dtype. Over a Python number they would have torch's default one.
_WHITE = torch.tensor(255, dtype=torch.float32, device="cpu")


def _averaged(picture: Tensor, side: int) -> Tensor:
    """The means of square blocks of [H, W, D]. What is left over at the far edges is dropped."""
    blocks = torch.nn.functional.avg_pool2d(picture.permute(2, 0, 1)[None], side)
    return blocks[0].permute(1, 2, 0).contiguous()


class Target(NamedTuple):
    """What one rendering should look like."""

    camera: Cameras
    image: Tensor
    """[H, W, 3] in 0..1."""
    background: Tensor | None = None
    """[3], which shows where `alpha` is under 1. None is black."""
    alpha: Tensor | None = None
    """[H, W, 1] in 0..1."""
    mask: Tensor | None = None
    """[H, W, 1]: 1 for a pixel that counts, and otherwise 0."""

    @classmethod
    def of(cls, view: View, device: torch.device, background: Tensor | None = None) -> "Target":
        """`background` is the one that the view's image shows."""
        image = view.image.to(device) / _WHITE
        alpha = None if view.alpha is None else view.alpha.to(device)[..., None] / _WHITE
        mask = None if view.mask is None else view.mask.to(device)[..., None].float()
        view._let_go()
        return cls(view.camera, image, background, alpha, mask)

    def shrunk(self, times: int) -> "Target":
        """So many times smaller. A pixel counts only if all that it covers does."""
        if times == 1:
            return self
        camera, intrinsics = self.camera, self.camera.Ks.clone()
        intrinsics[:2] /= times
        return self._replace(
            camera=camera._replace(
                Ks=intrinsics, width=camera.width // times, height=camera.height // times
            ),
            image=_averaged(self.image, times),
            alpha=None if self.alpha is None else _averaged(self.alpha, times),
            mask=None if self.mask is None else (_averaged(1 - self.mask, times) == 0).float(),
        )

    def over(self, background: Tensor) -> "Target":
        """The same subject in front of another colour. It needs an alpha."""
        assert self.alpha is not None
        change = background if self.background is None else background - self.background
        return self._replace(
            image=torch.addcmul(self.image, 1 - self.alpha, change), background=background
        )
