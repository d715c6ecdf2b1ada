"""FastBlend's matchers: PatchMatch at one size, and through a pyramid."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._functional import pairwise_patch_error, patch_error, remap
from .._limits import MAX_SIDE
from .._match import require_pictures
from .._matching.level import Level
from .._matching.pictures import Pictures
from .._matching.search import Search, StyleTerm, level_sizes
from .._runtime import as_int, as_int32, first_outside, names_wrong_types, require_shape
from .._settings import Settings, patch_sizes
from ._arrays import Array, borrow, same_kind_as, without_border
from ._config import settings_and_device


def _pixels(name: str, image: Array) -> Tensor:
    """FastBlend casts any dtype to float32. We keep uint8, which is searched far faster."""
    tensor = borrow(name, image)
    return tensor if tensor.dtype == torch.uint8 else tensor.float()


def _checked_shape(height: int, width: int, channel: int) -> list[int]:
    sizes = {"height": height, "width": width, "channel": channel}
    return [as_int(name, size, 1, MAX_SIDE) for name, size in sizes.items()]


def _style_term(*, mean: bool, pairwise: bool) -> StyleTerm:
    if pairwise:
        return "pairwise"
    return "mean" if mean else "own"


class _Matcher:
    # Users' pickles hold these attributes by name.
    def __init__(
        self, shape: list[int], style_term: StyleTerm, settings: Settings, device: torch.device
    ) -> None:
        self._shape = shape  # of a guide: its height, width and channels
        self._style_term = style_term
        self._settings = settings
        self._device = device
        self._search = Search(settings, style_term)

    def _on_device(self, name: str, image: Array) -> Tensor:
        pixels = _pixels(name, image)
        return pixels if pixels.is_cuda else pixels.to(self._device)

    def _pictures(self, source_guide: Array, target_guide: Array, source_style: Array) -> Pictures:
        source_guide = self._on_device("source_guide", source_guide)
        target_guide = self._on_device("target_guide", target_guide)
        source_style = self._on_device("source_style", source_style)
        require_pictures(source_guide, target_guide, source_style, self._style_term)
        require_shape("source_guide", source_guide, len(source_guide), *self._shape)
        largest_patch = patch_sizes(self._settings)[0]
        return Pictures.in_one_dtype(source_guide, target_guide, source_style, largest_patch)


class PatchMatcher(_Matcher):
    """PatchMatch at one size.

    Its methods take arrays of torch, NumPy or CuPy, and return the same kind. Apart from
    `estimate_nnf` and `pad_image`, they take images that have a border of `pad_size`.
    """

    def __init__(
        self,
        height: int,
        width: int,
        channel: int,
        minimum_patch_size: int,
        threads_per_block: int = 8,
        num_iter: int = 5,
        gpu_id: int = 0,
        guide_weight: float = 10.0,
        random_search_steps: int = 3,
        random_search_range: int = 4,
        use_mean_target_style: bool = False,
        use_pairwise_patch_error: bool = False,
        tracking_window_size: int = 0,
    ) -> None:
        shape = _checked_shape(height, width, channel)
        style_term = _style_term(mean=use_mean_target_style, pairwise=use_pairwise_patch_error)
        settings, device = settings_and_device(
            minimum_patch_size,
            num_iter=num_iter,
            gpu_id=gpu_id,
            guide_weight=guide_weight,
            tracking_window_size=tracking_window_size,
        )
        super().__init__(shape, style_term, settings, device)
        reach = as_int("random_search_range", random_search_range, 0, MAX_SIDE - 1)
        steps = as_int("random_search_steps", random_search_steps, 0, 1000)
        self._search.random_ranges = [reach] * steps
        self.height, self.width, self.channel = shape
        self.patch_size_list = patch_sizes(settings)
        self.patch_size = self.patch_size_list[0]
        self.pad_size = self.patch_size // 2

    def estimate_nnf(
        self, source_guide: Array, target_guide: Array, source_style: Array, nnf: Array
    ) -> tuple[Array, Array]:
        """Improves `nnf` in place, and returns it with the remapped style."""
        pictures = self._pictures(source_guide, target_guide, source_style)
        field = borrow("nnf", nnf)
        require_shape("nnf", field, *pictures.source_guide.shape[:3], 2)
        entries = as_int32("nnf", field)
        if ((entries < 0) | (entries >= entries.new_tensor(self._shape[:2]))).any():
            raise IndexError(first_outside("nnf", field, (self.height, self.width)))
        level = Level(pictures, self.height, self.width, self.patch_size_list[0])
        level.field.copy_(entries)
        self._search.refine_as_fastblend(level)
        self.patch_size = level.geometry.patch_size  # FastBlend's is left at the last one too
        field.copy_(level.field)
        style = level.blend().style.to(field.device)
        return same_kind_as(nnf, field), same_kind_as(nnf, style)

    def pad_image(self, image: Array) -> Array:
        border = self.pad_size
        padded = pad(borrow("image", image), (0, 0, border, border, border, border))
        return same_kind_as(image, padded)

    def unpad_image(self, image: Array) -> Array:
        if not hasattr(image, "shape"):
            raise TypeError(f"image: expected a tensor or an array, got {type(image).__name__}")
        return without_border(image, self.pad_size)

    def apply_nnf_to_image(self, nnf: Array, source: Array) -> Array:
        remapped = remap(
            _pixels("source", source),
            borrow("nnf", nnf),
            patch_size=self.patch_size,
            pad_size=self.pad_size,
        )
        return same_kind_as(source, remapped)

    def get_patch_error(self, source: Array, nnf: Array, target: Array) -> Array:
        error = patch_error(
            _pixels("source", source),
            borrow("nnf", nnf),
            _pixels("target", target),
            patch_size=self.patch_size,
            pad_size=self.pad_size,
        )
        return same_kind_as(source, error)

    def get_pairwise_patch_error(self, source: Array, nnf: Array) -> Array:
        """The error between the matches of items 2n and 2n + 1, repeated for each of the two."""
        image, field = _pixels("source", source), borrow("nnf", nnf)
        if len(image) % 2:
            raise ValueError(f"source: pairs need an even batch, got {len(image)}")
        error = pairwise_patch_error(
            image[::2],
            field[::2],
            image[1::2],
            field[1::2],
            patch_size=self.patch_size,
            pad_size=self.pad_size,
        )
        return same_kind_as(source, error.repeat_interleave(2, 0))

    def get_error(
        self,
        source_guide: Array,
        target_guide: Array,
        source_style: Array,
        target_style: Array,
        nnf: Array,
    ) -> Array:
        """The error that the search lowers: the guides', weighted, plus the style's."""
        images = {
            "source_guide": source_guide,
            "target_guide": target_guide,
            "source_style": source_style,
        }
        if self._style_term == "own":  # no other term reads it
            images["target_style"] = target_style
        for name, image in images.items():
            borrow(name, image)  # so that a wrong type gets the name that it has here
        if self._style_term == "mean":
            remapped = borrow("source_style", self.apply_nnf_to_image(nnf, source_style))
            target_style = remapped.mean(0).expand_as(remapped)
        if self._style_term == "pairwise":
            style_error = self.get_pairwise_patch_error(source_style, nnf)
        else:
            style_error = self.get_patch_error(source_style, nnf, target_style)
        guide_error = self.get_patch_error(source_guide, nnf, target_guide)
        total = self._settings.guide_weight * borrow("source_guide", guide_error)
        return same_kind_as(source_guide, total + borrow("source_style", style_error))


class PyramidPatchMatcher(_Matcher):
    """PatchMatch from coarse to fine. Pictures that are all uint8 are searched in 8 bits."""

    @names_wrong_types
    def __init__(
        self,
        image_height: int,
        image_width: int,
        channel: int,
        minimum_patch_size: int,
        threads_per_block: int = 8,
        num_iter: int = 5,
        gpu_id: int = 0,
        guide_weight: float = 10.0,
        use_mean_target_style: bool = False,
        use_pairwise_patch_error: bool = False,
        tracking_window_size: int = 0,
        initialize: str = "identity",
    ) -> None:
        shape = _checked_shape(image_height, image_width, channel)
        style_term = _style_term(mean=use_mean_target_style, pairwise=use_pairwise_patch_error)
        settings, device = settings_and_device(
            minimum_patch_size,
            num_iter=num_iter,
            gpu_id=gpu_id,
            guide_weight=guide_weight,
            tracking_window_size=tracking_window_size,
            initialize=initialize,
        )
        super().__init__(shape, style_term, settings, device)
        sizes = level_sizes(shape[:2], patch_sizes(settings)[0])
        self.pyramid_level = len(sizes)
        self.pyramid_heights = [height for height, _ in sizes]
        self.pyramid_widths = [width for _, width in sizes]

    def estimate_nnf(
        self, source_guide: Array, target_guide: Array, source_style: Array
    ) -> tuple[Array, Array]:
        """Returns the field and the remapped style, as NumPy arrays."""
        pictures = self._pictures(source_guide, target_guide, source_style)
        level = self._search.through_pyramid(pictures)
        return level.field.int().cpu().numpy(), level.blend().style.cpu().numpy()

    def apply_nnf_to_image(self, nnf: Array, image: Array) -> Array:
        """Remaps an image through a field. Neither the image nor the result has a border."""
        pixels = _pixels("image", image)
        field = borrow("nnf", nnf).to(pixels.device)
        return same_kind_as(image, remap(pixels, field, patch_size=self._settings.patch_size))
