"""The Gaussians that a run starts from."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._captures.capture import Capture, View
from .._formats.stored import as_dc, as_stored
from .._runtime import require_libraries, require_shape, require_tensors
from .._scene import Gaussians, moved
from .cloud import Fields
from .frame import Frame
from .sight import sight_of
from .strategies import rows_where
from .sweep import colors_seen_at, swept_points
from .views import sample_of

_OPACITY = 0.1
_NEIGHBOURS = 3  # the distances to so many other points set a Gaussian's size
_LEAST_SIZE = 1e-6  # in extents; coincident points would otherwise get a logarithm of -inf
_BLACK = 0.5 / 255
_CHECKED_POINTS, _CHECKED_VIEWS = 1000, 16  # enough to tell which way the cameras face
_FAR_MORE = 10  # times as many points behind the cameras as in front


class Points(NamedTuple):
    """A capture's points and their colours, on the CPU."""

    places: Tensor
    colors: Tensor


def _without_heaps(points: Points) -> Points:
    """Keeps one of each heap of coincident points, which would give one another no size."""
    weights = points.places.new_tensor([1, math.sqrt(2), math.pi])  # so that places differ in sum
    keys, order = (points.places * weights).sum(1).sort(stable=True)
    _, counts = keys.unique_consecutive(return_counts=True)
    kept = (counts <= _NEIGHBOURS).repeat_interleave(counts)
    kept[counts.cumsum(0) - counts] = True
    rows = order[kept].sort().values
    return Points(points.places[rows], points.colors[rows])


def usable_points(capture: Capture) -> Points:
    """The capture's finite points in float64. They are grey if it has no colours."""
    if capture.points is None:
        nothing = torch.empty(0, 3, dtype=torch.float64, device="cpu")
        return Points(nothing, nothing.float())
    require_tensors(**{"capture.points": capture.points})
    require_shape("capture.points", capture.points, len(capture.points), 3)
    places = capture.points.detach().cpu().double()
    colors = torch.full_like(places, 0.5, dtype=torch.float32)
    if capture.colors is not None:
        require_shape("capture.colors", capture.colors, len(places), 3)
        colors = capture.colors.detach().cpu().float()
    finite = (places.float() + colors).isfinite().all(1)
    places, colors = places[finite], colors[finite]
    return _without_heaps(Points(places, colors))


def face_away(views: Sequence[View], points: Tensor) -> bool:
    """Whether the cameras see none of the points, or would see far more if they turned round."""
    points = points[:: math.ceil(len(points) / _CHECKED_POINTS)]
    ahead = behind = 0
    for view in sample_of(views, _CHECKED_VIEWS):
        camera = view.camera.to("cpu")
        turned = camera.viewmats * camera.viewmats.new_tensor([[1], [-1], [-1], [1]])
        ahead += int(sight_of(points, camera).seen.sum())
        behind += int(sight_of(points, camera._replace(viewmats=turned)).seen.sum())
    return _FAR_MORE * ahead <= behind


def spacing(points: Tensor) -> Tensor:
    """The root mean square of the distances from each point to its nearest neighbours."""
    require_libraries("training", "scipy", extra="train")
    from scipy.spatial import KDTree

    ranks = list(range(2, _NEIGHBOURS + 2))  # the nearest, of rank 1, is the point itself
    tree = KDTree(points.numpy())
    distances, _ = tree.query(points.numpy(), ranks, workers=torch.get_num_threads())
    return torch.from_numpy(distances).square().mean(1).sqrt().float()


def values_on_points(
    points: Points,
    views: Sequence[View],
    *,
    extent: float,
    limit: int | None,
    generator: torch.Generator,
) -> Fields:
    """Round, faint Gaussians on the CPU, at most `limit` of them.

    They lie on the points, which are in the views' frame. If those are too few, others are guessed.
    """
    places, colors = points
    if len(places) <= _NEIGHBOURS:
        places, colors = swept_points(views, extent=extent, generator=generator)
    if len(places) <= _NEIGHBOURS:
        raise ValueError("capture: it has no points, and its pictures are masked or transparent")
    sample = torch.randperm(len(places), generator=generator, device="cpu")
    if limit is not None:
        sample = sample[: max(limit, _NEIGHBOURS + 1)]  # enough to measure their spacing
    sample = sample.sort().values
    places, colors, count = places[sample], colors[sample], len(sample)
    if (colors < _BLACK).all():  # some exporters write no other colour
        colors = colors_seen_at(places, views)
    values = Fields(
        means=places,
        quats=torch.rand(count, 4, generator=generator, dtype=torch.float32, device="cpu"),
        scales=spacing(places).clamp(min=_LEAST_SIZE * extent).log()[:, None].repeat(1, 3),
        opacities=places.new_full([count], _OPACITY).logit(),
        sh=as_dc(colors),
        sh_rest=places.new_zeros(count, 0, 3),
    )
    return values.rows(torch.arange(count, device="cpu")[:limit])


def values_of_scene(scene: Gaussians, frame: Frame, *, degree: int, limit: int | None) -> Fields:
    """Copies of a scene's finite Gaussians on the CPU, with harmonics up to `degree`."""
    if not isinstance(scene, Gaussians):
        raise TypeError(f"start: expected Gaussians, got {type(scene).__name__}")
    stored = as_stored(scene)
    stored = stored._replace(
        means=moved(stored.means, old=scene.origin, new=frame.origin),
        sh=stored.sh[:, : (degree + 1) ** 2],
    )
    finite = stored.finite()
    count = int(finite.sum())
    if not count:
        raise ValueError("start: expected at least one finite Gaussian")
    if limit is not None and count > limit:
        raise ValueError(f"start: it has {count} Gaussians, and max_gaussians is {limit}")
    means, quats, scales, opacities, sh = stored.tensors()
    return Fields(means, quats, scales, opacities, sh[:, :1], sh[:, 1:]).rows(rows_where(finite))
