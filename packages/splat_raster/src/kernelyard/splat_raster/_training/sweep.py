"""Points for a capture that has none, and colours for points, guessed from its photographs.

Each point lies on the ray of a random pixel, at the distance where neighbouring photographs agree
best on its colour, and never where a photograph is transparent.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .._captures.capture import View
from .frame import eyes_of
from .sight import points_along, sight_of
from .views import sample_of

_MOST_POINTS = 20_000
_PIXELS_PER_POINT = 8  # at least
_MOST_SOURCES = 48  # the views that rays start from
_DISTANCES = 64  # tried along each ray
_NEAREST, _FURTHEST = 0.1, 10  # in extents
_NEIGHBOURS = 8
_COLOURING_VIEWS = 16
_CARVERS = 12  # the views whose transparency is checked
# The cost of a neighbour that does not see the point, and the most that a mismatch costs, since
# the point may just be hidden there.
_MISMATCH = 0.15


def _values_at(picture: Tensor, pixels: Tensor) -> Tensor:
    """The picture's values at pixels (x, y), or at its nearest edge."""
    height, width = picture.shape[:2]
    x, y = pixels.nan_to_num().to(picture.device).unbind(1)
    return picture[y.clamp(0, height - 1).long(), x.clamp(0, width - 1).long()].to(pixels.device)


def _pixels_of_subject(view: View, count: int, generator: torch.Generator) -> Tensor:
    """Up to `count` random pixels (x, y) that are neither masked nor transparent."""
    usable = torch.ones(view.image.shape[:2], dtype=torch.bool, device="cpu")
    if view.mask is not None:
        usable &= view.mask.cpu()
    if view.alpha is not None:
        usable &= view.alpha.cpu() > 0
    places = usable.nonzero().flip(1)
    count = min(count, math.ceil(len(places) / _PIXELS_PER_POINT))
    rows = torch.randint(max(len(places), 1), [count], generator=generator, device="cpu")
    return places[rows].float() + 0.5


def _mismatches(points: Tensor, colors: Tensor, view: View) -> Tensor:
    pixels, _, seen = sight_of(points, view.camera)
    if view.mask is not None:
        seen &= _values_at(view.mask, pixels)
    differences = (_values_at(view.image, pixels).float() / 255 - colors).abs().mean(1)
    view._let_go()
    return differences.clamp(max=_MISMATCH).where(seen, _MISMATCH)


def _in_solid(points: Tensor, carvers: Sequence[View]) -> Tensor:
    """The rows of the points that no carver sees through, and that at least half of them see."""
    rows = torch.arange(len(points), device=points.device)
    sightings = torch.zeros_like(rows)
    for view in carvers:
        assert view.alpha is not None
        pixels, _, seen = sight_of(points[rows], view.camera)
        empty = seen & (_values_at(view.alpha, pixels) == 0)
        if view.mask is not None:
            empty &= _values_at(view.mask, pixels)
        rows, sightings = rows[~empty], (sightings + seen)[~empty]
        view._let_go()
    return rows[2 * sightings >= len(carvers)]


def colors_seen_at(points: Tensor, views: Sequence[View]) -> Tensor:
    """The median colour of each point in some of the views, or grey if none of them shows it."""
    samples = []
    for view in sample_of(views, _COLOURING_VIEWS):
        pixels, _, seen = sight_of(points, view.camera.to("cpu"))
        if view.mask is not None:
            seen &= _values_at(view.mask, pixels)
        samples.append(_values_at(view.image, pixels).half().where(seen[:, None], torch.nan))
        view._let_go()
    return (torch.stack(samples, 2).nanmedian(2).values.float() / 255).nan_to_num(0.5)


def swept_points(
    views: Sequence[View], *, extent: float, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Points and their colours, on the CPU. There are none if no pixel shows anything."""
    eyes, device = eyes_of(views), views[0].camera.viewmats.device
    carvers = sample_of([view for view in views if view.alpha is not None], _CARVERS)
    sources = sample_of(views, _MOST_SOURCES)
    found, found_colors = [], []
    for source in sources:
        pixels = _pixels_of_subject(source, _MOST_POINTS // len(sources), generator).to(device)
        count = len(pixels)
        jitter = torch.rand(
            count, _DISTANCES, generator=generator, dtype=torch.float32, device="cpu"
        )
        shares = (jitter + torch.arange(_DISTANCES, device="cpu")) / _DISTANCES
        distances = extent * _NEAREST * (_FURTHEST / _NEAREST) ** shares
        points = points_along(pixels, distances.to(device), source.camera).flatten(0, 1)
        colors = _values_at(source.image, pixels).float() / 255
        source._let_go()

        rows = _in_solid(points, carvers)
        if not len(rows):  # transparent views that share no subject tell nothing
            rows = torch.arange(len(points), device=device)
        # The noise picks a distance at random where the neighbours cannot tell.
        costs = _MISMATCH / 10 * (_DISTANCES * jitter.flatten().to(device)[rows]).frac()
        baselines = (eyes - eyes_of([source])).norm(dim=1)
        nearest = [
            n for n in baselines.argsort(stable=True).tolist() if baselines[n] > extent / 100
        ]
        for number in nearest[:_NEIGHBOURS]:
            costs += _mismatches(points[rows], colors[rows // _DISTANCES], views[number])

        all_costs = torch.full_like(points[:, 0], math.inf).index_copy(0, rows, costs)
        least, best = all_costs.view(count, _DISTANCES).min(1)
        chosen = points.view(count, _DISTANCES, 3)[torch.arange(count, device=device), best]
        found.append(chosen[least.isfinite()].cpu())
        found_colors.append(colors[least.isfinite()].cpu())
    return torch.cat(found), torch.cat(found_colors)
