"""Judging a model. A mapper can pose every photograph, and be wrong about most of them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pycolmap
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import minimum_spanning_tree

from .matching import FEATURE_SIDE
from .messages import Verdict

_MAX_ERROR = 2  # pixels, at the size that features are found at
_LEAST_MATCHES = 30  # fewer are often chance
_LEAST_PARALLAX = np.radians(2)  # between the rays of a typical point
_POINTS_TRIED = 1000
_MOSTLY = 0.9
_Kind = pycolmap.TwoViewGeometryConfiguration
_FLAT_KINDS = (_Kind.PLANAR, _Kind.PANORAMIC, _Kind.PLANAR_OR_PANORAMIC, _Kind.WATERMARK)

Pair = tuple[int, int]  # of the ids of two images, the lesser first


def _matched_pairs(tables: Any) -> Iterator[tuple[Pair, Any]]:
    for pair, geometry in zip(*tables.read_two_view_geometries(), strict=True):
        if len(geometry.inlier_matches) >= _LEAST_MATCHES:
            yield pycolmap.pair_id_to_image_pair(pair), geometry


def _rays(tables: Any, image: Any, keypoints: Any) -> Any:
    places = tables.read_keypoints(image.image_id)[keypoints, :2].astype(np.float64)
    return np.c_[image.camera.cam_from_img(places), np.ones(len(places))]


def _fits(tables: Any, one: Any, other: Any, matches: Any) -> bool:
    """Whether a typical match lies near the epipolar line that the two poses give it."""
    motion = other.cam_from_world() * one.cam_from_world().inverse()
    lines = _rays(tables, one, matches[:, 0]) @ pycolmap.essential_matrix_from_pose(motion).T
    offsets = np.abs((lines * _rays(tables, other, matches[:, 1])).sum(1))
    errors = offsets / np.hypot(lines[:, 0], lines[:, 1]).clip(1e-300)
    camera = other.camera
    scale = min(1, FEATURE_SIDE / max(camera.width, camera.height))
    return bool(np.median(errors) * camera.mean_focal_length() * scale < _MAX_ERROR)


def _parallax(model: Any) -> float:
    """The widest angle between a typical point's first ray and its others."""
    eyes = {number: model.images[number].projection_center() for number in model.reg_image_ids()}
    points = list(model.points3D.values())
    angles = []
    for point in points[:: len(points) // _POINTS_TRIED + 1]:
        rays = np.array([point.xyz - eyes[seen.image_id] for seen in point.track.elements])
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        angles.append(np.arccos((rays @ rays[0]).min().clip(-1, 1)))
    return float(np.median(angles)) if angles else 0


def _strongest_links(strengths: dict[Pair, int]) -> list[Pair]:
    """The fewest pairs that join the photographs, with the most matches. These are seldom false."""
    size = max(map(max, strengths)) + 1
    costs = [1 / strength for strength in strengths.values()]
    tree = minimum_spanning_tree(coo_matrix((costs, np.array(list(strengths)).T), (size, size)))
    return [(int(min(pair)), int(max(pair))) for pair in zip(*tree.nonzero(), strict=True)]


def verdict_on(model: Any, database: Path) -> Verdict:
    posed = set(model.reg_image_ids())
    strengths, fits = {}, {}
    with pycolmap.Database.open(database) as tables:
        for pair, geometry in _matched_pairs(tables):
            if posed.issuperset(pair):
                matches = geometry.inlier_matches
                one, other = (model.images[number] for number in pair)
                strengths[pair], fits[pair] = len(matches), _fits(tables, one, other, matches)
    if not fits or _parallax(model) < _LEAST_PARALLAX:
        return Verdict()
    torn = [pair for pair in _strongest_links(strengths) if not fits[pair]]
    worst = max(torn, key=strengths.__getitem__, default=())
    tear = tuple(model.images[number].name for number in worst)
    return Verdict(len(posed), sum(fits.values()) / len(fits), tear)


def looks_flat(database: Path) -> bool:
    """Whether nearly all pairs match as flat pictures would, which is so if a camera only turns."""
    with pycolmap.Database.open(database) as tables:
        kinds = [_Kind(geometry.config) for _, geometry in _matched_pairs(tables)]
    return sum(kind in _FLAT_KINDS for kind in kinds) > _MOSTLY * len(kinds)
