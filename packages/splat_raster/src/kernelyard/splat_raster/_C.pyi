# The bindings of csrc/bindings/. They write into the tensors that they are given for results.
# Those that take `check` return the bits of the index flag.

from collections.abc import Callable, Sequence
from typing import TypeAlias

from torch import Tensor

# A fixed number of tensors, which the alias of the same name in C++ lists.
_GaussianTensors: TypeAlias = Sequence[Tensor | None]
_CameraTensors: TypeAlias = Sequence[Tensor | None]
_SplatTensors: TypeAlias = Sequence[Tensor | None]
_PackedTensors: TypeAlias = Sequence[Tensor | None]
_ImageTensors: TypeAlias = Sequence[Tensor | None]
_ListTensors: TypeAlias = tuple[Tensor, Tensor]
_ListResults: TypeAlias = tuple[Tensor, Callable[[int], Tensor], Tensor]
_AdamRow: TypeAlias = tuple[Tensor, Tensor, Tensor, Tensor, float, bool]
_Lesson: TypeAlias = tuple[object, ...]

# fmt: off
def project(
    gaussians: _GaussianTensors, cameras: _CameraTensors, size: Sequence[int],
    numbers: Sequence[float], choices: Sequence[int],
    means2d: Tensor, splats: Tensor, radii: Tensor, /,
) -> None: ...
def project_backward(
    gaussians: _GaussianTensors, cameras: _CameraTensors, size: Sequence[int],
    numbers: Sequence[float], choices: Sequence[int],
    radii: Tensor, grad_means2d: Tensor | None, grad_splats: Tensor | None,
    grads: _GaussianTensors, grad_cameras: Tensor | None, /,
) -> None: ...
def harmonics(directions: Tensor, sh: Tensor, degree: int, colors: Tensor, /) -> None: ...
def harmonics_backward(
    directions: Tensor, sh: Tensor, degree: int, grad_colors: Tensor,
    grad_directions: Tensor, grad_sh: Tensor, /,
) -> None: ...
def bin_tiles(
    splats: _SplatTensors, radii: Tensor, depths: Tensor, image_ids: Tensor | None,
    size: Sequence[int], dialect: Sequence[float], capacity: int | None,
    results: _ListResults, check: bool, /,
) -> int: ...
def rasterize(
    splats: _SplatTensors, background: Tensor | None, lists: _ListTensors,
    size: Sequence[int], dialect: Sequence[float], absgrad: Tensor | None,
    images: _ImageTensors, check: bool, /,
) -> int: ...
def rasterize_backward(
    splats: _SplatTensors, background: Tensor | None, lists: _ListTensors,
    size: Sequence[int], dialect: Sequence[float], images: _ImageTensors,
    grads: _SplatTensors, absgrad: Tensor | None, repeatable: bool, check: bool, /,
) -> int: ...
def draw(
    splats: _PackedTensors, channels: Sequence[int], background: Tensor | None,
    size: Sequence[int], dialect: Sequence[float], absgrad: Tensor | None,
    radii: Tensor, inria: bool, capacity: int | None,
    lists: _ListResults, allocate_images: Callable[[], _ImageTensors], /,
) -> None: ...
def draw_backward(
    splats: _PackedTensors, channels: Sequence[int], background: Tensor | None,
    lists: _ListTensors, size: Sequence[int], dialect: Sequence[float], images: _ImageTensors,
    grads: _PackedTensors, absgrad: Tensor | None, repeatable: bool, /,
) -> None: ...
def infer(
    gaussians: _GaussianTensors, viewmats: Tensor, Ks: Tensor, width: int, height: int,
    numbers: Sequence[float], choices: Sequence[int], background: Tensor | None,
    max_alpha: float, capacity: int | None, allocate: Callable[[], _ImageTensors], /,
) -> None: ...
def image_loss(
    image: Tensor, target: Tensor, ssim_weight: float, loss: Tensor, gradient: Tensor | None, /,
) -> None: ...
def adam(rows: Sequence[_AdamRow], step: int, /) -> None: ...
def penalise(
    opacities: Tensor, scales: Tensor, weights: tuple[float, float],
    grad_opacities: Tensor, grad_scales: Tensor, /,
) -> None: ...
def view_gradients(
    lesson: _Lesson, repeatable: bool, loss: Tensor, allocate_indices: Callable[[int], Tensor],
    grads: _GaussianTensors, grad_cameras: Tensor | None, /,
) -> None: ...
def view_step(
    lesson: _Lesson, repeatable: bool, loss: Tensor, allocate_indices: Callable[[int], Tensor],
    rows: Sequence[_AdamRow], step: int, penalties: tuple[float, float], /,
) -> None: ...
def tally(
    grad_means2d: Tensor, radii: Tensor, width: int, height: int, totals: Tensor, /,
) -> None: ...
def copy_rows(source: Tensor, rows: Tensor, copies: Tensor, /) -> None: ...
def jitter(
    means: Tensor, quats: Tensor, scales: Tensor, opacities: Tensor, noise: Tensor, rate: float, /,
) -> None: ...
def visible_adam(
    values: Tensor, first_moments: Tensor, second_moments: Tensor, grads: Tensor, visible: Tensor,
    rate: float, first_beta: float, second_beta: float, epsilon: float, /,
) -> None: ...
