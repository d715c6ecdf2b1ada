"""PatchMatch at one size, and through a pyramid."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._functional import pairwise_patch_error, patch_error, remap
from .._limits import MAX_SIDE
from .._match import require_pictures
from .._matching.batches import alike
from .._matching.level import Level, Pictures
from .._matching.search import Search, StyleTerm, level_sizes
from .._runtime import as_int, as_int32, first_outside, require_shape
from ._arrays import Array, borrowed, configured, like


def _pixels(name: str, image: Array) -> Tensor:
    """FastBlend casts any type to float32."""
    tensor = borrowed(name, image)
    return tensor if tensor.dtype == torch.uint8 else tensor.float()


class _Matcher:
    def __init__(
        self, shape: tuple[int, int, int], mean: bool, pairwise: bool, **options: Any
    ) -> None:
        names = "height", "width", "channel"
        self._shape = [as_int(*named, 1, MAX_SIDE) for named in zip(names, shape, strict=True)]
        self._settings, self._device = configured(**options)
        self._style_term: StyleTerm = "pairwise" if pairwise else "mean" if mean else "own"
        self._search = Search(self._settings, self._style_term)

    def _pictures(self, *images: Array) -> Pictures:
        tensors = [_pixels(*named) for named in zip(Pictures._fields, images, strict=True)]
        tensors = [x if x.is_cuda else x.to(self._device) for x in tensors]
        require_pictures(tensors[0], tensors[1], tensors[2], self._style_term)
        require_shape("source_guide", tensors[0], len(tensors[0]), *self._shape)
        return alike(*tensors)


class PatchMatcher(_Matcher):
    """Its methods take arrays of torch, NumPy or CuPy, and return the same kind."""

    def __init__(
        self, height: int, width: int, channel: int, minimum_patch_size: int,
        threads_per_block: int = 8, num_iter: int = 5, gpu_id: int = 0, guide_weight: float = 10.0,
        random_search_steps: int = 3, random_search_range: int = 4,
        use_mean_target_style: bool = False, use_pairwise_patch_error: bool = False,
        tracking_window_size: int = 0,
    ) -> None:  # fmt: skip
        super().__init__(
            (height, width, channel), use_mean_target_style, use_pairwise_patch_error,
            minimum_patch_size=minimum_patch_size, num_iter=num_iter, gpu_id=gpu_id,
            guide_weight=guide_weight, tracking_window_size=tracking_window_size,
        )  # fmt: skip
        reach = as_int("random_search_range", random_search_range, 0, MAX_SIDE - 1)
        self._search.random_ranges = [reach] * as_int(
            "random_search_steps", random_search_steps, 0, 1000
        )
        self.height, self.width, self.channel = self._shape
        self.patch_size_list = self._settings._patches()
        self.patch_size, self.pad_size = self.patch_size_list[0], self.patch_size_list[0] // 2

    def estimate_nnf(
        self, source_guide: Array, target_guide: Array, source_style: Array, nnf: Array
    ) -> tuple[Array, Array]:
        """Improves `nnf` in place, and returns it with the remapped style."""
        pictures, field = (
            self._pictures(source_guide, target_guide, source_style),
            borrowed("nnf", nnf),
        )
        require_shape("nnf", field, *pictures.source_guide.shape[:3], 2)
        narrow = as_int32("nnf", field)
        if ((narrow < 0) | (narrow >= narrow.new_tensor(self._shape[:2]))).any():
            raise IndexError(first_outside("nnf", field, (self.height, self.width)))
        level = Level(pictures, self.height, self.width, self.patch_size_list[0])
        level.field.copy_(narrow)
        self._search.as_fastblend(level)
        self.patch_size = level.patch
        field.copy_(level.field)
        return like(nnf, field), like(nnf, level.blend(None)[0].to(field.device))

    def pad_image(self, image: Array) -> Array:
        return like(image, pad(borrowed("image", image), (0, 0, *[self.pad_size] * 4)))

    def unpad_image(self, image: Array) -> Array:
        inner = slice(self.pad_size, -self.pad_size or None)
        return image[:, inner, inner]

    def _sizes(self) -> dict[str, Any]:
        return {"patch_size": self.patch_size, "pad_size": self.pad_size}

    def apply_nnf_to_image(self, nnf: Array, source: Array) -> Array:
        return like(source, remap(_pixels("source", source), borrowed("nnf", nnf), **self._sizes()))

    def get_patch_error(self, source: Array, nnf: Array, target: Array) -> Array:
        inputs = _pixels("source", source), borrowed("nnf", nnf), _pixels("target", target)
        return like(source, patch_error(*inputs, **self._sizes()))

    def get_pairwise_patch_error(self, source: Array, nnf: Array) -> Array:
        """Between items 2n and 2n + 1, given for each of them."""
        image, field = _pixels("source", source), borrowed("nnf", nnf)
        if len(image) % 2:
            raise ValueError(f"source: pairs need an even batch, got {len(image)}")
        error = pairwise_patch_error(
            image[::2], field[::2], image[1::2], field[1::2], **self._sizes()
        )
        return like(source, error.repeat_interleave(2, 0))

    def get_error(
        self, source_guide: Array, target_guide: Array, source_style: Array, target_style: Array,
        nnf: Array,
    ) -> Array:  # fmt: skip
        if self._style_term == "mean":
            styles = borrowed("source_style", self.apply_nnf_to_image(nnf, source_style))
            target_style = styles.mean(0).expand_as(styles)
        if self._style_term == "pairwise":
            of_style = self.get_pairwise_patch_error(source_style, nnf)
        else:
            of_style = self.get_patch_error(source_style, nnf, target_style)
        of_guide = self.get_patch_error(source_guide, nnf, target_guide)
        return self._settings.guide_weight * of_guide + of_style


class PyramidPatchMatcher(_Matcher):
    """Pictures that are all uint8 are searched in 8 bits."""

    def __init__(
        self, image_height: int, image_width: int, channel: int, minimum_patch_size: int,
        threads_per_block: int = 8, num_iter: int = 5, gpu_id: int = 0, guide_weight: float = 10.0,
        use_mean_target_style: bool = False, use_pairwise_patch_error: bool = False,
        tracking_window_size: int = 0, initialize: str = "identity",
    ) -> None:  # fmt: skip
        super().__init__(
            (image_height, image_width, channel), use_mean_target_style, use_pairwise_patch_error,
            minimum_patch_size=minimum_patch_size, num_iter=num_iter, gpu_id=gpu_id,
            guide_weight=guide_weight, tracking_window_size=tracking_window_size,
            initialize=initialize,
        )  # fmt: skip
        sizes = level_sizes(self._shape[:2], self._settings._patches()[0])
        self.pyramid_level = len(sizes)
        self.pyramid_heights, self.pyramid_widths = map(list, zip(*sizes, strict=True))

    def estimate_nnf(
        self, source_guide: Array, target_guide: Array, source_style: Array
    ) -> tuple[Array, Array]:
        """The field and the remapped style, as NumPy arrays."""
        level = self._search.through_pyramid(
            self._pictures(source_guide, target_guide, source_style)
        )
        return level.field.int().cpu().numpy(), level.blend(None)[0].cpu().numpy()

    def apply_nnf_to_image(self, nnf: Array, image: Array) -> Array:
        """Neither the image nor the result is padded."""
        pixels = _pixels("image", image)
        field = borrowed("nnf", nnf).to(pixels.device)
        return like(image, remap(pixels, field, patch_size=self._settings.patch_size))
